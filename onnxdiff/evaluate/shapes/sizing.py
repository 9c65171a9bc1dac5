"""Finds input sizes that a graph accepts, and traces it at them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from math import ceil

from onnxdiff.evaluate import masks
from onnxdiff.evaluate.feeds import Padding, axes, sizes
from onnxdiff.evaluate.feeds.axes import Axis
from onnxdiff.evaluate.shapes.facts import Tracer
from onnxdiff.evaluate.shapes.trace import Shapes, Trace, trace
from onnxdiff.inspection.ports import Port
from onnxdiff.ir.graph import FlatGraph, Op, Value

_MADE_UP_SIZES = (6, 9, 13, 16)  # by variant
_MOST_ATTEMPTS = 16
_MOST_FITS = 4
_LONG = 290
_ENLARGEMENTS = (8, 32, 128, 512)
_FEWEST_PIXELS = 4  # along each axis, after the last stride


class Sizings:
    """Traces the graph on first use, so a pair with nothing to evaluate pays nothing.

    With `feeds_masks`, masks and lengths are followed too, as fused attention needs them.
    """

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
    def is_dynamic(self) -> bool:
        return any(map(axes.dynamic_axes, self.inputs))

    @cached_property
    def usual(self) -> list[Trace]:
        """Two sets of sizes, and one in which unnamed axes are unequal, if the graph allows it."""
        first = self._first_accepted(0)
        if not self.is_dynamic and not any(f and f.is_assumed for f in first.facts.values()):
            return [first]
        order = list(first.shapes)

        def untied(axis: Axis, size: int) -> int:
            return size + order.index(axis.input) * (self._dim(axis) is None)

        def unlike_first(axis: Axis, size: int) -> int:
            """A model that takes only multiples can lead both searches to the same size."""
            return size * (1 + (size == axis.size(first.shapes)))

        second = self._first_accepted(1)
        if second.conflict and not first.conflict:
            second = [second, *self.accepted([], [self._changed(first, unlike_first)])][-1]
        others = [self._changed(first, untied), self._changed(second, unlike_first)]
        return self.accepted([first, second], others)

    @cached_property
    def many(self) -> list[Trace]:
        """Also sizes of every remainder by 2, 3 and 4, in the opposite order, and of one."""
        if not self.usual[1:]:
            return self.usual
        first, more = self.usual[0], [self._first_accepted(variant) for variant in (2, 3)]
        used = sorted({axis.size(first.shapes) for axis in self._dynamic_axes(first)})
        opposite, lead = dict(zip(used, reversed(used), strict=True)), next(iter(first.shapes), "")

        def broadcast(axis: Axis, size: int) -> int:
            return 1 if axis.input == lead and self._dim(axis) is None else size

        unusual = [
            self._changed(first, lambda axis, size: opposite[size]),
            self.resized(first, dict.fromkeys(self.free_axes(first), 1)),
            self._changed(first, broadcast),
        ]
        return self.accepted(self.usual + [found for found in more if not found.conflict], unusual)

    @cached_property
    def long(self) -> list[Trace]:
        """A few hundred along every axis but the batch, in multiples of sizes that work."""
        first = self.usual[0]
        free = self.free_axes(first)
        chosen = [axis for axis in free if axis != self.landmarks.batch] or free
        sizes = {axis: axis.size(first.shapes) for axis in chosen}
        longer = {axis: size * ceil(_LONG / size) for axis, size in sizes.items() if size}
        return self.accepted([], [self.resized(first, longer)] if longer else [])

    @cached_property
    def with_odd_counts(self) -> list[Trace]:
        """Where the data decides a size: none, one, and another number for each selection."""
        first, selections = self.usual[0], sum(op.traits.selects for op in self.graph.ops)
        found = [self.at(first.shapes, made_up) for made_up in (0, 1) if selections]
        if selections > 1:
            found.append(trace(self.graph, first.shapes, self.tracer, counts_differ=True))
        return [other for other in found if other.stumbles <= first.stumbles]

    @cached_property
    def with_empty_cache(self) -> list[Trace]:
        _, sequence, past = self.landmarks
        if not (sequence and past):
            return []
        return self.accepted([], [self.resized(self.usual[0], {past: 0, sequence: 7})])

    @cached_property
    def decoding(self) -> list[Trace]:
        """A prompt with an empty cache, one new token, and several new tokens for one row."""
        (batch, sequence, past), first = self.landmarks, self.usual[0]
        if not (sequence and past):
            return []
        steps = [{past: 5, sequence: 1}, {past: 5, sequence: 3}]
        steps[-1] |= {batch: 1} if batch else {}
        return self.accepted(self.with_empty_cache, [self.resized(first, step) for step in steps])

    def knowing(self, values: Sequence[Value], ops: Sequence[Op] = ()) -> list[Trace]:
        """The usual traces, or else any two that reach `values` and whose sizes `ops` accept.

        A branch may need sizes of its own, and a kernel checks more than inference does.
        """

        def fits(found: Trace) -> bool:
            return all(map(found.__getitem__, values)) and not any(map(found.rejection, ops))

        if all(map(fits, self.usual)):
            return self.usual
        ladders = (
            (t for t in self._ladder(variant) if not t.conflict and fits(t)) for variant in (0, 1)
        )
        return list(dict.fromkeys(found for ladder in ladders for found in islice(ladder, 1)))

    def at(self, shapes: Shapes, made_up: int = _MADE_UP_SIZES[0], gives_up: bool = False) -> Trace:
        """`gives_up` is for a caller that has no use for a trace with a conflict."""
        key = made_up, *shapes.items()
        if not (found := self._traces.get(key) or self._traces.get((gives_up, key))):
            model = self.graph.model
            contents = masks.generate(model, shapes, Padding.NONE) if self._feeds_masks else {}
            found = trace(self.graph, shapes, self.tracer, made_up, contents, gives_up)
            self._traces[(True, key) if gives_up and found.conflict else key] = found
        return found

    def accepted(self, traces: list[Trace], others: list[Shapes]) -> list[Trace]:
        """`traces`, and those at the `others` sizes that are new and have no conflict."""
        more = (self._fitted(shapes, _MADE_UP_SIZES[0], gives_up=True) for shapes in others)
        known = [found.shapes for found in traces]
        fresh = (found for found in more if not found.conflict and found.shapes not in known)
        return [*traces, *dict.fromkeys(fresh)]

    def free_axes(self, start: Trace) -> list[Axis]:
        """One axis for each dynamic size that does not follow from others."""
        distinct = {self._tie(axis, start): axis for axis in self._dynamic_axes(start)[::-1]}
        return [axis for axis in distinct.values() if not self._is_total(axis, start)][::-1]

    def resized(self, start: Trace, changes: Mapping[Axis, int]) -> Shapes:
        """An axis takes along those tied to it, and a mask goes on spanning cache and tokens."""
        wanted = {self._tie(axis, start): size for axis, size in changes.items()}

        def changed(axis: Axis, size: int) -> int:
            if self._is_total(axis, start):
                return sum(changed(a, a.size(start.shapes)) for a in self.landmarks[1:] if a)
            return wanted.get(self._tie(axis, start), size)

        return self._changed(start, changed)

    def in_one_row(self, start: Trace, changes: Mapping[Axis, int] | None = None) -> Shapes:
        batch = [axis for axis in self.free_axes(start) if axis == self.landmarks.batch]
        return self.resized(start, {**dict.fromkeys(batch, 1), **(changes or {})})

    def _tie(self, axis: Axis, start: Trace) -> Hashable:
        return self._dim(axis) or axis.position, axis.size(start.shapes)

    def _is_total(self, axis: Axis, start: Trace) -> bool:
        batch, *parts = self.landmarks
        known = [part for part in parts if part and part.input in start.shapes]
        others = [self._tie(other, start) for other in (batch, *known) if other]
        is_sum = len(known) == 2 and axis.size(start.shapes) == sum(
            a.size(start.shapes) for a in known
        )
        return is_sum and self._tie(axis, start) not in others

    def _dim(self, axis: Axis) -> int | str | None:
        return self._declared[axis.input][axis.position]

    def _dynamic_axes(self, start: Trace) -> list[Axis]:
        fed = (port for port in self.inputs if port.name in start.shapes)
        return [axis for port in fed for axis in axes.dynamic_axes(port)]

    def _ladder(self, variant: int) -> Iterator[Trace]:
        for shapes in islice(sizes.plans(self.inputs, variant), _MOST_ATTEMPTS):
            yield self._fitted(dict(shapes), _MADE_UP_SIZES[variant])

    def _first_accepted(self, variant: int) -> Trace:
        """The first at which nothing fails, or else the one at which least does."""
        tried = []
        for found in self._ladder(variant):
            tried.append(found)
            if not found.stumbles:
                break
        best = min(
            tried, key=lambda found: (bool(found.conflict), not found.conflict and found.stumbles)
        )
        return best if best.conflict else self._enlarged(best, odd=variant // 2 * variant)

    def _enlarged(self, small: Trace, odd: int) -> Trace:
        """Strides can leave one pixel of a small image, and on that most operators agree.

        Each axis that collapses is enlarged by itself, since a model may need another to collapse.
        """
        best = small
        for position in sorted(set(self._collapsed(small)), reverse=True):
            axes = [axis for axis in self.free_axes(small) if axis.position == position]
            axes = axes or [axis for axis in self.free_axes(small) if axis.position]
            for factor in _ENLARGEMENTS:
                if position not in self._collapsed(best):
                    break
                grown = {axis: axis.size(small.shapes) * factor + odd for axis in axes}
                if (larger := self._best_of(best, grown, small.made_up)) is best:
                    break
                best = larger if len(self._collapsed(larger)) < len(self._collapsed(best)) else best
        return best

    def _best_of(self, start: Trace, grown: dict[Axis, int], made_up: int) -> Trace:
        """With those axes grown, or with all but the batch if they must keep their proportions."""
        factor = max((size // axis.size(start.shapes) for axis, size in grown.items()), default=1)
        alike = self._changed(start, lambda axis, size: size * factor if axis.position else size)
        for shapes in (self.resized(start, grown), alike):
            found = self._fitted(shapes, made_up, gives_up=True)
            if not found.conflict and found.stumbles <= start.stumbles:
                return found
        return start

    def _collapsed(self, found: Trace) -> list[int]:
        """The position of each axis that a strided op leaves too short, once for each such op."""
        facts = [
            fact for op in self._strided if (fact := found[op.outputs[0]]) and not fact.is_assumed
        ]
        return [
            n
            for fact in facts
            for n, size in enumerate(fact.shape)
            if n > 1 and size < _FEWEST_PIXELS
        ]

    @cached_property
    def _strided(self) -> list[Op]:
        return [op for op in self.graph.ops if "strides" in op.kind.attributes]

    def _fitted(self, shapes: Shapes, made_up: int, gives_up: bool = False) -> Trace:
        """An axis that is declared dynamic gets the size that a weight needs, if one does."""
        for _ in range(_MOST_FITS):
            found = self.at(shapes, made_up, gives_up)
            needed = dict([found.unmet] if found.unmet and found.conflict else [])
            if (shapes := self._changed(found, lambda _, n: needed.get(n, n))) == found.shapes:  # noqa: B023
                break
        return found

    def _changed(self, start: Trace, change: Callable[[Axis, int], int]) -> Shapes:
        """`change` gets each dynamic axis and its size."""
        shapes = {name: list(shape) for name, shape in start.shapes.items()}
        for axis in self._dynamic_axes(start):
            shapes[axis.input][axis.position] = change(axis, axis.size(start.shapes))
        return {name: tuple(shape) for name, shape in shapes.items()}
