"""Chooses the sizes at which a region is tried, and traces both its sides there."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product
from math import ceil
from typing import NamedTuple

from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.regions import limits
from onnxdiff.differ.regions.limits import Extent, Limit
from onnxdiff.differ.regions.plan import Plan
from onnxdiff.differ.regions.shrinking import Shrinking
from onnxdiff.differ.regions.sides import TracedOps
from onnxdiff.evaluate.feeds.axes import Axis
from onnxdiff.evaluate.shapes.facts import ShapeFact, Tracer
from onnxdiff.evaluate.shapes.sizing import Sizings
from onnxdiff.evaluate.shapes.trace import Trace
from onnxdiff.ir.graph import Op, Value

_WELL_BEYOND = 1.5  # times a limit, so that what it cuts off is no longer a small part
_FAR_BEYOND = 20
_STRIDE = 32  # a size that is a multiple of this suits most networks
_MOST_LIMITS = 16
_MOST_CORNER_AXES = 4
_WORTH_A_TRY = 3_000_000  # work for one probe
_LONGEST_IN_A_BATCH = 200  # beyond it, one row keeps the work down


class Setting(NamedTuple):
    """Both sides at one set of sizes."""

    base: Trace
    candidate: Trace
    beyond: Limit | None = None  # the limit that it was chosen to cross

    @property
    def traces(self) -> tuple[Trace, Trace]:
        return self.base, self.candidate


class Settings(NamedTuple):
    tried: list[Setting]  # the plan's own come first
    limits: dict[Limit, bool]  # those of the ops that changed, and whether a probe must cross it

    def sides(self, plan: Plan) -> list[TracedOps]:
        return _sides(plan, self.tried)


class _Gauge(NamedTuple):
    """Reads off a setting the quantity that a limit applies to."""

    side: int
    extent: Extent

    def __call__(self, setting: Setting) -> float:
        return self.extent(setting.traces[self.side]) or 0


class Chooser:
    def __init__(self, match: Correspondence, sizings: Sizings) -> None:
        self._match, self._sizings = match, sizings

    def choose(self, plan: Plan, first: Setting) -> Settings:
        """The plan's sizes, odd and empty ones where they matter, and some around each limit."""
        tried = [first, *(self.setting(plan, trace) for trace in plan.traces[1:])]
        tried += self._more(plan, tried, self._unusual(plan, tried))
        sides = _sides(plan, tried)
        # In a grown region, even a limit that both sides have could hide the difference.
        own = [self._own(plan, side) if plan.manner.explains is None else side for side in sides]
        before, after = (_gauges(plan, n, sides[n], own[n].ops) for n in (0, 1))
        wanted = before | after
        to_cross = dict.fromkeys(wanted, True)
        for limit, gauge in list(wanted.items())[:_MOST_LIMITS]:
            around, is_needed = self._around(plan, first, limit, gauge)
            # What grows slower than any axis, as a logarithm does, may be out of reach.
            is_excused = limit.is_indirect or (limit in before and limit in after)
            to_cross[limit] = any(s.beyond for s in around) or (is_needed and not is_excused)
            tried += around
        cheap = (s for s in self._long(plan, tried, own) if work(plan, s) <= _WORTH_A_TRY)
        tried += cheap
        for corner in self._corners(plan, tried, own):
            assert corner.beyond
            to_cross[corner.beyond] = True
            tried.append(corner)
        return Settings(tried, to_cross)

    def _corners(self, plan: Plan, tried: list[Setting], own: list[TracedOps]) -> list[Setting]:
        """Sizes that turn a decision on several axes, such as `h > 40 * w`, the other way.

        Limits move one axis at a time. So where a decision has always come out the same, each axis
        is made 1 or longer than any constant, in every combination.
        """
        sides, axes = _sides(plan, tried), self._sizings.free_axes(tried[0].base)
        one_sided = [
            (side, op, outcomes.pop())
            for side in (0, 1)
            for op in own[side].ops
            if limits.decides(op, sides[side])
            if len(outcomes := {limits.outcome(op, t) for t in sides[side].traces} - {None}) == 1
        ]
        if not one_sided or not 1 < len(axes) <= _MOST_CORNER_AXES:
            return []
        found, constant = [], max(map(limits.largest_constant, sides))
        for sizes in product((1, ceil(_WELL_BEYOND * constant) + 2), repeat=len(axes)):
            shapes = self._sizings.resized(tried[0].base, dict(zip(axes, sizes, strict=True)))
            for setting in self._more(plan, tried, self._sizings.accepted([], [shapes])):
                turned = [
                    (side, op, was)
                    for side, op, was in one_sided
                    if limits.outcome(op, setting.traces[side]) not in (was, None)
                ]
                one_sided = [decision for decision in one_sided if decision not in turned]
                limit = Limit(constant, "sizes")
                found += [setting._replace(beyond=limit)] if turned else []
        return found

    def _long(self, plan: Plan, tried: list[Setting], own: list[TracedOps]) -> Iterator[Setting]:
        """Sizes that nothing demands: a long input, and those past the limits of kept ops."""
        base, kept = _sides(plan, tried)[0], []
        if any(map(limits.is_size_sensitive, own)):
            yield from self._more(plan, tried, self._sizings.long)
        if any(op.traits.measures for side in own for op in side.ops):
            kept += [op for op in self._match.base.ops if op.op == "Slice" and op not in base.ops]
        kept += [op for op in base.ops if op in plan.context and op not in own[0].ops]
        found = _gauges(plan, 0, base._replace(ops=[*base.ops, *kept]), kept) if kept else {}
        for limit in [limit for limit in found if not limit.is_table][:_MOST_LIMITS]:
            around, _ = self._around(plan, tried[0], limit, found[limit])
            yield from (setting._replace(beyond=None) for setting in around if setting.beyond)

    def setting(self, plan: Plan, whole: Trace, smaller: Shrinking | None = None) -> Setting:
        """`whole` is the trace of the base. The candidate's side starts from its facts."""
        tracer, region, shrink = whole.tracer, plan.region, smaller or Shrinking()
        shapes = {name: shrink.shape(shape) for name, shape in whole.shapes.items()}
        base = Trace(tracer, whole.model, whole.made_up, shapes) if smaller else whole
        candidate = Trace(tracer, self._match.candidate.model, whole.made_up, shapes)
        sides = [(base, [*region.reads(0), *plan.ranges], region.base)] if smaller else []
        for trace, reads, ops in [*sides, (candidate, region.reads(1), region.candidate)]:
            for value in reads:
                if fact := whole[plan.inputs.get(value, value)]:
                    trace.facts[value] = _adapted(fact, value, shrink, tracer)
            trace.follow(ops)
        return Setting(base, candidate)

    def _more(self, plan: Plan, known: list[Setting], traces: Iterable[Trace]) -> list[Setting]:
        """Those in which the region's inputs are known, and are not as in another."""
        seen = {tuple(setting.base[value] for value in plan.ranges) for setting in known}
        found = []
        for trace in traces:
            facts = tuple(trace[value] for value in plan.ranges)
            if all(facts) and facts not in seen and all(trace[v] for v in plan.region.results(0)):
                seen.add(facts)
                found.append(self.setting(plan, trace))
        return found

    def _own(self, plan: Plan, side: TracedOps) -> TracedOps:
        """Without the ops that the other side has too, on the same values."""
        kept, inside = self._match.ops, set(plan.region.ops)
        return TracedOps([op for op in side.ops if kept.get(op) not in inside], side.traces)

    def _unusual(self, plan: Plan, usual: list[Setting]) -> Iterator[Trace]:
        sizings, first = self._sizings, plan.traces[0]
        own = [self._own(plan, side) for side in _sides(plan, usual)]
        reshapes = [[op for op in side.ops if op.op == "Reshape"] for side in own]
        if any(map(limits.is_size_sensitive, own)) or (reshapes[1] and self._hides_an_axis):
            yield from sizings.many
        # An Expand may do nothing but at a size of 1, and a decision may be about another axis.
        expands = {sum(op.op == "Expand" for op in side.ops) for side in own}
        if len(expands) > 1 or any(limits.decides(op, side) for side in own for op in side.ops):
            ones = [sizings.resized(first, {axis: 1}) for axis in sizings.free_axes(first)]
            yield from sizings.accepted([], ones)
        yield from sizings.decoding if plan.is_attention else sizings.with_empty_cache
        if any(fact and fact.is_assumed for fact in map(first.__getitem__, plan.ranges)):
            yield from sizings.with_odd_counts
        # A base that allows a size of zero expects one, and a Reshape that does not copies it.
        allows = [
            {op.kind.attributes["allowzero"] for op in ops if not op.operands[-1].constant}
            for ops in reshapes
        ]
        if (1 in allows[0] and 0 in allows[1]) or limits.asks_if_empty(own[0]):
            emptied = [sizings.resized(first, {axis: 0}) for axis in sizings.free_axes(first)]
            yield from sizings.accepted([], emptied)

    @cached_property
    def _hides_an_axis(self) -> bool:
        return limits.caps_a_size(TracedOps(list(self._match.base.ops), self._sizings.usual))

    def _around(
        self, plan: Plan, start: Setting, limit: Limit, gauge: _Gauge
    ) -> tuple[list[Setting], bool]:
        """Settings on the limit and past it, and whether one past it is needed.

        None is if the start is past it already, or if the base itself fails on the way there.
        Each axis that may drive the limited quantity is enlarged in turn.
        """
        sizings, shapes, now = self._sizings, start.base.shapes, gauge(start) or 1
        axes = sizings.free_axes(start.base)
        drivers = [axis for axis in axes if axis.size(shapes) == now]
        found, is_needed = [], now <= limit.number
        drivers = drivers or [axis for axis in axes if axis != sizings.landmarks.batch] or axes
        for axis in axes if limit.is_on_each_axis else drivers:
            size = axis.size(shapes)
            # If the quantity is proportional to the size
            on_it = size * limit.number / now if axis in drivers else limit.number
            for guess in _guesses(size, on_it, limit.number) if now <= limit.number else ():
                if not (setting := self._enlarged(plan, axis, guess)):
                    is_needed &= axis not in drivers
                elif limit.is_table and gauge(setting) == limit.number and guess > on_it:
                    found.append(setting._replace(beyond=limit))  # a Slice stops at the end
                    break
                elif setting.candidate.conflict or (reached := gauge(setting)) > limit.number:
                    found.append(setting._replace(beyond=limit))
                    on_it = size + (limit.number - now) * (guess - size) / max(
                        gauge(setting) - now, 1
                    )
                    break
                elif reached <= now and guess > limit.number:  # a floor hides what is below it
                    break
            if on_it >= 1 and (setting := self._enlarged(plan, axis, round(on_it))):
                reads_it_all = limit.is_table and gauge(setting) == limit.number
                found.append(setting._replace(beyond=limit if reads_it_all else None))
        return found, is_needed

    def _enlarged(self, plan: Plan, axis: Axis, size: int) -> Setting | None:
        """None if the base fails there."""
        sizings, start = self._sizings, plan.traces[0]
        resize = sizings.in_one_row if size > _LONGEST_IN_A_BATCH else sizings.resized
        trace = sizings.at(resize(start, {axis: size}), gives_up=True)
        is_accepted = not trace.conflict and trace.stumbles <= start.stumbles
        return self.setting(plan, trace) if is_accepted else None


def work(plan: Plan, setting: Setting) -> int:
    """Of one probe."""
    sides = zip(setting.traces, plan.region.sides, strict=True)
    return sum(trace.work(ops, plan.constants.low_rank) for trace, ops in sides)


def _gauges(plan: Plan, index: int, side: TracedOps, own: list[Op]) -> dict[Limit, _Gauge]:
    found = limits.limits(side, own, plan.constants.is_shared)
    return {limit: _Gauge(index, extent) for limit, extent in found.items()}


def _guesses(start: int, on_it: float, limit: int) -> list[int]:
    """Sizes that may be past a limit.

    The later ones are for a base that takes only multiples, and the last for a logarithm.
    """
    guesses = [ceil(k * n) + 2 for k in (_WELL_BEYOND, 1) for n in (on_it, limit)]
    guesses += [step * ceil((on_it + 1) / step) for step in (_STRIDE, max(start, 1), 1)]
    return list(dict.fromkeys([*guesses, _FAR_BEYOND * limit]))


def _sides(plan: Plan, settings: list[Setting]) -> list[TracedOps]:
    base, candidate = [s.base for s in settings], [s.candidate for s in settings]
    return [TracedOps(plan.region.base, base), TracedOps(plan.region.candidate, candidate)]


def _adapted(fact: ShapeFact, value: Value, smaller: Shrinking, tracer: Tracer) -> ShapeFact:
    if fact.items is not None:
        return fact
    kind, contents = value.dtype if value.dtype.bits else fact.dtype, fact.contents
    shape = smaller.shape(fact.shape)
    if contents is not None:
        contents = smaller.numbers(contents.astype(kind.computed_as))
        contents = contents if shape == fact.shape else None
    return tracer.fact(shape, kind, contents, fact.is_assumed)
