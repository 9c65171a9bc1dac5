"""Turns regions that differ into certain faults, where a witness can be found."""

from onnxdiff.debugging import internal_error
from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.records import Status
from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.culprit import wrong_attribute
from onnxdiff.differ.regions.region import Lead, Region
from onnxdiff.differ.regions.witness import Search, Witness
from onnxdiff.evaluate.feeds import Feed, Padding
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.ir.encodings import Grade
from onnxdiff.ir.graph import Op, Origin, in_order
from onnxdiff.ir.refusals import DeclinedError

_GROSS = 0.05  # an activation with a smaller error may be meant, which only a run can judge
# The error of an output that no rounding explains. Coarse weights can explain any.
_BROKEN = {Grade.FULL: 0.01, Grade.HALF: 0.1}
_MOST_CULPRITS = 3


def is_doubtful(region: Region) -> bool:
    may_freeze = any(op.traits.takes_shape for op in region.candidate)
    return bool(region.judgement.lead) or (region.status is Status.UNVERIFIED and may_freeze)


def prove(checker: Checker, doubtful: list[Region], loss: Grade) -> Feed | None:
    """Gives the regions their proof, and returns the witness. `loss` is what else was changed."""
    match = checker.match
    if match.base.notes.faults or match.candidate.notes.faults:
        return None
    try:
        search = Search(checker, doubtful)
        gross = [region for region in doubtful if _is_gross(region)]
        witness = search.by_shapes()
        if not witness and gross and loss in _BROKEN:
            witness = search.by_values(_BROKEN[loss])
        if witness:
            nearest = _last_before(match, witness.op, doubtful) if witness.op else None
            is_frozen = bool(nearest and _is_frozen(nearest, witness, search, checker))
            for region in doubtful:
                if nearest and _has_the_same_cause(region, nearest):
                    _convict(region, witness, is_frozen)
            for region in () if witness.op else _likeliest(gross):
                _convict(region, witness, is_frozen=False)
        _name_culprits(doubtful, checker)
    except (DeclinedError, UnreadableError):
        return None
    except Exception as error:
        for region in doubtful:
            region.judgement = region.judgement._replace(detail=internal_error(error))
        return None
    return witness and witness.feed if any(r.judgement.proof for r in doubtful) else None


def _is_gross(region: Region) -> bool:
    """Whether it cannot be a cheaper activation, put in on purpose."""
    found = region.judgement
    probe = found.lead and found.lead.probe
    is_cut_off = bool(found.lengths or (probe and probe.padding is not Padding.NONE))
    old, new = ({op.op for op in ops} for ops in region.sides)
    is_activation = old != new and all(
        op.traits.is_elementwise or op.traits.keeps_shape for op in region.ops
    )
    return bool(found.lead) and (is_cut_off or not is_activation or (found.error or 1) > _GROSS)


def _has_the_same_cause(region: Region, other: Region) -> bool:
    first, second = region.judgement.lead, other.judgement.lead
    if not first or not second:
        return region is other
    return first is second or (first.rejected is not None and first.rejected == second.rejected)


def _likeliest(regions: list[Region]) -> list[Region]:
    """A cut with another shape is more often a wrong guess, so it is blamed only if alone."""
    return [region for region in regions if region.status is Status.DIFFERENT] or regions


def _convict(region: Region, witness: Witness, is_frozen: bool) -> None:
    status = Status.FROZEN if is_frozen else Status.DIFFERENT
    detail = None if witness.op else region.judgement.detail  # the proof says it again
    region.judgement = region.judgement._replace(status=status, proof=witness.proof, detail=detail)


def _is_frozen(region: Region, witness: Witness, search: Search, checker: Checker) -> bool:
    """Whether the candidate states a size that should vary, or takes only a batch of one."""
    sizings, first = checker.sizings, checker.sizings.usual[0]
    shaping = (op for op in region.candidate if op.traits.takes_shape or op.op == "Concat")
    if (
        any(v.origin is Origin.CONSTANTS for op in shaping for v in op.operands)
        and sizings.is_dynamic
    ):
        return True
    batch = sizings.landmarks.batch
    if batch not in sizings.free_axes(first) or not batch or not witness.op:
        return False
    one_row = search.candidate_at(sizings.at(sizings.resized(first, {batch: 1})))
    fails = search.candidate_at(first).conflict or search.candidate_at(first).rejection(witness.op)
    return bool(fails) and not (one_row.conflict or one_row.rejection(witness.op))


def _name_culprits(regions: list[Region], checker: Checker) -> None:
    causes: dict[Lead, str | None] = {}
    for region in regions:
        if not (lead := region.judgement.lead):
            continue
        if lead not in causes and len(causes) < _MOST_CULPRITS:
            causes[lead] = wrong_attribute(region, checker)
        if cause := causes.get(lead):
            detail = "; ".join(filter(None, [cause, region.judgement.detail]))
            region.judgement = region.judgement._replace(detail=detail)


def _last_before(match: Correspondence, op: Op, regions: list[Region]) -> Region | None:
    """The nearest of `regions` that the candidate's `op` is in or depends on."""
    owners = {own: region for region in regions for own in region.candidate}
    readers = {o: r for r in regions for cut in r.cuts for o in match.readers_of(cut.candidate)}
    queue, seen = [op], {op}
    for current in queue:
        if region := owners.get(current) or readers.get(current):
            return region
        producers = set(filter(None, map(match.producers.get, current.operands))) - seen
        queue += in_order(producers)[::-1]
        seen |= producers
    return None
