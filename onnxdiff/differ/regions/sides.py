"""One side of a region, as the traces at several sizes show it."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxdiff.evaluate.shapes.facts import ShapeFact
from onnxdiff.evaluate.shapes.trace import Trace
from onnxdiff.ir.graph import Op, Value


class TracedOps(NamedTuple):
    ops: list[Op]
    traces: list[Trace]

    def facts(self, value: Value) -> list[ShapeFact]:
        return [fact for trace in self.traces if (fact := trace[value])]

    def numbers(self, value: Value | None) -> list[float] | None:
        """Its contents if they are the same at every size, or the one number that fills it."""
        facts = set(self.facts(value)) if value else set()
        known = [fact.contents.ravel() for fact in facts if fact.contents is not None]
        if len(facts) == 1 and known:
            return list(known[0].tolist())
        filled = [contents for contents in known if contents.size]
        is_a_fill = filled[1:] and all((contents == filled[0][0]).all() for contents in filled)
        return [filled[0][0].item()] if is_a_fill else None

    def lengths(self, value: Value, axis: int) -> set[int]:
        shapes = (fact.shape for fact in self.facts(value))
        return {shape[axis] for shape in shapes if -len(shape) <= axis < len(shape)}

    def varies(self, value: Value) -> bool:
        return len(set(self.facts(value))) > 1

    def slice_bounds(self, op: Op, with_steps: bool = False) -> Iterator[tuple[float, int]]:
        """Each constant bound of a Slice along a dynamic axis, and that axis."""
        for bounds in (self.numbers(op.input(slot)) or [] for slot in (1, 2, 4)[: 2 + with_steps]):
            axes = map(int, self.numbers(op.input(3)) or range(len(bounds)))
            for bound, axis in zip(bounds, axes, strict=False):
                if len(self.lengths(op.operands[0], axis)) > 1:
                    yield bound, axis
