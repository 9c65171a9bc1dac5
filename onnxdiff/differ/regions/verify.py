"""Gives each region its judgement: equivalent, approximate, different or unverified."""

from onnxdiff.debugging import internal_error
from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.records import Status
from onnxdiff.differ.regions import computed, growth, recomputed, scalars
from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.explaining import Explainer
from onnxdiff.differ.regions.growth import Reach
from onnxdiff.differ.regions.plan import Manner
from onnxdiff.differ.regions.region import EQUIVALENT, Judgement, Region, carve
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.ir.refusals import DeclinedError
from onnxdiff.progress import Progress


class Verifier:
    def __init__(self, checker: Checker) -> None:
        self._match, self.checker = checker.match, checker
        self.changed_settings: list[Region] = []
        self.explainer = Explainer(checker)

    def regions(self, progress: Progress) -> list[Region]:
        regions = carve(self._match)
        for done, region in enumerate(regions):
            progress("Verifying rewrites", done, len(regions))
            if region.is_whole:
                region.judgement = self._first_judgement(region)
        regions = self._grown_with_scalars(regions)
        for region in regions:
            if region.judgement.is_equivalent and not region.judgement.is_exact:
                region.judgement = self._through_a_jump(region) or region.judgement
        return regions

    def rounds_alike(self, region: Region) -> bool:
        """Whether both sides lose precision at places that come to the same."""
        return self.checker.check(region, Manner(rounds=True)).is_equivalent

    def _grown_with_scalars(self, regions: list[Region]) -> list[Region]:
        """A changed scalar joins them if it changes nothing. Else it stays a changed weight."""
        settings = scalars.as_regions(self.checker)
        # Where other weights have changed too, growth would take in the whole model.
        weights = self._match.weights if settings else ()
        is_alone = all(pair.agrees or pair.is_changed_setting for pair in weights)
        # Only the thresholds of elementwise ops are watched.
        hopeful = dict.fromkeys(r for r in settings if is_alone and r.base[0].traits.is_elementwise)
        grown = self.explainer.grown([*regions, *hopeful])
        standing = [r for r in grown if r not in hopeful or r.judgement.is_equivalent]
        self._match.unpair(ops=[r.base[0] for r in standing if r in hopeful])
        self.changed_settings = [r for r in settings if r.base[0] in self._match.ops]
        return standing

    def _first_judgement(self, region: Region) -> Judgement:
        try:
            if pair := computed.as_weight(region, self.checker):
                self._match.weights.append(pair)
                return EQUIVALENT
        except DeclinedError, UnreadableError:
            pass  # the checker says what stands in the way
        except Exception as error:
            return Judgement(Status.UNVERIFIED, internal_error(error), is_conditional=True)
        found = self.checker.check(region)
        if found.lead and (whole := recomputed.with_common_inputs(self._match, region)):
            found = again if (again := self.checker.check(whole)).is_equivalent else found
        return self.checker.on_its_own_weights(region) or found if found.is_unreached else found

    def _through_a_jump(self, region: Region) -> Judgement | None:
        """Whole numbers land exactly on a step, so there one rounding changes the result."""
        match, reach = self._match, _steps_to_a_jump(self._match, region)
        drawn = (v for v in region.reads(0) if not v.constant) if reach else ()
        if not reach or not all(self.checker.ranges[value].is_whole for value in drawn):
            return None
        larger = growth.grown(match, region, Reach(0, reach), set(), self.checker.runner)
        found = larger and self.checker.check(larger.region, Manner(bounds_floats=True))
        return found if found and found.status is Status.DIFFERENT else None


def _steps_to_a_jump(match: Correspondence, region: Region) -> int:
    """How far down the nearest op with a step lies, going through elementwise ops. 0 for none."""
    nearby = enumerate(growth.downstream(match, region), 1)
    return next((steps for steps, ops in nearby if any(op.traits.jumps for op in ops)), 0)
