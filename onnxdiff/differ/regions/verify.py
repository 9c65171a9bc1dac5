"""Gives each region its outcome: equivalent, approximate, different or unverified."""

from collections import defaultdict

import numpy as np

from onnxdiff.differ.alignment.align import Alignment, Cut
from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.normalize.form import Op, Role, Value
from onnxdiff.differ.records import Status, WeightsDiff
from onnxdiff.differ.regions import counterexample, growth, operands
from onnxdiff.differ.regions.checker import EQUIVALENT, Checker, work_of
from onnxdiff.differ.regions.region import Outcome, Region, carve, is_open
from onnxdiff.differ.regions.runner import Runner
from onnxdiff.differ.regions.sizing import Sizings
from onnxdiff.differ.regions.trace import Trace, Tracer
from onnxdiff.differ.weights import likeness, summary
from onnxdiff.differ.weights.pairs import Part, WeightPair
from onnxdiff.differ.weights.views import Derived
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.progress import Progress

_GROSS = 0.05  # a smaller error may be a deliberate approximation, which only a run can judge
_FOLDING_ERROR = 1e-5  # of a constant that an optimizer computed, relative to its RMS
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
            region.outcome = (
                region.outcome or self._as_weight(region) or self._checker.check(region)
            )
        return self._grown(regions)

    def rounds_alike(self, region: Region) -> bool:
        """Whether both sides lose precision at places that come to the same."""
        return self._checker.check(region, rounds=True).status is Status.EQUIVALENT

    def prove(self, regions: list[Region], is_lossless: bool) -> None:
        """Attaches a counterexample to the regions that differ, if one can be found."""
        doubtful = [r for r in regions if r.status is Status.DIFFERENT or _may_freeze(r)]
        fault = counterexample.shape_fault(self._alignment, self._checker) if doubtful else None
        if fault and (region := _last_before(fault.op, doubtful)):
            status = Status.FROZEN if fault.is_dynamic else Status.DIFFERENT
            region.outcome = Outcome(status, proof=fault.proof)
        gross = [
            r
            for r in regions
            if r.status is Status.DIFFERENT and r.outcome and (r.outcome.error or 1) > _GROSS
        ]
        if gross and is_lossless and not fault:
            proof = counterexample.wrong_output(self._alignment, self._checker)
            for region in gross:
                region.outcome = region.outcome and region.outcome._replace(proof=proof)

    def _as_weight(self, region: Region) -> Outcome | None:
        """A weight that the base computes and the candidate stores is compared like any other."""
        (old, new), runner = region.cuts[0], self._checker.runner
        view = new.constant
        if region.cuts[1:] or not view or not view.dtype.is_float or view.size <= likeness.SCALAR:
            return None
        if (
            old.role is not Role.CONSTANTS
            or not region.base
            or not all(map(runner.can_run, region.base))
        ):
            return None
        parts = [value.constant for value in region.reads()[0]]
        trace = Trace(self._checker.tracer, self._alignment.base.model, 1)
        trace.follow(region.base)
        if None in parts or not runner.afford(work_of(region.base, trace)):
            return None
        try:
            (values,) = runner.evaluate(region.base, {}, [old])
        except UnreadableError:
            return None
        if not isinstance(values, np.ndarray) or values.shape != view.shape:
            return None
        typical = (
            np.sqrt(np.mean(np.square(values[np.abs(values) < 1e18], dtype=np.float64)))
            if np.any(np.abs(values) < 1e18)
            else 0
        )
        stored = sorted(filter(None, parts), key=lambda part: (not part.dtype.is_float, -part.size))
        computed = Derived(values, stored, _FOLDING_ERROR * float(typical))
        user = growth.dependents(region.cuts[0])[0]
        pair = WeightPair(Part(old, computed), Part(new, view), user, user.partner or user)
        summary.compare_pairs([pair], WeightsDiff())
        if pair.result is None:
            return None
        # Only the outcome is kept, so that memory does not grow with the folded weights.
        pair.base = Part(old, stored[0])
        self._alignment.weights.append(pair)
        return EQUIVALENT

    def _grown(self, regions: list[Region]) -> list[Region]:
        differing = [region for region in regions if region.status is Status.DIFFERENT]
        if not differing:
            return regions
        doubtful = {c.base for region in differing for c in region.cuts if is_open(c)}
        doubtful.update(v for p in self._alignment.weights if not p.agrees for v in p.op.outputs)
        by_exit = defaultdict(list)
        for region in regions:
            for value in _exits(region):
                by_exit[value].append(region)
        standing = dict.fromkeys(regions)
        for region in differing:
            if region in standing and (found := self._equivalent_growth(region, doubtful)):
                covered = found.dropped.union(_exits(found.region))
                for other in [
                    r for value in covered for r in by_exit[value] if covered >= _exits(r)
                ]:
                    standing.pop(other, None)
                standing.pop(region, None)
                standing[found.region] = None
                _unpair(found)
        return list(standing)

    def _equivalent_growth(self, region: Region, doubtful: set[Value]) -> growth.Growth | None:
        for grown in growth.growths(region, doubtful, self._checker.runner):
            # Past a comparison or an ArgMax, a small difference would seldom show.
            is_sensitive = not grown.dropped or all(
                cut.base.dtype.is_float
                or cut.base.role is not Role.DATA
                or not region.cuts[0].base.dtype.is_float
                for cut in grown.region.cuts
            )
            if is_sensitive and self._checker.check(grown.in_context).status is Status.EQUIVALENT:
                grown.region.outcome = EQUIVALENT
                return grown
        if self._checker.check(region, is_general=False).status is Status.EQUIVALENT:
            region.outcome = EQUIVALENT
        return None


def _exits(region: Region) -> set[Value]:
    """The base's values that rest on the region and on nothing after it."""
    return {value for cut in region.cuts for value in _exits_of(cut)}


def _exits_of(cut: Cut) -> list[Value]:
    if is_open(cut):
        return [cut.base]
    return [value for op in growth.dependents(cut) for value in op.outputs]


def _unpair(grown: growth.Growth) -> None:
    for value in grown.dropped:
        value.partner = None
    for op in grown.region.ops:
        if other := op.partner:
            op.partner = other.partner = None


def _may_freeze(region: Region) -> bool:
    return region.status is Status.UNVERIFIED and any(
        op.op in _TAKING_SHAPES for op in region.candidate
    )


def _last_before(op: Op, regions: list[Region]) -> Region | None:
    """The nearest of `regions` that the candidate's `op` is in or depends on."""
    owners = {o: region for region in regions for o in region.candidate}
    readers = {user: r for r in regions for cut in r.cuts for user in cut.candidate.users}
    queue, seen = [op], {op}
    for current in queue:
        if region := owners.get(current) or readers.get(current):
            return region
        producers = {value.producer for value in current.operands if value.producer} - seen
        queue += sorted(producers, key=lambda producer: -producer.position)
        seen |= producers
    return None
