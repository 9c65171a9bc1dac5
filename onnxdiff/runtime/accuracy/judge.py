"""From an output's tally to its outcome."""

from typing import NamedTuple

from onnxdiff.runtime.accuracy import channels, response, tasks
from onnxdiff.runtime.accuracy.decisions import Decisions
from onnxdiff.runtime.accuracy.tally import FEW_VALUES, Tally
from onnxdiff.runtime.accuracy.tasks import Ruling
from onnxdiff.runtime.accuracy.tolerance import FLOAT16, INTEGER, Tolerance
from onnxdiff.runtime.records import InputKind, Levels, Measure, Outcome, OutputDiff, Symptom
from onnxdiff.words import listing, plural

_LEAST_AGREEMENT = 0.5
_LEAST_KEPT = 0.3  # sound dynamic int8 keeps 0.7 of a ResNet's variation on noise
_ROUNDING = 1e-6  # an error this small reorders only ties
_ZERO = 1e-5  # float32 arithmetic on values near 1 leaves this much where the result is zero
_NOISE_MARGIN = 3
_MANY_MISMATCHES = (3, 0.1)  # a count and a share: fewer could be ties, broken the other way


class Judge(NamedTuple):
    tolerance: Tolerance
    decisions: Decisions
    has_float_outputs: bool = True  # else, labels may be all the evidence
    inputs: InputKind = InputKind.NOISE
    overstates: float = 1.0  # times the divergence on real inputs, at most

    def output(self, name: str, tally: Tally, own: Tally | None = None) -> OutputDiff:
        """`own` compares the base with itself, if that was worth measuring."""
        error, cosine = tally.level(self.tolerance.is_lossy)
        noise = own.level(self.tolerance.is_lossy)[0] if own else None
        measure, is_data = self._measure(tally), self.inputs is InputKind.DATA
        neighbours = tasks.neighbours_kept(tally.vectors) if is_data else None
        shape = None if measure is Measure.METRIC else self._shape(name, tally)
        if faults := list(filter(None, (shape, _not_finite(tally, own)))):
            ruling = max(faults, key=lambda fault: fault.outcome is Outcome.BROKEN)
        elif measure is Measure.RELATIVE_ERROR:
            ruling = self._distance(name, tally, error, noise or 0.0)
        else:
            ruling = self._task(name, tally, measure, error, neighbours)
        is_open = ruling.outcome is not Outcome.BROKEN and ruling.symptom is not Symptom.SHAPE
        if is_open and measure is not Measure.METRIC and not self.tolerance.is_verified:
            ruling = self._channels(tally, measure) or ruling
        output = OutputDiff(
            name=name,
            outcome=ruling.outcome,
            symptom=ruling.symptom,
            detail=ruling.detail,
            shape=tally.first.shape if tally.first else None,
            noise=noise,
            measure=measure,
            levels=self.tolerance.levels(measure),
        )
        if tally.count and not tally.is_spoiled:  # the values that stayed finite would flatter it
            output.value = output.relative_error = error
            output.worst_error = float(tally.errors(alike=True).max())
            output.max_error = tally.max_error if tally.mismatches is None else None
            output.cosine, output.neighbours_kept = cosine, neighbours
        if not tally.is_spoiled:
            _add_means(output, tally)
        return output

    def _measure(self, tally: Tally) -> Measure:
        if Measure.METRIC in tally.means:
            return Measure.METRIC
        if not self.tolerance.is_lossy:
            return Measure.RELATIVE_ERROR
        wanted = [Measure.KL_DIVERGENCE, Measure.COSINE]
        if self.inputs is InputKind.DATA and tally.are_classes:  # on noise, classes are near ties
            wanted.append(Measure.TOP1_AGREEMENT)
        return next((each for each in wanted if each in tally.means), Measure.RELATIVE_ERROR)

    def _task(
        self, name: str, tally: Tally, measure: Measure, error: float, neighbours: float | None
    ) -> Ruling:
        levels = self.tolerance.levels(measure)
        if measure is Measure.METRIC:
            return tasks.by_mean(tally.means[measure], levels)
        if measure is Measure.KL_DIVERGENCE:
            ruling = tasks.next_tokens(tally, Levels(levels.passes, levels.fails * self.overstates))
        elif measure is Measure.COSINE:
            ruling = tasks.embeddings(tally, levels, neighbours)
        else:
            is_close = tally.mismatches is None and tally.errors().max() <= FLOAT16.passes
            ruling = tasks.classes(tally, levels, is_close)
            if tally.mismatches == 0 and self.has_float_outputs:  # those tell how near it was
                ruling = Ruling(Outcome.WITHIN)
        if ruling.outcome is Outcome.BROKEN and self._may_be_reordered(name, tally):
            return ruling._replace(outcome=Outcome.DRIFTED)
        if ruling.outcome is not Outcome.WITHIN or measure is Measure.KL_DIVERGENCE:
            return ruling
        if error > max(INTEGER.fails, self.tolerance.passes):  # neither measure sees a scale
            detail = f"{tasks.described(tally.means[measure])}, but a relative error of {error:.3g}"
            return Ruling(Outcome.DRIFTED, Symptom.ERROR, detail)
        return self._blank(name, tally) or _unrelated(tally) or ruling

    def _may_be_reordered(self, name: str, tally: Tally) -> bool:
        """A label is a choice too, but one for each row cannot change places."""
        is_label = tally.mismatches is not None and name not in self.decisions.resized
        is_flat = tally.first is not None and set(tally.first.shape[1:]) <= {1}
        return name in self.decisions.chosen and not (is_label and is_flat)

    def _shape(self, name: str, tally: Tally) -> Ruling | None:
        if not (other := tally.reshaped):
            return None
        detail = f"has the shape {other.candidate_shape} where the base has {other.shape}"
        if name in self.decisions.resized and len(other.shape) == len(other.candidate_shape):
            detail += ", a size that the model predicts"
            detail += f" (it differs on {tally.reshapings} of {plural(tally.feeds, 'feed')})"
            return Ruling(Outcome.DRIFTED, Symptom.SHAPE, detail)
        return Ruling(Outcome.BROKEN, Symptom.SHAPE, detail)

    def _distance(self, name: str, tally: Tally, error: float, noise: float) -> Ruling:
        passes, fails = self.tolerance.passes, self.tolerance.fails
        is_discrete = tally.mismatches is not None
        worst = 0.0 if is_discrete else tally.errors().max(initial=0)
        detail = (
            f"differs in {error:.1%} of its values"
            if is_discrete
            else f"has a relative error of {error:.3g}"
        )
        is_noise = error <= passes + _NOISE_MARGIN * noise
        is_zero = not is_discrete and error > passes and tally.max_error <= _ZERO
        if self.tolerance.is_verified:
            if is_noise or is_zero:
                excuse = (
                    "is zero up to rounding" if is_zero else "differs as the base does from itself"
                )
                return Ruling(Outcome.WITHIN, None, excuse if error > passes else None)
        elif error <= passes + (noise if noise <= passes else 0) and worst <= fails:
            doubt = self._blank(name, tally) or _reranked(tally, error) or _unrelated(tally)
            return doubt or Ruling(Outcome.WITHIN)
        if noise > passes and is_noise:
            detail += f", and the base differs from itself by {noise:.3g}"
            return Ruling(Outcome.INCONCLUSIVE, Symptom.NOISE, detail)
        if is_zero and tally.max_error <= _ROUNDING:
            return Ruling(Outcome.INCONCLUSIVE, Symptom.BLANK, "is zero up to rounding")
        if error > fails + _NOISE_MARGIN * noise and self._is_proof(name, tally, error):
            return Ruling(Outcome.BROKEN, Symptom.ERROR, detail)
        if tally.prefill.count and noise <= passes:  # a shared offset makes any error look small
            ruling = tasks.next_tokens(tally, self.tolerance.levels(Measure.KL_DIVERGENCE))
            if ruling.outcome is Outcome.BROKEN:
                return ruling
        if error <= passes:
            detail += f" on the median feed, but {worst:.3g} on the worst"
        return Ruling(Outcome.DRIFTED, Symptom.ERROR, detail)

    def _is_proof(self, name: str, tally: Tally, error: float) -> bool:
        if name in self.decisions.chosen and self.tolerance.is_lossy:
            return False
        if tally.mismatches is None:
            # One flipped choice spoils one feed. A fault shows on most of them.
            spoiled = int((tally.errors() > self.tolerance.fails).sum())
            return name not in self.decisions.chosen or spoiled > max(1, tally.feeds / 2)
        count, share = _MANY_MISMATCHES
        return (tally.mismatches >= count and error > share) or name not in self.decisions.inexact

    def _blank(self, name: str, tally: Tally) -> Ruling | None:
        if name not in self.decisions.inexact:
            return None
        if not tally.count:
            return Ruling(Outcome.INCONCLUSIVE, Symptom.BLANK, "is empty or not finite in the base")
        if tally.mismatches is None and not tally.norm:
            return Ruling(Outcome.INCONCLUSIVE, Symptom.BLANK, "is all zeros in the base")
        is_uniform = tally.mismatches is not None and len(tally.classes[0]) == 1
        if is_uniform and self.tolerance.is_lossy and not self.has_float_outputs:
            return Ruling(Outcome.INCONCLUSIVE, Symptom.BLANK, "has only one value in the base")
        return None

    def _channels(self, tally: Tally, measure: Measure) -> Ruling | None:
        level = 2 * max(INTEGER.passes, self.tolerance.passes)
        for axis in sorted(tally.channels, reverse=True):
            if not (found := tally.channels[axis]):
                continue
            if lost := channels.collapsed(found):
                detail = f"varies in the base and is now constant in {_where(lost, axis)}"
                return Ruling(Outcome.DRIFTED, Symptom.COLLAPSED, detail)
            is_mixed = measure is Measure.RELATIVE_ERROR and not tally.are_classes
            if is_mixed and (ruined := channels.ruined(found, level)):
                detail = (
                    f"has a relative error of {max(ruined.values()):.2g} in "
                    f"{_where(list(ruined), axis)}, which larger values hide"
                )
                return Ruling(Outcome.DRIFTED, Symptom.COLLAPSED, detail)
        return None


def _add_means(output: OutputDiff, tally: Tally) -> None:
    if divergence := tally.means.get(Measure.KL_DIVERGENCE):
        output.kl_divergence = divergence.value
    agreement = tally.means.get(Measure.TOP1_AGREEMENT)
    if agreement and (tally.mismatches is None or output.measure is Measure.TOP1_AGREEMENT):
        output.top1_agreement = agreement.value
    if cosine := tally.means.get(Measure.COSINE):
        output.cosine = cosine.value
    if mean := tally.means.get(output.measure):
        output.count, output.worst_samples = mean.count, mean.worst
        if output.measure is not Measure.RELATIVE_ERROR:
            output.value, output.interval = mean.value, mean.interval


def _not_finite(tally: Tally, own: Tally | None) -> Ruling | None:
    if not tally.is_spoiled:
        return None
    kinds = [(tally.nans, "NaN"), (tally.infinities, "infinite value")]
    found = " and ".join(plural(count, f"new {noun}") for count, noun in kinds if count)
    if own and own.is_spoiled:
        detail = f"has {found}, and so has the base without graph optimizations"
        return Ruling(Outcome.INCONCLUSIVE, Symptom.NOISE, detail)
    return Ruling(Outcome.BROKEN, Symptom.NOT_FINITE, f"has {found}")


def _reranked(tally: Tally, error: float) -> Ruling | None:
    """Logits that share a large offset have a small relative error, whatever their order."""
    mean = tally.means.get(Measure.TOP1_AGREEMENT)
    if mean and mean.count >= FEW_VALUES and mean.value < _LEAST_AGREEMENT and error > _ROUNDING:
        detail = f"has another top class in {1 - mean.value:.0%} of its rows"
        return Ruling(Outcome.DRIFTED, Symptom.TOP1, detail)
    return None


def _unrelated(tally: Tally) -> Ruling | None:
    if tally.rare >= FEW_VALUES and (share := tally.rare_kept / tally.rare) < _LEAST_KEPT:
        detail = f"differs in {1 - share:.0%} of the places where the base has a less common value"
        return Ruling(Outcome.DRIFTED, Symptom.UNRELATED, detail)
    kept = response.variation_kept(tally.excerpts)
    if kept is not None and kept < _LEAST_KEPT:
        detail = (
            "has a small error, but it varies little between inputs, and the candidate keeps only "
            f"{kept:.0%} of that variation"
        )
        return Ruling(Outcome.INCONCLUSIVE, Symptom.UNRELATED, detail)
    return None


def _where(lost: list[int], axis: int) -> str:
    return f"channel{'s' * (len(lost) > 1)} {listing(map(str, lost))} of axis {axis}"
