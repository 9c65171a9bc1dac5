"""Gives each region its judgement: equivalent, approximate, different or unverified."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from onnxdiff.debugging import internal_error
from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.records import Status
from onnxdiff.differ.regions import computed, growth, scalars
from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.growth import REACHES, Growth, Reach
from onnxdiff.differ.regions.plan import Manner
from onnxdiff.differ.regions.probes import FOR_OTHER_SIZES, Probe
from onnxdiff.differ.regions.region import EQUIVALENT, Judgement, Lead, Region, carve
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.ir.graph import Op, Origin, Value
from onnxdiff.ir.refusals import DeclinedError
from onnxdiff.progress import Progress

_MOST_FAILED_GROWTHS = 24  # by then the verdict is settled, and more would only trim the report
_MOST_FAILED_REPEATS = 2  # of one difference, in other layers
_NEAREST_JUMP = 4  # ops
_NEXT_LAYER = (Reach(0, 1), Reach(0, 2))  # into whose bias a shift may have been folded
_PLAINLY = Manner()


class Verifier:
    def __init__(self, checker: Checker) -> None:
        self._match, self.checker = checker.match, checker
        self._reaches: dict[Lead | None, Reach] = {}  # what explained the same difference before
        self.changed_settings: list[Region] = []
        self.hints: dict[Lead, Lead] = {}  # where shapes differed: how a larger region's values did

    def regions(self, progress: Progress) -> list[Region]:
        regions = carve(self._match)
        for done, region in enumerate(regions):
            progress("Verifying rewrites", done, len(regions))
            if region.is_whole:
                region.judgement = self._first_judgement(region)
        regions = self._with_harmless(scalars.as_regions(self.checker), regions)
        for region in regions:
            if region.judgement.is_equivalent and not region.judgement.is_exact:
                region.judgement = self._through_a_jump(region) or region.judgement
        return regions

    def rounds_alike(self, region: Region) -> bool:
        """Whether both sides lose precision at places that come to the same."""
        return self.checker.check(region, Manner(rounds=True)).is_equivalent

    def _with_harmless(self, settings: list[Region], regions: list[Region]) -> list[Region]:
        """Grows both. A scalar that does make a difference stays a changed weight, for now."""
        # Where other weights have changed too, growth would take in the whole model.
        weights = self._match.weights if settings else ()
        is_alone = all(pair.agrees or pair.is_changed_scalar for pair in weights)
        # Only the thresholds of elementwise ops are watched.
        hopeful = dict.fromkeys(r for r in settings if is_alone and r.base[0].traits.is_elementwise)
        grown = self._grown([*regions, *hopeful])
        standing = [r for r in grown if r not in hopeful or r.judgement.is_equivalent]
        self._match.unpair(ops=[r.base[0] for r in standing if r in hopeful])
        self.changed_settings = [r for r in settings if r.base[0] in self._match.ops]
        return standing

    def _first_judgement(self, region: Region) -> Judgement:
        try:
            if pair := computed.as_weight(region, self.checker):
                self._match.weights.append(pair)
                return EQUIVALENT
        except (DeclinedError, UnreadableError):
            pass  # the checker says what stands in the way
        except Exception as error:
            return Judgement(Status.UNVERIFIED, internal_error(error), is_conditional=True)
        found = self.checker.check(region)
        is_unreached = found.status is Status.UNVERIFIED and found.is_conditional and not found.lead
        return self._on_its_own_weights(region) or found if is_unreached else found

    def _on_its_own_weights(self, region: Region, manner: Manner = _PLAINLY) -> Judgement | None:
        """The real weights may keep values from a threshold, or make two sides agree."""
        found = self.checker.check(region, manner._replace(frees_weights=False))
        return found if found.is_equivalent else None

    def _through_a_jump(self, region: Region) -> Judgement | None:
        """Whole numbers land exactly on a step, so there one rounding changes the result."""
        match, reach = self._match, _steps_to_a_jump(self._match, region)
        drawn = (v for v in region.reads(0) if not v.constant) if reach else ()
        if not reach or not all(self.checker.ranges[value].is_whole for value in drawn):
            return None
        larger = growth.grown(match, region, Reach(0, reach), set(), self.checker.runner)
        found = larger and self.checker.check(larger.region, Manner(bounds_floats=True))
        return found if found and found.status is Status.DIFFERENT else None

    def _grown(self, regions: list[Region]) -> list[Region]:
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
                region.judgement = self._on_its_own_weights(region) or region.judgement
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
        whole = self.checker.candidate_at(lead.trace)
        suspects = [op for op in region.candidate if op.op == lead.rejected]
        return any(whole.rejection(op) for op in suspects if not op.is_conditional)

    def _if_rare(self, lead: Lead | None) -> Probe | None:
        """The probe that differed, unless ordinary values of ordinary length did."""
        if not lead or lead.probe not in FOR_OTHER_SIZES:
            return lead.probe if lead else None
        sizings = self.checker.sizings
        return (
            lead.probe if lead.trace not in sizings.usual and lead.trace in sizings.long else None
        )

    def _equivalent_growth(self, region: Region, doubtful: set[Value]) -> Growth | None:
        lead, tried = region.judgement.lead, set[Hashable]()
        assert lead
        drawn = self.checker.planner.plan(region, Manner()).ranges if lead.spans else {}
        rare = self._if_rare(lead)
        rare_at_first = None if _read_apart(self._match, region) else rare
        spans = list(zip(drawn, lead.spans, strict=False))
        for reach in dict.fromkeys([self._reaches.get(lead, REACHES[0]), *REACHES]):
            doubted = rare if reach.downstream else rare_at_first
            if reach.upstream and not _may_be_explained_upstream(region, doubted):
                continue
            larger = growth.grown(self._match, region, reach, doubtful, self.checker.runner)
            if not larger or (extent := (*larger.region.cuts, *larger.in_context.ops)) in tried:
                continue
            tried.add(extent)
            if _would_hide_a_difference(region, larger.region, bool(rare)):
                continue
            # An input that is no longer claimed to be equal was a wrong guess, and explains itself.
            explains = tuple(item for item in spans if item[0] not in larger.dropped)
            manner = Manner(bounds_floats=True, explains=explains, is_wary=bool(rare))
            found = self.checker.check(larger.in_context, manner)
            if not found.is_equivalent and reach in _NEXT_LAYER:
                found = self._on_its_own_weights(larger.in_context, manner) or found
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


def _would_hide_a_difference(region: Region, larger: Region, is_rare: bool) -> bool:
    """Past a comparison, an ArgMax, a lookup or a selection, a difference would seldom show.

    Nor would one that `is_rare` past an If, as its probes may all take the other branch.
    """

    def hides(op: Op) -> bool:
        is_lookup = op.traits.indexes and op.operands[0].origin < op.origin
        is_computed_table = is_lookup and op.origin is Origin.DATA and not op.operands[0].constant
        return op.traits.selects or is_computed_table or (is_rare and op.op == "If")

    before, after = (sum(map(hides, one.base)) for one in (region, larger))
    return after > before or (_ends_in_floats(region) and not _ends_in_floats(larger))


def _ends_in_floats(region: Region) -> bool:
    return all(cut.base.dtype.is_float or cut.base.origin is not Origin.DATA for cut in region.cuts)


def _steps_to_a_jump(match: Correspondence, region: Region) -> int:
    """How far down the nearest op with a step lies, going through elementwise ops. 0 for none."""

    def onward(ops: list[Op]) -> Iterator[Op]:
        for op in (op for op in ops if op.traits.is_elementwise or op.traits.picks):
            yield from (reader for value in op.outputs for reader in match.readers_of(value))

    ops = [op for cut in region.cuts for op in growth.dependents(match, cut)]
    for steps in range(1, _NEAREST_JUMP + 1):
        if any(op.traits.jumps for op in ops):
            return steps
        ops = list(onward(ops))
    return 0
