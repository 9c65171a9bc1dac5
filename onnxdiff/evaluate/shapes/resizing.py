"""Traces a graph at given input sizes, and changes those sizes so that they still fit together."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property

from onnxdiff.evaluate import masks
from onnxdiff.evaluate.feeds import Padding, axes
from onnxdiff.evaluate.feeds.axes import Axis
from onnxdiff.evaluate.results import Failure, Refusal
from onnxdiff.evaluate.shapes import demands
from onnxdiff.evaluate.shapes.facts import Tracer
from onnxdiff.evaluate.shapes.trace import Shapes, Trace, trace
from onnxdiff.inspection.ports import Port
from onnxdiff.ir.graph import FlatGraph, Op
from onnxdiff.ir.traits import ENTER

MADE_UP_SIZES = (6, 9, 13, 16)  # by variant
_MOST_FITS = 4
_LEAST_ROOM = 32  # tokens: a shorter cache of fixed length is one that is appended to


class Resizer:
    """With `feeds_masks`, masks and lengths are followed too, as fused attention needs them."""

    def __init__(
        self, graph: FlatGraph, inputs: list[Port], tracer: Tracer, feeds_masks: bool = False
    ) -> None:
        self.graph, self.inputs, self.tracer = graph, inputs, tracer
        self._feeds_masks = feeds_masks
        self._declared = {port.name: port.shape or () for port in inputs}
        self._traces: dict[Hashable, Trace] = {}

    @cached_property
    def landmarks(self) -> axes.Axes:
        return axes.find(self.inputs)

    @cached_property
    def buffer(self) -> axes.Buffer | None:
        """A cache that is written in place. One that is appended to has no limit."""
        found = axes.buffer(self.inputs)
        return found if found and found.room >= _LEAST_ROOM and self._writer(found) else None

    def _writer(self, cache: axes.Buffer) -> Op | None:
        value = self.graph.inputs.get(cache.input)
        readers = self.graph.readers.get(value, ()) if value else ()
        return next((op for op in readers if op.traits.overwrites), None)

    @cached_property
    def is_dynamic(self) -> bool:
        return any(map(axes.dynamic_axes, self.inputs))

    def at(self, shapes: Shapes, made_up: int = MADE_UP_SIZES[0], gives_up: bool = False) -> Trace:
        """`gives_up` is for a caller that has no use for a trace with a conflict."""
        shapes = self._with_a_whole_mask(shapes)
        key = made_up, *shapes.items()
        if not (found := self._traces.get(key) or self._traces.get((gives_up, key))):
            model = self.graph.model
            contents = masks.generate(model, shapes, Padding.NONE) if self._feeds_masks else {}
            found = trace(self.graph, shapes, self.tracer, made_up, contents, gives_up)
            self._check_room(found)
            self._traces[(True, key) if gives_up and found.conflict else key] = found
        return found

    def fitted(self, shapes: Shapes, made_up: int) -> Trace:
        """An axis that is declared dynamic gets the size that a weight needs, if one does."""
        for _ in range(_MOST_FITS):
            found = self.at(shapes, made_up, gives_up=True)
            op = found.conflict.op if found.conflict else None
            wanted = demands.of(op, found, self.graph) if op and op.traits.matched_axes else []
            needed = {demand.has: demand.needs for demand in wanted[:1]}
            if (shapes := self.changed(found, lambda _, n: needed.get(n, n))) == found.shapes:  # noqa: B023
                break
        return found

    def dynamic_axes(self, start: Trace) -> list[Axis]:
        fed = (port for port in self.inputs if port.name in start.shapes)
        return [axis for port in fed for axis in axes.dynamic_axes(port)]

    def free_axes(self, start: Trace) -> list[Axis]:
        """One axis for each dynamic size that does not follow from others."""
        distinct = {self.tie(axis, start): axis for axis in self.dynamic_axes(start)[::-1]}
        return [axis for axis in distinct.values() if not self._is_total(axis, start)][::-1]

    def resized(self, start: Trace, changes: Mapping[Axis, int]) -> Shapes:
        """An axis takes along those tied to it, and a mask goes on spanning cache and tokens."""
        wanted = {self.tie(axis, start): size for axis, size in changes.items()}

        def changed(axis: Axis, size: int) -> int:
            if self._is_total(axis, start):
                return sum(changed(a, a.size(start.shapes)) for a in self.landmarks[1:] if a)
            return wanted.get(self.tie(axis, start), size)

        return self.changed(start, changed)

    def in_one_row(self, start: Trace, changes: Mapping[Axis, int] | None = None) -> Shapes:
        batch = [axis for axis in self.free_axes(start) if axis == self.landmarks.batch]
        return self.resized(start, {**dict.fromkeys(batch, 1), **(changes or {})})

    def changed(self, start: Trace, change: Callable[[Axis, int], int]) -> Shapes:
        """`change` gets each dynamic axis and its size."""
        shapes = {name: list(shape) for name, shape in start.shapes.items()}
        for axis in self.dynamic_axes(start):
            shapes[axis.input][axis.position] = change(axis, axis.size(start.shapes))
        return {name: tuple(shape) for name, shape in shapes.items()}

    def tie(self, axis: Axis, start: Trace) -> Hashable:
        return self.dim(axis) or axis.position, axis.size(start.shapes)

    def _is_total(self, axis: Axis, start: Trace) -> bool:
        batch, *parts = self.landmarks
        known = [part for part in parts if part and part.input in start.shapes]
        others = [self.tie(other, start) for other in (batch, *known) if other]
        is_sum = len(known) == 2 and axis.size(start.shapes) == sum(
            a.size(start.shapes) for a in known
        )
        return is_sum and self.tie(axis, start) not in others

    def dim(self, axis: Axis) -> int | str | None:
        return self._declared[axis.input][axis.position]

    def _with_a_whole_mask(self, shapes: Shapes) -> Shapes:
        """Beside a cache of fixed length the mask says how full it is, so its length is not free.

        It spans a prompt, or else a past that is longer than any padding of the new tokens.
        """
        total, new = self.buffer and self.buffer.total, self.landmarks.sequence
        if not (total and new) or type(self.dim(total)) is int:
            return shapes
        length, tokens = total.size(shapes), new.size(shapes)
        length = tokens if length < 2 * tokens else length
        return {**shapes, total.input: (shapes[total.input][0], length)}

    def _check_room(self, found: Trace) -> None:
        """What inference cannot see: an axis too short for a loop, or a cache for its tokens."""
        for op in self._stepping:
            found.stumbles += not all(d.is_met for d in demands.of(op, found, self.graph))
        if (cache := self.buffer) and (writer := self._writer(cache)) and not found.conflict:
            tokens = cache.total or self.landmarks.sequence
            sizes = [axis.size(found.shapes) for axis in self.dynamic_axes(found) if axis == tokens]
            if max(sizes, default=0) > cache.room:
                found.conflict = Failure(writer, Refusal.DECLINED, "the cache is full")
                found.stumbles += 1

    @cached_property
    def _stepping(self) -> list[Op]:
        """The ops that step through an axis: in a loop, or as far as given lengths say."""
        entries = [op for op in self.graph.ops if op.op == ENTER]
        readers = (op for enter in entries for op in self.graph.readers.get(enter.outputs[0], ()))
        recurrent = (op for op in self.graph.ops if op.traits.recurs and op.input(4))
        return [*entries, *recurrent, *(op for op in readers if op.op == "Gather")]
