"""Chooses the sizes at which a region is tried, and traces both its sides there."""

from collections.abc import Iterable, Iterator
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
from onnxdiff.ir.graph import Value

_WELL_BEYOND = 1.5  # times a limit, so that what it cuts off is no longer a small part
_STRIDE = 32  # a size that is a multiple of this suits most networks
_MOST_LIMITS = 8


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
    limits: dict[Limit, bool]  # those to be crossed, and whether the base can get there at all

    def sides(self, plan: Plan) -> list[TracedOps]:
        return _sides(plan, self.tried)


class Chooser:
    def __init__(self, match: Correspondence, sizings: Sizings) -> None:
        self._match, self._sizings = match, sizings

    def choose(self, plan: Plan) -> Settings:
        """The plan's sizes, odd and empty ones where they matter, and some beyond each limit."""
        tried = [self.setting(plan, trace) for trace in plan.traces]
        tried += self._more(plan, tried, self._unusual(plan, tried))
        before, after = (
            limits.limits(side, plan.constants.is_shared) for side in _sides(plan, tried)
        )
        # In a grown region, even a limit that both sides have could hide the difference.
        both = before.keys() & after.keys() if plan.manner.explains is None else ()
        shared = {limit for limit in both if not limit.is_table}
        wanted = [(n, *item) for n, side in enumerate((before, after)) for item in side.items()]
        is_reachable: dict[Limit, bool] = {}
        for side, limit, extent in wanted:
            if limit not in shared and limit not in is_reachable:
                found = (
                    self._beyond(plan, side, limit, extent)
                    if len(is_reachable) < _MOST_LIMITS
                    else ([], True)
                )
                tried += found[0]
                is_reachable[limit] = found[1]
        return Settings(tried, is_reachable)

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

    def _unusual(self, plan: Plan, usual: list[Setting]) -> Iterator[Trace]:
        sizings, first, kept = self._sizings, plan.traces[0], self._match.ops
        own = [
            TracedOps([op for op in side.ops if op not in kept], side.traces)
            for side in _sides(plan, usual)
        ]
        reshapes = [[op for op in side.ops if op.op == "Reshape"] for side in own]
        if any(map(limits.is_size_sensitive, own)) or (reshapes[1] and self._hides_an_axis()):
            yield from sizings.many
        yield from sizings.decoding if plan.is_attention else sizings.with_empty_cache
        is_guessed = any(fact and fact.is_assumed for fact in map(first.__getitem__, plan.ranges))
        if is_guessed and any(op.traits.selects for op in self._match.base.ops):
            if (empty := sizings.at(first.shapes, made_up=0)).stumbles <= first.stumbles:
                yield empty
        # A base that allows a size of zero expects one, and a Reshape that does not copies it.
        allows = [
            {op.kind.attributes["allowzero"] for op in ops if not op.operands[-1].constant}
            for ops in reshapes
        ]
        if 1 in allows[0] and 0 in allows[1]:
            emptied = [sizings.resized(first, {axis: 0}) for axis in sizings.free_axes(first)]
            yield from sizings.accepted([], emptied)

    def _hides_an_axis(self) -> bool:
        if not hasattr(self, "_has_cap"):
            self._has_cap = limits.caps_a_size(
                TracedOps(list(self._match.base.ops), self._sizings.usual)
            )
        return self._has_cap

    def _beyond(
        self, plan: Plan, side: int, limit: Limit, extent: Extent
    ) -> tuple[list[Setting], bool]:
        """Settings on the limit and past it, and False if the base itself fails before it.

        Each axis that may drive the limited quantity is enlarged in turn, with one row in a batch.
        """
        sizings, start = self._sizings, plan.traces[0]
        now = extent(self.setting(plan, start).traces[side]) or 1
        axes, batch = sizings.free_axes(start), sizings.landmarks.batch
        drivers = [axis for axis in axes if axis.size(start.shapes) == now]
        found, is_blocked = [], False
        for axis in drivers or [axis for axis in axes if axis != batch] or axes:
            size = axis.size(start.shapes)
            scaled = size * limit.number / now
            guesses = [ceil(k * n) + 2 for k in (_WELL_BEYOND, 1) for n in (scaled, limit.number)]
            for guess in dict.fromkeys([*guesses, _STRIDE * ceil(guesses[2] / _STRIDE)]):
                if not (setting := self._enlarged(plan, axis, guess)):
                    is_blocked = True
                elif (
                    reached := extent(setting.traces[side]) or 0
                ) <= now and not setting.candidate.conflict:
                    break
                elif reached > limit.number or setting.candidate.conflict:
                    found.append(setting._replace(beyond=limit))
                    scaled = size + (limit.number - now) * (guess - size) / max(reached - now, 1)
                    break
            if scaled >= 1 and (on_it := self._enlarged(plan, axis, round(scaled))):
                is_read = limit.is_table and extent(on_it.traces[side]) == limit.number
                found.append(on_it._replace(beyond=limit if is_read else None))
        return found, not is_blocked or any(setting.beyond for setting in found)

    def _enlarged(self, plan: Plan, axis: Axis, size: int) -> Setting | None:
        sizings, start = self._sizings, plan.traces[0]
        one_row = (
            {sizings.landmarks.batch: 1}
            if sizings.landmarks.batch in sizings.free_axes(start)
            else {}
        )
        trace = sizings.at(sizings.resized(start, {**one_row, axis: size}))  # type: ignore[dict-item]
        is_accepted = not trace.conflict and trace.stumbles <= start.stumbles
        return self.setting(plan, trace) if is_accepted else None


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
