"""Sizes at which a region would behave differently than at the sizes that were tried."""

from collections.abc import Iterator

from onnxdiff.differ.normalize.form import Op, Role
from onnxdiff.differ.regions.trace import Fact, Trace

_COMPARING = {
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "Min",
    "Max",
    "Clip",
    "Mod",
}
_UNBOUNDED = 1 << 30


def thresholds(ops: list[Op], traces: list[Trace]) -> set[int]:
    """The constants that a dynamic size is compared with or cut to, if no trace straddles them."""
    found: set[int] = set()
    for op in ops if len(traces) > 1 else ():
        if op.op in _COMPARING or op.op in ("Slice", "Squeeze"):
            facts = [(traces[0][value], traces[1][value]) for value in op.operands]
            found.update(_of(op, [(a, b) for a, b in facts if a and b]))
    return found


def _of(op: Op, facts: list[tuple[Fact, Fact]]) -> Iterator[int]:
    if len(facts) < len(op.operands):
        return
    fixed = [
        a.contents.ravel().tolist() if a is b and a.contents is not None else None for a, b in facts
    ]
    first, second = facts[0]
    if op.op == "Squeeze":
        if len(facts) == 1 and first.shape != second.shape:
            yield 1
    elif op.op == "Slice":
        for bounds in filter(None, fixed[1:3]):
            for bound, axis in zip(
                bounds, (fixed[3:] or [None])[0] or range(len(bounds)), strict=False
            ):
                sizes = first.shape[axis], second.shape[axis]
                if sizes[0] != sizes[1] and min(sizes) <= abs(bound) < _UNBOUNDED:
                    yield abs(bound)
    elif op.outputs[0].role is Role.SHAPES and None in fixed and first.dtype.is_integer:
        yield from (n for numbers in filter(None, fixed) for n in numbers if 0 < n < _UNBOUNDED)
