"""Turns regions that differ into certain faults, where a witness can be found."""

from collections import defaultdict

from onnxdiff.debugging import internal_error
from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.records import PrecisionChange, Status
from onnxdiff.differ.regions import scalars
from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.culprit import wrong_attribute
from onnxdiff.differ.regions.region import Lead, Region
from onnxdiff.differ.regions.verify import Verifier
from onnxdiff.differ.regions.witness import Search, Standard, Witness
from onnxdiff.differ.weights.pairs import WeightPair
from onnxdiff.evaluate.feeds import Feed, Padding
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.ir.encodings import Grade
from onnxdiff.ir.graph import Op, Origin, in_order
from onnxdiff.ir.refusals import DeclinedError

_GROSS = 0.05  # an activation with a smaller error may be meant, which only a run can judge
_BROKEN = 0.01  # the error of an output at which a run, too, fails a lossless change
_BROKEN_WITH_ROUNDING = 0.1  # and one to float16. Coarser weights can explain any error.
_MOST_CULPRITS = 3


def prove(
    verifier: Verifier,
    regions: list[Region],
    lossy: list[WeightPair],
    changes: list[PrecisionChange],
) -> tuple[list[Region], Feed | None]:
    """The regions, with a proof for those that have one, and the inputs that it rests on.

    `lossy` and `changes` are what else differs. A scalar that is proven wrong becomes a region.
    """
    checker = verifier.checker
    match, doubtful = checker.match, list(filter(_is_doubtful, regions))
    if match.base.notes.faults or match.candidate.notes.faults:
        return regions, None
    retuned = {pair.op for pair in lossy if pair.is_changed_setting}
    settings, others = defaultdict[Op, list[WeightPair]](list), list[WeightPair]()
    for pair in lossy:  # an op's other scalars are judged with the one that changed
        is_setting = pair.is_changed_setting or (pair.op in retuned and pair.is_scalar)
        (settings[pair.op] if is_setting else others).append(pair)
    try:
        standard = _standard(match, others, changes)
        extra = [r for r in verifier.changed_settings if standard and r.judgement.lead]
        witness = _convict_all(verifier, doubtful + extra, standard) if doubtful or extra else None
        _name_culprits(doubtful, checker)
    except DeclinedError, UnreadableError:
        return regions, None
    except Exception as error:
        for region in doubtful:
            region.judgement = region.judgement._replace(detail=internal_error(error))
        return regions, None
    proven = [region for region in doubtful + extra if region.judgement.proof]
    for region in proven:
        _take_over(region, [pair for op in region.base for pair in settings[op]])
    added = [region for region in extra if region.judgement.proof]
    match.unpair(ops=[op for region in added for op in region.base])
    return regions + added, witness.feed if witness and proven else None


def _standard(
    match: Correspondence, lossy: list[WeightPair], changes: list[PrecisionChange]
) -> Standard | None:
    """None if what else changed could explain any error, as coarse or retrained weights can."""
    results = [pair.result for pair in lossy if pair.result]
    grades = [grade for result in results for grade in (result.base_grade, result.candidate_grade)]
    if Grade.COARSE in grades or any(result.fault for result in results):
        return None
    old, new = (
        {
            rounding
            for op in graph.ops
            if op.edges
            for edge in op.edges
            if edge
            for rounding in edge.roundings
        }
        for graph in (match.base, match.candidate)
    )
    if any(change.grade is Grade.COARSE for change in changes) and not (old and new <= old):
        return None
    is_half = bool(results) or any(change.grade is Grade.HALF for change in changes)
    tolerance = _BROKEN_WITH_ROUNDING if is_half or old else _BROKEN
    return Standard(tolerance, rounds=not is_half, flipped=tolerance if old else 0.0)


def _convict_all(
    verifier: Verifier, doubtful: list[Region], standard: Standard | None
) -> Witness | None:
    checker = verifier.checker
    search, gross = (
        Search(checker, doubtful, verifier.explainer.hints),
        list(filter(_is_gross, doubtful)),
    )
    if not (
        witness := search.by_shapes()
        or (search.by_values(standard) if gross and standard else None)
    ):
        return None
    if not witness.op:
        guilty, is_frozen = _likeliest(gross), False
    elif nearest := _last_before(checker.match, witness.op, doubtful):
        guilty = [region for region in doubtful if _has_the_same_cause(region, nearest)]
        is_frozen = _is_frozen(nearest, witness, checker)
    else:
        return None
    for region in guilty:
        found = region.judgement
        region.judgement = found._replace(
            status=Status.FROZEN if is_frozen else Status.DIFFERENT,
            proof=witness.proof,
            detail=None if witness.op and found.lead and found.lead.rejected else found.detail,
        )
    return witness


def _take_over(region: Region, changed: list[WeightPair]) -> None:
    """One finding for one cause: the region's tells of its scalars, in place of their own."""
    told = [*map(scalars.told, changed), region.judgement.detail]
    region.judgement = region.judgement._replace(detail="; ".join(filter(None, told)) or None)
    for pair in changed:
        assert pair.result
        pair.result.fault = None


def _is_doubtful(region: Region) -> bool:
    may_freeze = any(op.traits.takes_shape for op in region.candidate)
    return bool(region.judgement.lead) or (region.status is Status.UNVERIFIED and may_freeze)


def _is_gross(region: Region) -> bool:
    """Whether it cannot be a cheaper activation, put in on purpose, or the noise of quantizing."""
    found = region.judgement
    probe = found.lead and found.lead.probe
    is_cut_off = bool(found.lengths or (probe and probe.padding is not Padding.NONE))
    old, new = ({op.op for op in ops} for ops in region.sides)
    is_activation = bool(old - new and new - old) and all(
        op.traits.is_elementwise or op.traits.keeps_shape for op in region.ops
    )
    is_meant = is_activation or any(op.traits.is_quantized for op in region.ops)
    return bool(found.lead) and (is_cut_off or not is_meant or (found.error or 1) > _GROSS)


def _has_the_same_cause(region: Region, other: Region) -> bool:
    first, second = region.judgement.lead, other.judgement.lead
    if not first or not second:
        return region is other
    return first is second or (first.rejected is not None and first.rejected == second.rejected)


def _likeliest(regions: list[Region]) -> list[Region]:
    """A cut with another shape is more often a wrong guess, so it is blamed only if alone."""
    return [region for region in regions if region.status is Status.DIFFERENT] or regions


def _is_frozen(region: Region, witness: Witness, checker: Checker) -> bool:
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
    one_row = checker.candidate_at(sizings.at(sizings.resized(first, {batch: 1})))
    usual = checker.candidate_at(first)
    fails = usual.conflict or usual.rejection(witness.op)
    return bool(fails) and not (one_row.conflict or one_row.rejection(witness.op))


def _name_culprits(regions: list[Region], checker: Checker) -> None:
    causes: dict[Lead, str | None] = {}
    for region in regions:
        if not (lead := region.judgement.lead) or region.status is Status.FROZEN:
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
