"""What ops demand of their operands' sizes, and the input sizes that meet such a demand."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, combinations, zip_longest
from math import prod
from typing import NamedTuple

from onnxdiff.evaluate.control import MOST_ITERATIONS, scan_order
from onnxdiff.evaluate.feeds.axes import Axis
from onnxdiff.evaluate.shapes.facts import ShapeFact
from onnxdiff.evaluate.shapes.needs import batch_of_states, matched_axis
from onnxdiff.evaluate.shapes.trace import Trace
from onnxdiff.ir.graph import FlatGraph, Op
from onnxdiff.ir.traits import ENTER

_LARGEST = 1 << 20  # size of an axis
_WELL_BEYOND = 64  # times a size: no stride hides such a change
_FRAMES = 4
_A_TREND = 2  # by less, a ratio only wavers with the remainders

type Sizes = Mapping[Axis, int]


class Demand(NamedTuple):
    """Two numbers that an op would like to be equal."""

    has: int
    needs: int
    is_excused: bool = False  # they may differ as they do: one is broadcast, or there is room
    in_multiples_of: int = 1

    @property
    def is_met(self) -> bool:
        return self.is_excused or self.has == self.needs


type Measure = Callable[[Sizes], Demand | None]


def of(op: Op, trace: Trace, graph: FlatGraph) -> list[Demand]:
    """In an order that does not depend on the sizes. Only a guide: the trace has the last word."""
    facts = [fact for fact in trace.operands(op) if fact]
    is_known = len(facts) == len(op.operands) > 1 and all(fact.items is None for fact in facts)
    return list(_demands(op, facts, _last_iteration(op, trace, graph))) if is_known else []


def _demands(op: Op, facts: Sequence[ShapeFact], iteration: int | None) -> Iterator[Demand]:
    shapes, attributes = [fact.shape for fact in facts], op.kind.attributes
    data, second = shapes[:2]
    numbers = [] if facts[1].contents is None else facts[1].contents.ravel().tolist()
    axis = attributes["axis"] % len(data) if data and type(attributes.get("axis")) is int else 0
    if op.traits.is_elementwise or (op.op == "Expand" and numbers):
        shapes = [data, tuple(numbers)] if op.op == "Expand" else shapes
        for sizes in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
            yield from (Demand(a, b, 1 in (a, b)) for a, b in combinations(sizes, 2))
    elif op.op == "Concat":
        for other in shapes[1:]:
            pairs = enumerate(zip(data, other, strict=False))
            yield from (Demand(*sizes) for position, sizes in pairs if position != axis)
    elif op.op == "Reshape" and numbers:
        target = [n or (*data[position:], 0)[0] for position, n in enumerate(numbers)]
        has, needs = prod(data), abs(prod(target))
        fits = -1 in target and needs > 0 and not has % needs
        yield Demand(has, needs, fits, _divisor(target, data))
    elif op.op == "Split" and numbers and data:
        yield Demand(data[axis], sum(numbers))
    elif op.op == "Gather" and data and (numbers or iteration is not None):
        last = max(numbers) if iteration is None else iteration
        yield Demand(data[axis], last + 1, data[axis] > last)
    elif op.op == ENTER and (count := attributes.get("num_scan_inputs")):
        scanned = [(s, scan_order(op, "input", i)[0]) for i, s in enumerate(shapes[-count:]) if s]
        steps = [shape[position % len(shape)] for shape, position in scanned]
        yield from (Demand(length, steps[0]) for length in steps[1:])
    elif matched := matched_axis(op, data, second):
        yield Demand(*matched)
        if op.traits.recurs and (lengths := op.input(4)):  # one for each sequence
            yield Demand(facts[op.operands.index(lengths)].size, data[1])
        if states := batch_of_states(op, facts):
            yield Demand(*states)
        if op.op == "Conv" and not any(attributes.get("pads", ())):
            windows = zip(data[2:], second[2:], strict=False)
            yield from (Demand(size, taps, size > taps) for size, taps in windows)


def _divisor(target: Sequence[int], shape: Sequence[int]) -> int:
    """The largest axis of a Reshape's result that no axis of its operand is a multiple of."""
    return max((n for n in target if n > 1 and all(size % n for size in shape)), default=1)


def _last_iteration(op: Op, trace: Trace, graph: FlatGraph) -> int | None:
    """For a Gather at the counter of a Loop. A trace follows only the first iteration."""
    enter = graph.producers.get(op.operands[1]) if op.op == "Gather" else None
    if not enter or enter.kind.attributes.get("of") != "Loop" or not (count := enter.input(0)):
        return None
    fact = trace[count] if op.operands[1] is enter.outputs[0] else None
    trips = int(fact.contents.max(initial=0)) if fact and fact.contents is not None else 0
    return trips - 1 if 0 < trips <= MOST_ITERATIONS else None  # more mean "until it stops"


def solve(start: Sizes, measure: Measure) -> Sizes | None:
    """New sizes for some axes of `start`, at which a demand is met.

    `measure` gives the demand at other sizes, or None if the ops before it fail there. The ratio of
    its two numbers is taken to rise or fall with each axis, in steps, so bisection finds where it
    is one. Several axes are kept as near to equal as they can be: 35 patches are 5 by 7.
    """
    if not (now := measure(start)):
        return None
    larger = {axis: measure({axis: size * _WELL_BEYOND}) for axis, size in start.items()}
    # A Reshape that cuts axes into blocks is content with any multiple.
    axes = [a for a, then in larger.items() if then and then.has != now.has]
    groups = [*([axis] for axis in axes[::-1]), axes[-2:], axes] * (now.in_multiples_of > 1)
    multiples = ({axis: start[axis] * now.in_multiples_of for axis in some} for some in groups)
    trends = {axis: _ratio(then) / _ratio(now) for axis, then in larger.items() if then}
    rising = {axis: start[axis] for axis, trend in trends.items() if trend > _A_TREND}
    falling = {axis: start[axis] for axis, trend in trends.items() if trend < 1 / _A_TREND}
    bisected = (_balanced(some, measure, n) for some, n in ((rising, 1), (falling, -1)) if some)
    options = chain(multiples, chain.from_iterable(bisected))
    return next((sizes for sizes in options if (found := measure(sizes)) and found.is_met), None)


def _balanced(start: Sizes, measure: Measure, direction: int) -> Iterator[Sizes]:
    """All axes alike, and then one of them ever longer. `direction` is -1 if the ratio falls.

    Of three axes that is the first, which starts short: a video has fewer frames than pixels.
    """
    is_volume = len(start) > 2
    *others, last = list(start)[:: -1 if is_volume else 1]
    size = start[last]
    # Where the ops before take only multiples, so does the search.
    divisors = (n for n in range(1, size + 1) if not size % n)
    if not (unit := next((n for n in divisors if measure({last: size + n})), 0)):
        return

    def sizes(of_others: int, of_last: int) -> Sizes:
        return dict.fromkeys(others, of_others * unit) | {last: of_last * unit}

    @cache
    def ratio(of_others: int, of_last: int) -> float:
        found = measure(sizes(of_others, of_last))
        return _ratio(found) ** direction if found else 0

    if not (side := _first(lambda n: ratio(n, _FRAMES if is_volume else n), 1, size // unit)):
        return
    if side == 1:  # any size up to a limit will do, and a size of one would show little
        side = max(_first(lambda n: ratio(n, n) > 1, 1, size // unit) - 1, 1)
    yield sizes(side, longest := _FRAMES if is_volume else side)
    while others and side > 1 and (below := ratio(side - 1, longest)):
        side = _first(lambda n: ratio(n, longest), below, side)
        if not side or not (longest := _first(lambda n: ratio(side, n), 1, longest)):  # noqa: B023
            return
        yield sizes(side, longest)


def _first(rising: Callable[[int], float], goal: float, start: int) -> int:
    """The least number at which a function reaches the goal, or 0 for none."""
    high = start
    while rising(high) < goal:
        if (high := high * 2) > _LARGEST:
            return 0
    return bisect_left(range(high), True, 1, key=lambda n: rising(n) >= goal)


def _ratio(demand: Demand) -> float:
    return max(demand.has, 0.5) / max(demand.needs, 0.5)
