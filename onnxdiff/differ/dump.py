"""Both flat graphs and all that was made of them, as text for whoever debugs a verdict."""

from collections.abc import Iterable, Iterator

from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.regions.region import Region
from onnxdiff.ir.graph import Op, Value
from onnxdiff.ir.kinds import by_value

_SPELLED_OUT = 8  # elements of a constant


def dump(match: Correspondence, regions: list[Region]) -> str:
    return "\n".join(_lines(match, regions)) + "\n"


def _lines(match: Correspondence, regions: list[Region]) -> Iterator[str]:
    for side, graph in (("base", match.base), ("candidate", match.candidate)):
        yield f"# {side}: each op, and the position of the one it is kept as"
        for op in graph.ops:
            yield _op(op) + (f"  <-> {match.ops[op].position}" if op in match.ops else "")
        yield f"# {side}: lowerings that declined"
        for node, reason in (graph.notes.declined | graph.notes.faults).items():
            yield f"{node.op} {node.label}: {reason}"
    yield "# edits"
    for edit in match.edits:
        yield f"{edit.why}: {', '.join(op.label for op in edit.replaced)}"
    for region in regions:
        yield f"# region, {region.status}: {region.judgement.detail or ''}"
        yield from (f"cut {old.name} = {new.name}" for old, new in region.cuts)
        yield from (f"- {_op(op)}" for op in region.base)
        yield from (f"+ {_op(op)}" for op in region.candidate)


def _op(op: Op) -> str:
    attributes = {name: by_value(value) for name, value in op.kind.attributes.items()}
    call = f"{op.op}{attributes or ''}({_values(op.edges or op.inputs)})"
    return f"{op.position} {_values(op.outputs)} = {call}"


def _values(values: Iterable[Value | None]) -> str:
    return ", ".join(_value(value) if value else "_" for value in values)


def _value(value: Value) -> str:
    if not (view := value.constant):
        return value.name + "".join(f" as {rounding.encoding}" for rounding in value.roundings)
    if view.size <= _SPELLED_OUT and all(t.content is not None for t in view.tensors):
        return str(view.values().tolist())
    return f"{value.name}:{view.encoding}{list(view.shape)}"
