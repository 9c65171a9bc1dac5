"""Regions: the ops between a few cuts and the nearest paired values upstream."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from onnxdiff.differ.alignment.correspondence import Correspondence, Cut
from onnxdiff.differ.records import Status
from onnxdiff.ir.graph import Op, Value, cone

if TYPE_CHECKING:  # a pair with no region need not import them
    from onnxdiff.differ.regions.probes import Probe
    from onnxdiff.evaluate.ranges import Range
    from onnxdiff.evaluate.shapes.trace import Trace

_MOST_OVERLAP = 8  # how often each op may be visited, on average, by regions that share it


class Lead(msgspec.Struct, eq=False, frozen=True):
    """Where a region's sides parted, for growth and the search for a witness to aim at."""

    trace: Trace  # of the base, at those sizes
    probe: Probe | None = None  # None if the shapes alone showed it
    spans: tuple[Range, ...] = ()  # of the values that the probe gave each input
    numbers: tuple[float, ...] = ()  # the constants that probes aim at
    rejected: str | None = None  # the operator of the candidate that failed

    def at(self, trace: Trace) -> Lead:
        return msgspec.structs.replace(self, trace=trace)


class Judgement(NamedTuple):
    status: Status
    detail: str | None = None
    error: float | None = None
    proof: str | None = None
    lead: Lead | None = None
    is_conditional: bool = False  # a run may well not show what is in doubt
    is_exact: bool = True  # not even a rounding differed
    needs_right_padding: bool = False
    lengths: tuple[int, ...] = ()  # windows and tables that only one side has

    @property
    def is_equivalent(self) -> bool:
        return self.status is Status.EQUIVALENT

    @property
    def is_unreached(self) -> bool:
        """No probe differed, but there is a case that none got to."""
        return self.status is Status.UNVERIFIED and self.is_conditional and not self.lead


EQUIVALENT = Judgement(Status.EQUIVALENT)
NO_VALID_INPUT = Judgement(Status.UNVERIFIED, "no probe gave the base valid inputs")
OVER_BUDGET = Judgement(Status.UNVERIFIED, "over the work budget")


class Region(msgspec.Struct, eq=False):
    """Ops are in dataflow order. Two regions may share some."""

    cuts: list[Cut]
    base: list[Op]
    candidate: list[Op]
    judgement: Judgement = OVER_BUDGET
    is_whole: bool = True

    @property
    def ops(self) -> list[Op]:
        return self.base + self.candidate

    @property
    def status(self) -> Status:
        return self.judgement.status

    @property
    def sides(self) -> tuple[list[Op], list[Op]]:
        return self.base, self.candidate

    def results(self, side: int) -> list[Value]:
        return [cut[side] for cut in self.cuts]

    def reads(self, side: int) -> list[Value]:
        """The values that one side takes from outside, constants among them."""
        ops = self.sides[side]
        inside = {value for op in ops for value in op.outputs}
        values = [value for op in ops for value in op.operands] + self.results(side)
        return [value for value in dict.fromkeys(values) if value not in inside]


def carve(match: Correspondence) -> list[Region]:
    """One region for each cut, except that the outputs of one op stay together."""
    groups: dict[Op | Cut, list[Cut]] = defaultdict(list)
    for cut in match.cuts:
        producers = filter(None, map(match.producers.get, cut[::-1]))
        shared = (op for op in producers if len(op.outputs) > 1 and op not in match.ops)
        groups[next(shared, cut)].append(cut)
    regions, seen = [], set[Op]()
    visits = _MOST_OVERLAP * (len(match.base.ops) + len(match.candidate.ops))
    for cuts in groups.values():
        regions.append(region := behind(match, cuts, skip=seen if visits < 0 else ()))
        region.is_whole = visits >= 0
        seen.update(region.ops)
        visits -= len(region.ops)
    return regions


def behind(
    match: Correspondence,
    cuts: list[Cut],
    opened: Container[Value] = (),
    skip: Container[Op] = (),
) -> Region:
    """The region that computes `cuts`. It reaches through paired values that are `opened`."""
    own = {value for cut in cuts if match.is_open(cut) for value in cut}

    def step_back(value: Value) -> Op | None:
        if value in match.values and value not in own and value not in opened:
            return None
        op = match.producers.get(value)
        return None if op in skip else op

    while True:
        old, new = (cone([cut[side] for cut in cuts], step_back) for side in (0, 1))
        # What one side computes anyway, as another result of an op, the other must compute too.
        computed = [value for op in old + new if len(op.outputs) > 1 for value in op.outputs]
        stacks = (value for value in computed if value not in match.values)  # such as a cache
        computed += [r.outputs[0] for v in stacks for r in match.readers_of(v) if r.traits.picks]
        reads = {value for op in old + new for value in op.inputs}.union(*cuts)
        partners = {match.values[value] for value in computed if value in match.values}
        if not (more := {v for v in partners if v in reads and v not in own and v not in opened}):
            return Region(cuts, old, new)
        own |= with_partners(match, more)


def with_partners(match: Correspondence, values: Iterable[Value]) -> set[Value]:
    return {one for value in values for one in (value, match.values.get(value, value))}
