"""Words and sketches for a group of nodes."""

from collections import Counter
from collections.abc import Iterator
from zlib import crc32

from onnx import GraphProto

from onnxdiff.differ import mappings
from onnxdiff.differ.ledger.groups import SEVERITY, Group
from onnxdiff.differ.records import Rewrite, SketchNode, Status
from onnxdiff.differ.regions.region import Judgement, Region
from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.ir import traits
from onnxdiff.ir.kinds import by_value
from onnxdiff.words import code, listing, plural

_SPELLED_OUT = 4
_MOST_DRAWN = 40


_LOOSE_LABELS = {
    "shape": ("shape", "folded", "added"),
    "shared": ("shared", "replaced", "added"),
    "Constant": ("Constant", "folded or made initializers", "added"),
    "constant": ("constant", "folded", "unfolded"),
    "duplicate": ("duplicate", "merged", "added"),
    "clamp": (
        "Relu or Clip",
        "folded into quantization ranges",
        "taken out of quantization ranges",
    ),
}


def line_for(group: Group) -> Rewrite:
    old, new = (
        _in_dataflow_order(side) if len(side) <= _SPELLED_OUT else list(side)
        for side in group.nodes
    )
    calm = Judgement(Status.REENCODED if group.is_reencoded else Status.EQUIVALENT)
    judgements = [calm, *(region.judgement for region in group.regions)]
    worst = max(judgements, key=lambda found: (bool(found.proof), SEVERITY.index(found.status)))
    is_kept = Counter(node.op for node in old) == Counter(node.op for node in new)
    label = f"{_spelled(old)} -> {_spelled(new)}"
    if not new and any(cut.candidate.constant for region in group.regions for cut in region.cuts):
        label = f"{_spelled(old)} -> a constant"
    if [node.op for node in old] == [node.op for node in new]:
        label = f"{_spelled(old)} changed" if old else f"operand of {group.reader} changed"
    details = [*_attribute_changes(group.regions), worst.detail]
    return Rewrite(
        label=label,
        status=worst.status,
        removed=0 if is_kept else len(old),
        added=0 if is_kept else len(new),
        tensors=[group.place],
        detail="; ".join(filter(None, details)) or None,
        error=worst.error,
        proof=worst.proof,
        conditional=any(map(_is_conditional, group.regions)),
        needs_right_padding=any(found.needs_right_padding for found in judgements),
    )


def _is_conditional(region: Region) -> bool:
    """Whether a run could miss it: a branch not taken, a loop not entered, a size not reached."""
    return region.judgement.is_conditional or any(op.is_conditional for op in region.ops)


def _in_dataflow_order(places: dict[Node, int]) -> list[Node]:
    nodes = sorted(places, key=places.__getitem__)
    is_tied = len(set(places.values())) < len(nodes)  # the nodes behind one op share its place
    return Graph(nodes, [], [], {}, GraphProto()).dataflow_order() if is_tied else nodes


def _spelled(nodes: list[Node]) -> str:
    if len(nodes) > _SPELLED_OUT:
        main = max(nodes, key=_prominence)
        return f"{main.op} and {len(nodes) - 1:,} more nodes"
    return " + ".join(node.op for node in nodes) or "nothing"


def _prominence(node: Node) -> tuple[bool, ...]:
    """Orders nodes by how well their operator names a rewrite that has them."""
    nature = traits.of(node.op)
    is_plumbing = nature.keeps_sizes or nature.picks
    is_composite = not (is_plumbing or nature.is_elementwise or nature.is_product)
    return (
        nature.attends,
        nature.is_control,
        node.op == "Softmax",
        nature.is_product,
        is_composite,
        not is_plumbing,
    )


def sketch_of(places: dict[Node, int]) -> list[SketchNode]:
    if len(places) > _MOST_DRAWN:
        return []
    sketch: list[SketchNode] = []
    producers: dict[str, int] = {}
    for node in _in_dataflow_order(places):
        sketch.append(
            SketchNode(node.op, sorted({producers[n] for n in node.inputs if n in producers}))
        )
        producers |= dict.fromkeys(filter(None, node.outputs), len(sketch) - 1)
    return sketch


def _attribute_changes(regions: list[Region]) -> Iterator[str]:
    for region in (r for r in regions if r.status is not Status.EQUIVALENT):
        if (
            len(region.base) == len(region.candidate) == 1
            and region.base[0].op == region.candidate[0].op
        ):
            old, new = region.base[0].kind, region.candidate[0].kind
            if old.opset != new.opset:
                yield f"its meaning differs from opset {min(old.opset, new.opset) + 1} on"
            before, after = (
                {k: _shown(v) for k, v in kind.attributes.items()} for kind in (old, new)
            )
            changes = mappings.changes(before, after)
            yield listing(
                f"{code(c.key)} {c.before or 'unset'} -> {c.after or 'unset'}" for c in changes
            )


def _shown(value: object) -> str:
    if isinstance(value, bytes):
        return code(value.decode(errors="replace")[:40])
    if isinstance(value, float):
        return f"{value:.7g}"
    if len(text := str(by_value(value))) <= 24:
        return text
    count = len(value) if isinstance(value, tuple) else "some"
    return f"({count} values, CRC {crc32(text.encode()):08x})"


def loose_lines(
    kind: str, removed: Counter[str], added: Counter[str], status: Status | None, is_lossy: bool
) -> Iterator[Rewrite]:
    noun, gone, come = _LOOSE_LABELS.get(kind, (kind, "removed", "added"))
    if status is None or status is Status.EQUIVALENT:
        is_encoding = is_lossy and kind in ("Cast", "quantization", "clamp")
        status = Status.REENCODED if is_encoding else Status.EQUIVALENT
    for ops, verb in ((removed, gone), (added, come)):
        if count := ops.total():
            detail = listing(f"{n:,} {code(op)}" for op, n in ops.most_common())
            line = Rewrite(
                f"{plural(count, f'{noun} node')} {verb}", status, detail=detail, is_summary=True
            )
            line.removed, line.added = (count, 0) if ops is removed else (0, count)
            yield line
