"""Gives each region its outcome: equivalent, approximate, different or unverified."""

from collections import defaultdict
from contextlib import suppress

from onnxdiff.differ.alignment.align import Alignment
from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.records import Status
from onnxdiff.differ.regions import computed, counterexample, growth, operands
from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.region import EQUIVALENT, Outcome, Region, carve, is_open
from onnxdiff.differ.regions.sizing import Sizings
from onnxdiff.differ.regions.trial import Manner
from onnxdiff.evaluate.facts import Tracer
from onnxdiff.evaluate.runner import Runner
from onnxdiff.ir.builder import NOT_APPLICABLE
from onnxdiff.ir.graph import Op, Role, Value
from onnxdiff.progress import Progress

_GROSS = 0.05  # a smaller error may be a deliberate approximation, which only a run can judge
_MOST_FAILED_GROWTHS = 24  # by then the verdict is settled, and more would only trim the report
_TAKING_SHAPES = {"Reshape", "Expand", "Tile"}


class Verifier:
    def __init__(self, alignment: Alignment, ports: list[PortDiff]) -> None:
        self._alignment = alignment
        tracer, pairs = Tracer(Runner()), operands.agreeing(alignment.weights + alignment.strays)
        sizings = Sizings(alignment, ports, tracer)
        self._checker = Checker(tracer, sizings, alignment.candidate.model, pairs)

    def regions(self, progress: Progress) -> list[Region]:
        regions = carve(self._alignment)
        for done, region in enumerate(regions):
            progress("Verifying rewrites", done, len(regions))
            if region.is_whole:
                region.outcome = self._first_outcome(region)
        return self._grown(regions)

    def rounds_alike(self, region: Region) -> bool:
        """Whether both sides lose precision at places that come to the same."""
        return self._checker.check(region, Manner.ROUNDING).status is Status.EQUIVALENT

    def prove(self, regions: list[Region], is_lossless: bool) -> None:
        """Attaches a counterexample to the regions that differ, if one can be found."""
        doubtful = [region for region in regions if _differs(region) or _may_freeze(region)]
        fault = counterexample.shape_fault(self._alignment, self._checker) if doubtful else None
        if fault and (region := _last_before(fault.op, doubtful)):
            status = Status.FROZEN if fault.is_dynamic else Status.DIFFERENT
            region.outcome = Outcome(status, proof=fault.proof)
        gross = [r for r in regions if _differs(r) and (r.outcome.error or 1) > _GROSS]
        if gross and is_lossless and not fault:
            proof = counterexample.wrong_output(self._alignment, self._checker)
            for region in gross if proof else ():
                region.outcome = region.outcome._replace(status=Status.DIFFERENT, proof=proof)

    def _first_outcome(self, region: Region) -> Outcome:
        with suppress(*NOT_APPLICABLE):  # the checker then says what stands in the way
            if pair := computed.as_weight(region, self._checker, self._alignment.base.model):
                self._alignment.weights.append(pair)
                return EQUIVALENT
        return self._checker.check(region)

    def _grown(self, regions: list[Region]) -> list[Region]:
        """Replaces the regions that differ with larger ones that do not, where there are any."""
        differing = [region for region in regions if _differs(region)]
        if not differing:
            return regions
        doubtful = {cut.base for region in differing for cut in region.cuts if is_open(cut)}
        doubtful.update(v for p in self._alignment.weights if not p.agrees for v in p.op.outputs)
        exits, by_exit = {region: growth.exits(region) for region in regions}, defaultdict(list)
        for region in regions:
            for value in exits[region]:
                by_exit[value].append(region)
        standing = dict.fromkeys(regions)
        failures = 0
        for region in differing:
            if region not in standing or failures >= _MOST_FAILED_GROWTHS:
                continue
            if not (found := self._equivalent_growth(region, doubtful)):
                failures += region.status is not Status.EQUIVALENT
                continue
            covered = found.dropped | growth.exits(found.region)
            inside = [r for value in covered for r in by_exit[value] if covered >= exits[r]]
            for other in [region, *inside]:
                standing.pop(other, None)
            standing[found.region] = None
            found.adopt()
        return list(standing)

    def _equivalent_growth(self, region: Region, doubtful: set[Value]) -> growth.Growth | None:
        for grown in growth.growths(region, doubtful, self._checker.runner):
            if _ends_in_floats(region) and not _ends_in_floats(grown.region):
                continue  # past a comparison or an ArgMax, a small difference would seldom show
            if self._checker.check(grown.in_context, Manner.TENTATIVE) == EQUIVALENT:
                grown.region.outcome = EQUIVALENT
                return grown
        if self._checker.check(region, Manner.ACTUAL_WEIGHTS) == EQUIVALENT:
            region.outcome = EQUIVALENT
        return None


def _differs(region: Region) -> bool:
    return region.status is Status.DIFFERENT or region.outcome.is_misshapen


def _ends_in_floats(region: Region) -> bool:
    return all(cut.base.dtype.is_float or cut.base.role is not Role.DATA for cut in region.cuts)


def _may_freeze(region: Region) -> bool:
    takes_shapes = any(op.op in _TAKING_SHAPES for op in region.candidate)
    return region.status is Status.UNVERIFIED and takes_shapes


def _last_before(op: Op, regions: list[Region]) -> Region | None:
    """The nearest of `regions` that the candidate's `op` is in or depends on."""
    owners = {own: region for region in regions for own in region.candidate}
    readers = {user: r for r in regions for cut in r.cuts for user in cut.candidate.users}
    queue, seen = [op], {op}
    for current in queue:
        if region := owners.get(current) or readers.get(current):
            return region
        producers = {value.producer for value in current.operands if value.producer} - seen
        queue += sorted(producers, key=lambda producer: -producer.position)
        seen |= producers
    return None
