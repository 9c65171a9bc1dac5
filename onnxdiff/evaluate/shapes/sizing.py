"""Finds input sizes that a graph accepts, and traces it at them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count, islice
from math import ceil, inf

from onnxdiff.evaluate import masks
from onnxdiff.evaluate.feeds import Padding, axes, sizes
from onnxdiff.evaluate.feeds.axes import Axis
from onnxdiff.evaluate.results import Failure, Refusal
from onnxdiff.evaluate.shapes import demands
from onnxdiff.evaluate.shapes.facts import Tracer
from onnxdiff.evaluate.shapes.trace import Shapes, Trace, trace
from onnxdiff.inspection.ports import Port
from onnxdiff.ir.graph import FlatGraph, Op, Origin, Value, cone
from onnxdiff.ir.traits import ENTER

_MADE_UP_SIZES = (6, 9, 13, 16)  # by variant
_MOST_ATTEMPTS = 16
_MOST_FITS = 4
_MOST_UNSOLVED = 3
_SEARCH_BUDGET = 20_000  # ops followed, to meet one demand
_LONG = 290
_MOST_GROWTH = 512  # times the size of an axis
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
        self._solutions: dict[Trace, list[Trace]] = {}
        self._demanded: set[tuple[Axis, int]] = set()  # sizes that were solved for
        self._grown: set[Axis] = set()

    @cached_property
    def landmarks(self) -> axes.Axes:
        return axes.find(self.inputs)

    @cached_property
    def _buffer(self) -> axes.Buffer | None:
        """A cache that is written in place. One that is appended to has no limit."""
        found = axes.buffer(self.inputs)
        cache = self.graph.inputs.get(found.input) if found else None
        readers = self.graph.readers.get(cache, ()) if cache else ()
        return found if readers and all(op.op != "Concat" for op in readers) else None

    @cached_property
    def is_dynamic(self) -> bool:
        return any(map(axes.dynamic_axes, self.inputs))

    @cached_property
    def _first(self) -> Trace:
        return self._first_accepted(0)

    @cached_property
    def usual(self) -> list[Trace]:
        """Two sets of sizes, and one in which unnamed axes are unequal, if the graph allows it."""
        first = self._first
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
        if self._buffer:  # so that they are not all prompts
            batch, sequence, _ = self.landmarks
            step = {self._buffer.total: self._buffer.room - 1, sequence: 3, batch: 1}
            others.append(self._at_step(first, step))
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
        steps: list[dict[Axis | None, int]] = []
        if past:
            steps = [{past: 5, sequence: 1}, {past: 5, sequence: 3, batch: 1}]
        elif self._buffer:
            _, room, total = self._buffer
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
            (t for t in self._ladder(variant) if not t.conflict and fits(t)) for variant in (0, 1)
        )
        return list(dict.fromkeys(found for ladder in ladders for found in islice(ladder, 1)))

    def at(self, shapes: Shapes, made_up: int = _MADE_UP_SIZES[0], gives_up: bool = False) -> Trace:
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

    def accepted(self, traces: list[Trace], others: list[Shapes]) -> list[Trace]:
        """`traces`, and those at the `others` sizes that are new and have no conflict."""
        more = (self._fitted(shapes, _MADE_UP_SIZES[0]) for shapes in others)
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

    def _at_step(self, start: Trace, wanted: Mapping[Axis | None, int]) -> Shapes:
        """With those of the `wanted` axes changed that the model has and leaves dynamic."""
        return self.resized(start, {a: wanted[a] for a in self._dynamic_axes(start) if a in wanted})

    def _check_room(self, found: Trace) -> None:
        """What inference cannot see: an axis too short for a loop, or a cache for its tokens."""
        for op in self._stepping:
            found.stumbles += not all(d.is_met for d in demands.of(op, found, self.graph))
        if (cache := self._buffer) and (tokens := cache.total or self.landmarks.sequence):
            writer = self.graph.readers[self.graph.inputs[cache.input]][-1]
            if tokens.size(found.shapes) > cache.room and not found.conflict:
                found.conflict = Failure(writer, Refusal.DECLINED, "the cache is full")
                found.stumbles += 1

    def _with_a_whole_mask(self, shapes: Shapes) -> Shapes:
        """Beside a cache of fixed length the mask says how full it is, so its length is not free.

        It spans a prompt, or else a past that is longer than any padding of the new tokens.
        """
        total, new = self._buffer and self._buffer.total, self.landmarks.sequence
        if not (total and new) or type(self._dim(total)) is int:
            return shapes
        length, tokens = total.size(shapes), new.size(shapes)
        length = tokens if length < 2 * tokens else length
        return {**shapes, total.input: (shapes[total.input][0], length)}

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
        """Sizes that suit most models, and then those that follow from what the ops demand."""
        tried = []
        for shapes in islice(sizes.plans(self.inputs, variant), _MOST_ATTEMPTS):
            tried.append(self._fitted(dict(shapes), _MADE_UP_SIZES[variant]))
            yield tried[-1]
        start = max(tried, key=lambda t: t.conflict.op.position if t.conflict else inf)
        if start.conflict:  # it may have got further only because one pixel is broadcast
            start = next(filter(_misfits_a_table, tried), start)
        yield from self._solved(start)
        yield from self._solved(self._fitted(self.in_one_row(start), start.made_up))

    def _solved(self, start: Trace) -> list[Trace]:
        """Meets one demand after another, in dataflow order. Branches may contradict each other."""
        if start in self._solutions or not self.is_dynamic:
            return self._solutions.get(start, [])
        found, unsolved = [start], 0
        for op in self.graph.ops:
            if unsolved >= _MOST_UNSOLVED:
                break
            index = 0
            while wanted := demands.of(op, found[-1], self.graph)[index:]:
                if not wanted[0].is_met and (shapes := self._meeting(op, index, found[-1])):
                    found.append(self._fitted(shapes, start.made_up))
                elif not wanted[0].is_met:
                    unsolved += 1
                    break
                index += 1
        return self._solutions.setdefault(start, found[1:])

    def _meeting(self, op: Op, index: int, start: Trace) -> Shapes | None:
        """Follows only the ops that lead to `op`, which are mostly few where a size is demanded."""
        before = self.graph.with_ops(cone(op.operands, self.graph.producers.get))
        budget = count(_SEARCH_BUDGET, -len(before.ops) - 1)

        def measure(changes: demands.Sizes) -> demands.Demand | None:
            if next(budget) < 0:
                return None
            shapes = self.resized(start, changes)
            found = trace(before, shapes, self.tracer, start.made_up, gives_up=True)
            return None if found.conflict else [*demands.of(op, found, self.graph)[index:], None][0]

        changes = demands.solve({a: a.size(start.shapes) for a in self.free_axes(start)}, measure)
        if not changes:
            return None
        shapes = self.resized(start, changes)
        ties = {self._tie(axis, start) for axis in changes}
        changed = (axis for axis in self._dynamic_axes(start) if self._tie(axis, start) in ties)
        self._demanded.update((axis, axis.size(shapes)) for axis in changed)
        return shapes

    def _first_accepted(self, variant: int) -> Trace:
        """The first at which nothing fails, or else the one at which least does."""
        odd, tried = variant // 2 * variant, []
        if variant and (found := self._like_first(variant, odd)):
            return found
        for found in self._ladder(variant):
            tried.append(found)
            if not found.stumbles:
                break
        best = min(
            tried, key=lambda found: (bool(found.conflict), not found.conflict and found.stumbles)
        )
        return self.at(best.shapes, best.made_up) if best.conflict else self._enlarged(best, odd)

    def _like_first(self, variant: int, odd: int) -> Trace | None:
        """Spares a second search, where the first has found axes that are fixed or must grow."""
        first, shapes = self._first, next(sizes.plans(self.inputs, variant))
        if not (self._grown or self._demanded):
            return None

        def chosen(axis: Axis, before: int) -> int:
            if (axis, before) in self._demanded:
                return before
            size, least = axis.size(shapes), before * (1 + variant / 3)  # unequal after any stride
            return size * ceil(least / size) + odd if axis in self._grown and size < least else size

        found = self._fitted(self._changed(first, chosen), _MADE_UP_SIZES[variant])
        is_as_good = len(self._collapsed(found)) <= len(self._collapsed(first))
        return found if is_as_good and not found.stumbles else None

    def _enlarged(self, small: Trace, odd: int) -> Trace:
        """Strides can leave one pixel of a small image, and on that most operators agree.

        The axes that collapse grow together, or else alone, as a model may need one to collapse.
        They grow no further than they must, since attention costs the square of the pixels.
        """
        best, free = small, self.free_axes(small)
        factors = {position: 1 for position, _ in self._collapsed(small) if free}

        def grows(positions: list[int]) -> bool:
            nonlocal best
            wanted = {a: factors[a.position] for a in free if a.position in positions}
            wanted = wanted or {a: factors[positions[0]] for a in free if a.position}
            grown = {axis: axis.size(small.shapes) * n + odd for axis, n in wanted.items()}
            if larger := self._larger(best, grown):
                best = min(best, larger, key=lambda found: len(self._collapsed(found)))
            return larger is not None

        while short := [entry for entry in self._collapsed(best) if entry[0] in factors]:
            for position in (positions := sorted({position for position, _ in short})[::-1]):
                # Each further stride that leaves one pixel hides how much is missing.
                factors[position] *= 2 << min(short.count((position, 1)), 2)
            is_together = bool(positions[1:]) and grows(positions)
            for position in positions:
                if not (is_together or grows([position])) or factors[position] >= _MOST_GROWTH:
                    del factors[position]
        dynamic = self._dynamic_axes(small)
        self._grown.update(a for a in dynamic if a.size(best.shapes) > a.size(small.shapes))
        return best

    def _larger(self, start: Trace, grown: dict[Axis, int]) -> Trace | None:
        """With those axes grown, or with all but the batch if they must keep their proportions."""
        factor = max((size // axis.size(start.shapes) for axis, size in grown.items()), default=1)
        alike = self._changed(start, lambda axis, size: size * factor if axis.position else size)
        for shapes in (self.resized(start, grown), alike):
            found = self._fitted(shapes, start.made_up)
            if _misfits_a_table(found):
                found = [found, *self._solved(found)][-1]  # one pixel was spread over a table
            if not found.conflict and found.stumbles <= start.stumbles:
                return found
        return None

    def _collapsed(self, found: Trace) -> list[tuple[int, int]]:
        """The position and size of each axis that a strided op leaves too short."""
        facts = [
            fact for op in self._strided if (fact := found[op.outputs[0]]) and not fact.is_assumed
        ]
        return [
            (n, size)
            for fact in facts
            for n, size in enumerate(fact.shape)
            if n > 1 and size < _FEWEST_PIXELS
        ]

    @cached_property
    def _stepping(self) -> list[Op]:
        """The ops that step through an axis: in a loop, or as far as given lengths say."""
        entries = [op for op in self.graph.ops if op.op == ENTER]
        readers = (op for enter in entries for op in self.graph.readers.get(enter.outputs[0], ()))
        recurrent = (op for op in self.graph.ops if op.traits.recurs and op.input(4))
        return [*entries, *recurrent, *(op for op in readers if op.op == "Gather")]

    @cached_property
    def _strided(self) -> list[Op]:
        return [op for op in self.graph.ops if "strides" in op.kind.attributes]

    def _fitted(self, shapes: Shapes, made_up: int) -> Trace:
        """An axis that is declared dynamic gets the size that a weight needs, if one does."""
        for _ in range(_MOST_FITS):
            found = self.at(shapes, made_up, gives_up=True)
            op = found.conflict.op if found.conflict else None
            wanted = demands.of(op, found, self.graph) if op and op.traits.matched_axes else []
            needed = {demand.has: demand.needs for demand in wanted[:1]}
            if (shapes := self._changed(found, lambda _, n: needed.get(n, n))) == found.shapes:  # noqa: B023
                break
        return found

    def _changed(self, start: Trace, change: Callable[[Axis, int], int]) -> Shapes:
        """`change` gets each dynamic axis and its size."""
        shapes = {name: list(shape) for name, shape in start.shapes.items()}
        for axis in self._dynamic_axes(start):
            shapes[axis.input][axis.position] = change(axis, axis.size(start.shapes))
        return {name: tuple(shape) for name, shape in shapes.items()}


def _misfits_a_table(found: Trace) -> bool:
    """Whether the trace ends where a constant does not broadcast."""
    if not found.conflict or not (op := found.conflict.op).traits.is_elementwise:
        return False
    return any(value.origin is Origin.CONSTANTS for value in op.operands)
