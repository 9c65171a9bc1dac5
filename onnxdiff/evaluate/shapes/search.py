"""Finds input sizes that a graph accepts: by guesses, by what its ops demand, and by growth."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice
from math import ceil, inf

from onnxdiff.evaluate.feeds import sizes
from onnxdiff.evaluate.feeds.axes import Axis
from onnxdiff.evaluate.shapes import demands
from onnxdiff.evaluate.shapes.resizing import MADE_UP_SIZES, Resizer
from onnxdiff.evaluate.shapes.trace import Shapes, Trace, trace
from onnxdiff.ir.graph import Op, Origin, cone

_MOST_ATTEMPTS = 16
_MOST_UNSOLVED = 3
_SEARCH_BUDGET = 20_000  # ops followed, to meet one demand
_MOST_GROWTH = 512  # times the size of an axis
_FEWEST_PIXELS = 4  # along each axis, after the last stride


class Search:
    """Each variant has other sizes, as far as the graph allows."""

    def __init__(self, resizer: Resizer) -> None:
        self._resizer, self._graph = resizer, resizer.graph
        self._solutions: dict[Trace, list[Trace]] = {}
        self._demanded: set[tuple[Axis, int]] = set()  # sizes that were solved for
        self._grown: set[Axis] = set()

    @cached_property
    def first(self) -> Trace:
        return self.first_accepted(0)

    def ladder(self, variant: int) -> Iterator[Trace]:
        """Sizes that suit most models, and then those that follow from what the ops demand."""
        tried = []
        for shapes in islice(sizes.plans(self._resizer.inputs, variant), _MOST_ATTEMPTS):
            tried.append(self._resizer.fitted(dict(shapes), MADE_UP_SIZES[variant]))
            yield tried[-1]
        start = max(tried, key=lambda t: t.conflict.op.position if t.conflict else inf)
        if start.conflict:  # it may have got further only because one pixel is broadcast
            start = next(filter(_misfits_a_table, tried), start)
        yield from self._solved(start)
        one_row = self._resizer.in_one_row(start)
        yield from self._solved(self._resizer.fitted(one_row, start.made_up))

    def first_accepted(self, variant: int) -> Trace:
        """The first at which nothing fails, or else the one at which least does."""
        odd, tried = variant // 2 * variant, []
        if variant and (found := self._like_first(variant, odd)):
            return found
        for found in self.ladder(variant):
            tried.append(found)
            if not found.stumbles:
                break
        best = min(
            tried, key=lambda found: (bool(found.conflict), not found.conflict and found.stumbles)
        )
        if best.conflict:  # so its trace has stopped there
            return self._resizer.at(best.shapes, best.made_up)
        return self._enlarged(best, odd)

    def _solved(self, start: Trace) -> list[Trace]:
        """Meets one demand after another, in dataflow order. Branches may contradict each other."""
        if start in self._solutions or not self._resizer.is_dynamic:
            return self._solutions.get(start, [])
        found, unsolved = [start], 0
        for op in self._graph.ops:
            if unsolved >= _MOST_UNSOLVED:
                break
            index = 0
            while wanted := demands.of(op, found[-1], self._graph)[index:]:
                if not wanted[0].is_met and (shapes := self._meeting(op, index, found[-1])):
                    found.append(self._resizer.fitted(shapes, start.made_up))
                elif not wanted[0].is_met:
                    unsolved += 1
                    break
                index += 1
        return self._solutions.setdefault(start, found[1:])

    def _meeting(self, op: Op, index: int, start: Trace) -> Shapes | None:
        """Follows only the ops that lead to `op`, which are mostly few where a size is demanded."""
        resizer, graph = self._resizer, self._graph
        before = graph.with_ops(cone(op.operands, graph.producers.get))
        budget = count(_SEARCH_BUDGET, -len(before.ops) - 1)

        def measure(changes: demands.Sizes) -> demands.Demand | None:
            if next(budget) < 0:
                return None
            shapes = resizer.resized(start, changes)
            found = trace(before, shapes, resizer.tracer, start.made_up, gives_up=True)
            return None if found.conflict else [*demands.of(op, found, graph)[index:], None][0]

        free = {axis: axis.size(start.shapes) for axis in resizer.free_axes(start)}
        if not (changes := demands.solve(free, measure)):
            return None
        shapes, ties = resizer.resized(start, changes), {resizer.tie(a, start) for a in changes}
        changed = (a for a in resizer.dynamic_axes(start) if resizer.tie(a, start) in ties)
        self._demanded.update((axis, axis.size(shapes)) for axis in changed)
        return shapes

    def _like_first(self, variant: int, odd: int) -> Trace | None:
        """Spares a second search, where the first has found axes that are fixed or must grow."""
        first, shapes = self.first, next(sizes.plans(self._resizer.inputs, variant))
        if not (self._grown or self._demanded):
            return None

        def chosen(axis: Axis, before: int) -> int:
            if (axis, before) in self._demanded:
                return before
            size, least = axis.size(shapes), before * (1 + variant / 3)  # unequal after any stride
            return size * ceil(least / size) + odd if axis in self._grown and size < least else size

        found = self._resizer.fitted(self._resizer.changed(first, chosen), MADE_UP_SIZES[variant])
        is_as_good = len(self._collapsed(found)) <= len(self._collapsed(first))
        return found if is_as_good and not found.stumbles else None

    def _enlarged(self, small: Trace, odd: int) -> Trace:
        """Strides can leave one pixel of a small image, and on that most operators agree.

        The axes that collapse grow together, or else alone, as a model may need one to collapse.
        They grow no further than they must, since attention costs the square of the pixels.
        """
        best, free = small, self._resizer.free_axes(small)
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
        dynamic = self._resizer.dynamic_axes(small)
        self._grown.update(a for a in dynamic if a.size(best.shapes) > a.size(small.shapes))
        return best

    def _larger(self, start: Trace, grown: dict[Axis, int]) -> Trace | None:
        """With those axes grown, or with all but the batch if they must keep their proportions."""
        factor = max((size // axis.size(start.shapes) for axis, size in grown.items()), default=1)
        alike = self._resizer.changed(
            start, lambda axis, size: size * factor if axis.position else size
        )
        for shapes in (self._resizer.resized(start, grown), alike):
            found = self._resizer.fitted(shapes, start.made_up)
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
    def _strided(self) -> list[Op]:
        return [op for op in self._graph.ops if "strides" in op.kind.attributes]


def _misfits_a_table(found: Trace) -> bool:
    """Whether the trace ends where a constant does not broadcast."""
    if not found.conflict or not (op := found.conflict.op).traits.is_elementwise:
        return False
    return any(value.origin is Origin.CONSTANTS for value in op.operands)
