"""Looks for a larger region that explains a difference away, and does not just stop seeing it."""

from collections import defaultdict
from collections.abc import Hashable

from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.regions import growth
from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.growth import REACHES, Growth, Reach
from onnxdiff.differ.regions.plan import Manner
from onnxdiff.differ.regions.probes import FOR_OTHER_SIZES, Probe
from onnxdiff.differ.regions.region import Lead, Region
from onnxdiff.evaluate.ranges import ANY
from onnxdiff.ir.graph import Op, Origin, Value

_MOST_FAILED_GROWTHS = 24  # by then the verdict is settled, and more would only trim the report
_MOST_FAILED_REPEATS = 2  # of one difference, in other layers
_NEAREST = [reach for reach in REACHES if reach.downstream <= 2]  # which may cut an axis short
_ROUNDINGS = ("Floor", "Ceil", "Round")
_NEXT_LAYER = (Reach(0, 1), Reach(0, 2))  # into whose bias a shift may have been folded


class Explainer:
    def __init__(self, checker: Checker) -> None:
        self._match, self._checker = checker.match, checker
        self._reaches: dict[Lead | None, Reach] = {}  # what explained the same difference before
        self.hints: dict[Lead, Lead] = {}  # where shapes differed: how a larger region's values did

    def grown(self, regions: list[Region]) -> list[Region]:
        """Replaces the regions that differ with larger ones that do not, where there are any."""
        match, differing = self._match, [region for region in regions if region.judgement.lead]
        if not differing:
            return regions
        doubtful = {cut.base for region in differing for cut in region.cuts if match.is_open(cut)}
        doubtful.update(v for pair in match.weights if not pair.agrees for v in pair.op.outputs)
        exits, by_exit = {r: growth.exits(match, r) for r in regions}, defaultdict(list)
        for region in regions:
            for value in exits[region]:
                by_exit[value].append(region)
        standing, failures = dict.fromkeys(regions), list[Lead | None]()
        for region in differing:
            is_settled = failures.count(region.judgement.lead) >= _MOST_FAILED_REPEATS
            if region not in standing or is_settled or len(failures) >= _MOST_FAILED_GROWTHS:
                continue
            if self._is_refused_in_place(region):
                failures.append(region.judgement.lead)
                continue
            if not (found := self._equivalent_growth(region, doubtful)):
                region.judgement = self._checker.on_its_own_weights(region) or region.judgement
                failures += filter(None, [region.judgement.lead])
                continue
            covered = found.dropped | growth.exits(match, found.region)
            inside = [r for value in covered for r in by_exit[value] if covered >= exits[r]]
            for other in [region, *inside]:
                standing.pop(other, None)
            standing[found.region] = None
            match.unpair(found.dropped, found.region.ops)
        return list(standing)

    def _is_refused_in_place(self, region: Region) -> bool:
        """Whether its op fails in the whole candidate too, which no neighbour can make up for."""
        if not (lead := region.judgement.lead) or not lead.rejected:
            return False
        whole = self._checker.candidate_at(lead.trace)
        suspects = [op for op in region.candidate if op.op == lead.rejected]
        return any(whole.rejection(op) for op in suspects if not op.is_conditional)

    def _if_rare(self, lead: Lead | None) -> Probe | None:
        """The probe that differed, unless ordinary values of ordinary length did."""
        if not lead or lead.probe not in FOR_OTHER_SIZES:
            return lead.probe if lead else None
        sizings = self._checker.sizings
        return (
            lead.probe if lead.trace not in sizings.usual and lead.trace in sizings.long else None
        )

    def _takes_a_long_input(self, region: Region) -> bool:
        """Whether the sides agree up to a limit. Then no wrong match is the cause."""
        found = region.judgement
        is_usual = found.lead and found.lead.trace in self._checker.sizings.usual
        return bool(found.lengths and found.error and not is_usual)

    def _flattens_a_mixture(self, region: Region, larger: Region) -> bool:
        """Large values get past a clamp or a saturation only where they cancel, which is seldom."""
        mixed = set[Value]()
        for op in (op for op in larger.base if op.origin is Origin.DATA and op not in region.base):
            is_mixed, traits = not mixed.isdisjoint(op.inputs), op.traits
            if is_mixed and self._flattens(op):
                return True
            is_unary = sum(value.origin is Origin.DATA for value in set(op.operands)) == 1
            if is_mixed or not (traits.picks or (traits.is_elementwise and is_unary)):
                mixed.update(op.outputs)
        return False

    def _flattens(self, op: Op) -> bool:
        if not op.traits.is_elementwise:
            return op.traits.saturates
        return not op.traits.is_smooth or self._checker.ranges[op.outputs[0]].magnitude < ANY.high

    def _equivalent_growth(self, region: Region, doubtful: set[Value]) -> Growth | None:
        """The smallest reach at which the sides agree, of those that could not hide the cause."""
        lead, tried = region.judgement.lead, set[Hashable]()
        assert lead
        drawn = self._checker.planner.plan(region, Manner()).ranges if lead.spans else {}
        rare = self._if_rare(lead)
        rare_at_first = None if _read_apart(self._match, region) else rare
        is_large = rare and any(span.magnitude > 1 for span in lead.spans)  # so not on a mask
        spans = list(zip(drawn, lead.spans, strict=False))
        reaches = _NEAREST if self._takes_a_long_input(region) else REACHES
        for reach in dict.fromkeys([self._reaches.get(lead, REACHES[0]), *reaches]):
            doubted = rare if reach.downstream else rare_at_first
            if reach.upstream and not _may_be_explained_upstream(region, doubted):
                continue
            larger = growth.grown(self._match, region, reach, doubtful, self._checker.runner)
            if not larger or (extent := (*larger.region.cuts, *larger.in_context.ops)) in tried:
                continue
            tried.add(extent)
            if _would_hide_a_difference(region, larger.region):
                continue
            if is_large and self._flattens_a_mixture(region, larger.region):
                continue
            # An input that is no longer claimed to be equal was a wrong guess, and explains itself.
            explains = tuple(item for item in spans if item[0] not in larger.dropped)
            manner = Manner(bounds_floats=True, explains=explains, is_wary=bool(rare))
            found = self._checker.check(larger.in_context, manner)
            if not found.is_equivalent and reach in _NEXT_LAYER:
                found = self._checker.on_its_own_weights(larger.in_context, manner) or found
            if found.is_equivalent:
                larger.region.judgement, self._reaches[lead] = found, reach
                return larger
            rare = rare or self._if_rare(found.lead)
            if found.lead and found.lead.probe and not lead.probe:  # values for the witness to try
                self.hints.setdefault(lead, found.lead)
        return None


def _read_apart(match: Correspondence, region: Region) -> bool:
    """Whether each side reads data that the other does not. Upstream, it may be the same."""
    old, new = ({v for v in region.reads(side) if v.origin is Origin.DATA} for side in (0, 1))
    partners = {match.values.get(value) for value in new}
    return not (old <= partners or partners <= old)


def _may_be_explained_upstream(region: Region, rare: Probe | None) -> bool:
    """Not if it takes rare values, a tie or a fill that wins: probes from there could lack them.

    Only ranges can rule those out, and they know nothing of NaN. And nothing before a whole
    attention keeps its queries and keys to special values.
    """
    if rare and rare.is_finite:
        return False
    ops = [op for op in region.ops if op.origin is Origin.DATA]
    joins = (op for op in ops if op.op == "Concat" and any(v.constant for v in op.operands))
    has_fill = any(joins) or any(op.op == "Pad" for op in ops)
    natures = (op.traits for op in ops)
    return not any(n.ranks or n.attends or (has_fill and n.takes_extremes) for n in natures)


def _would_hide_a_difference(region: Region, larger: Region) -> bool:
    """It seldom shows past a comparison, rounding, ArgMax, lookup, selection or If."""

    def hides(op: Op) -> bool:
        is_lookup = op.traits.indexes and op.operands[0].origin < op.origin
        is_computed_table = is_lookup and op.origin is Origin.DATA and not op.operands[0].constant
        truncates = op.op == "Cast" and op.outputs[0].dtype.is_integer
        rounds = (truncates or op.op in _ROUNDINGS) and op.operands[0].dtype.may_be_float
        is_rounded_data = rounds and op.origin is Origin.DATA
        return op.traits.selects or is_computed_table or is_rounded_data or op.op == "If"

    before, after = (sum(map(hides, one.base)) for one in (region, larger))
    return after > before or (_ends_in_floats(region) and not _ends_in_floats(larger))


def _ends_in_floats(region: Region) -> bool:
    """An unknown type counts as one: what a comparison or a Cast gives is always known."""
    kinds = (cut.base.dtype for cut in region.cuts if cut.base.origin is Origin.DATA)
    return all(kind.may_be_float for kind in kinds)
