"""The sets of input sizes at which a graph is traced, so that its rewrites can be tried there."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from math import ceil

from onnxdiff.evaluate.feeds.axes import Axis
from onnxdiff.evaluate.shapes.resizing import MADE_UP_SIZES, Resizer
from onnxdiff.evaluate.shapes.search import Search
from onnxdiff.evaluate.shapes.trace import Shapes, Trace, trace
from onnxdiff.ir.graph import Op, Value

_LONG = 290


class Sizings(Resizer):
    """Traces the graph on first use, so a pair with nothing to evaluate pays nothing."""

    @cached_property
    def _search(self) -> Search:
        return Search(self)

    @cached_property
    def usual(self) -> list[Trace]:
        """Two sets of sizes, and one in which unnamed axes are unequal, if the graph allows it."""
        first = self._search.first
        if not self.is_dynamic and not any(f and f.is_assumed for f in first.facts.values()):
            return [first]
        order = list(first.shapes)

        def untied(axis: Axis, size: int) -> int:
            return size + order.index(axis.input) * (self.dim(axis) is None)

        def unlike_first(axis: Axis, size: int) -> int:
            """A model that takes only multiples can lead both searches to the same size."""
            return size * (1 + (size == axis.size(first.shapes)))

        second = self._search.first_accepted(1)
        if second.conflict and not first.conflict:
            second = [second, *self.accepted([], [self.changed(first, unlike_first)])][-1]
        others = [self.changed(first, untied), self.changed(second, unlike_first)]
        if self.buffer:  # so that they are not all prompts
            batch, sequence, _ = self.landmarks
            step = {self.buffer.total: self.buffer.room - 1, sequence: 3, batch: 1}
            others.append(self._at_step(first, step))
        return self.accepted([first, second], others)

    @cached_property
    def many(self) -> list[Trace]:
        """Also sizes of every remainder by 2, 3 and 4, in the opposite order, and of one."""
        if not self.usual[1:]:
            return self.usual
        first, more = self.usual[0], [self._search.first_accepted(variant) for variant in (2, 3)]
        used = sorted({axis.size(first.shapes) for axis in self.dynamic_axes(first)})
        opposite, lead = dict(zip(used, reversed(used), strict=True)), next(iter(first.shapes), "")

        def broadcast(axis: Axis, size: int) -> int:
            return 1 if axis.input == lead and self.dim(axis) is None else size

        unusual = [
            self.changed(first, lambda axis, size: opposite[size]),
            self.resized(first, dict.fromkeys(self.free_axes(first), 1)),
            self.changed(first, broadcast),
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
        steps: list[dict[Axis | None, int]] = []
        if past:
            steps = [{past: 5, sequence: 1}, {past: 5, sequence: 3, batch: 1}]
        elif self.buffer:
            _, room, total = self.buffer
            steps = [{total: 6, sequence: 6}, {total: room, sequence: 1}]
        return self.accepted(self.with_empty_cache, [self._at_step(first, one) for one in steps])

    def knowing(self, values: Sequence[Value], ops: Sequence[Op] = ()) -> list[Trace]:
        """The usual traces, or else any two that reach `values` and whose sizes `ops` accept.

        A branch may need sizes of its own, and a kernel checks more than inference does.
        """

        def fits(found: Trace) -> bool:
            return all(map(found.__getitem__, values)) and not any(map(found.rejection, ops))

        if all(map(fits, self.usual)):
            return self.usual
        ladders = (
            (t for t in self._search.ladder(variant) if not t.conflict and fits(t))
            for variant in (0, 1)
        )
        return list(dict.fromkeys(found for ladder in ladders for found in islice(ladder, 1)))

    def accepted(self, traces: list[Trace], others: list[Shapes]) -> list[Trace]:
        """`traces`, and those at the `others` sizes that are new and have no conflict."""
        more = (self.fitted(shapes, MADE_UP_SIZES[0]) for shapes in others)
        known = [found.shapes for found in traces]
        fresh = (found for found in more if not found.conflict and found.shapes not in known)
        return [*traces, *dict.fromkeys(fresh)]

    def _at_step(self, start: Trace, wanted: Mapping[Axis | None, int]) -> Shapes:
        """With those of the `wanted` axes changed that the model has and leaves dynamic."""
        return self.resized(start, {a: wanted[a] for a in self.dynamic_axes(start) if a in wanted})
