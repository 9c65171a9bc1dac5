"""From an output's samples on every feed to its outcome."""

from math import hypot, sqrt
from typing import NamedTuple

from onnxdiff.runtime.accuracy import channels, response
from onnxdiff.runtime.accuracy.decisions import Decisions
from onnxdiff.runtime.accuracy.samples import Sample
from onnxdiff.runtime.accuracy.tolerance import Tolerance
from onnxdiff.runtime.records import Outcome, OutputDiff, Symptom
from onnxdiff.words import listing, plural

_SPOILED = 1e30
_FEW_VALUES = 16
_LEAST_AGREEMENT = 0.5
_LEAST_KEPT = 0.3  # sound dynamic int8 keeps 0.7 of a ResNet's variation on noise
_ROUNDING = 1e-6  # an error this small reorders only ties
_NOISE_MARGIN = 3
_MANY_MISMATCHES = (3, 0.1)  # a count and a share: fewer could be ties, broken the other way


class Ruling(NamedTuple):
    outcome: Outcome
    symptom: Symptom | None = None
    detail: str | None = None


def errors(samples: list[Sample]) -> list[float]:
    """The relative error on each feed, or the share of mismatches. Another shape counts as 1."""
    norm, count = hypot(*(s.norm for s in samples)), sum(s.count for s in samples)
    usual = norm / sqrt(count) if norm else 1.0

    def error(sample: Sample) -> float:
        if sample.shape != sample.candidate_shape:
            return 1.0
        if sample.mismatches is not None or not sample.count:
            return (sample.mismatches or 0) / max(sample.count, 1)
        # A few values can all be near zero by chance, so they are held against the usual size.
        is_unsteady = sample.count < _FEW_VALUES or not sample.norm
        return sample.distance / max(sample.norm, usual * sqrt(sample.count) if is_unsteady else 0)

    return [error(sample) for sample in samples]


def badness(*outputs: list[Sample]) -> list[float]:
    """For each feed, that of its worst output. A new NaN or infinity is worse than any error."""
    each = (
        [
            _SPOILED if s.new_nans or s.new_infinities else e
            for s, e in zip(o, errors(o), strict=True)
        ]
        for o in outputs
    )
    return [max(feed) for feed in zip(*each, strict=True)]


class Judge(NamedTuple):
    tolerance: Tolerance
    decisions: Decisions
    has_float_outputs: bool = True  # else, labels may be all the evidence

    def output(self, name: str, samples: list[Sample], own: list[Sample] | None) -> OutputDiff:
        """`own` compares the base with itself, if that was worth measuring."""
        error, judged = self._level(samples)
        noise = self._level(own)[0] if own else None
        faults = list(filter(None, (self._shape(name, samples), _not_finite(samples, own or []))))
        faults.sort(key=lambda fault: fault.outcome is not Outcome.BROKEN)
        ruling = faults[0] if faults else self._distance(name, samples, error, noise or 0.0)
        if ruling.outcome is not Outcome.BROKEN and ruling.symptom is not Symptom.SHAPE:
            ruling = _collapse(samples) or ruling
        alike = [sample for sample in samples if sample.shape == sample.candidate_shape]
        agreed, rows = _top1(samples)
        is_compared = judged.count > 0
        has_distance = is_compared and judged.mismatches is None
        return OutputDiff(
            name=name,
            outcome=ruling.outcome,
            symptom=ruling.symptom,
            detail=ruling.detail,
            shape=judged.shape,
            relative_error=error if is_compared else None,
            worst_error=max(errors(alike)) if is_compared else None,
            max_error=max(sample.max_error for sample in alike) if has_distance else None,
            cosine=judged.cosine,
            top1_agreement=agreed / rows if rows else None,
            noise=noise,
        )

    def _level(self, samples: list[Sample]) -> tuple[float, Sample]:
        """The error that counts, and the feed that stands for it."""
        telling = [s for s in samples if s.count or s.shape != s.candidate_shape] or samples
        ranked = sorted(zip(errors(telling), telling, strict=True), key=lambda pair: pair[0])
        error, sample = ranked[len(ranked) // 2 if self.tolerance.by_median else -1]
        if sample.mismatches is not None:  # a feed may have only one label, so all are pooled
            error = sum(s.mismatches or 0 for s in telling) / max(1, sum(s.count for s in telling))
        return error, sample

    def _shape(self, name: str, samples: list[Sample]) -> Ruling | None:
        others = [sample for sample in samples if sample.shape != sample.candidate_shape]
        if not others:
            return None
        detail = f"has the shape {others[0].candidate_shape} where the base has {others[0].shape}"
        same_rank = all(len(sample.shape) == len(sample.candidate_shape) for sample in others)
        if name in self.decisions.resized and same_rank:
            detail += ", a size that the model predicts"
            detail += f" (it differs on {len(others)} of {plural(len(samples), 'feed')})"
            return Ruling(Outcome.DRIFTED, Symptom.SHAPE, detail)
        return Ruling(Outcome.BROKEN, Symptom.SHAPE, detail)

    def _distance(self, name: str, samples: list[Sample], error: float, noise: float) -> Ruling:
        passes, fails = self.tolerance.passes, self.tolerance.fails
        is_discrete = any(sample.mismatches is not None for sample in samples)
        worst = 0.0 if is_discrete else max(errors(samples))
        detail = (
            f"differs in {error:.1%} of its values"
            if is_discrete
            else f"has a relative error of {error:.3g}"
        )
        if error <= passes + (noise if noise <= passes else 0) and worst <= fails:
            doubt = self._blank(name, samples) or _reranked(samples, error) or _unrelated(samples)
            return doubt or Ruling(Outcome.WITHIN)
        if noise > passes and error <= passes + _NOISE_MARGIN * noise:
            detail += f", and the base differs from itself by {noise:.3g}"
            return Ruling(Outcome.INCONCLUSIVE, Symptom.NOISE, detail)
        if error > fails + _NOISE_MARGIN * noise and self._is_proof(name, samples, error):
            return Ruling(Outcome.BROKEN, Symptom.ERROR, detail)
        if error <= passes:
            detail += f" on the median feed, but {worst:.3g} on the worst"
        return Ruling(Outcome.DRIFTED, Symptom.ERROR, detail)

    def _is_proof(self, name: str, samples: list[Sample], error: float) -> bool:
        if name in self.decisions.chosen and self.tolerance.by_median:
            return False
        if all(sample.mismatches is None for sample in samples):
            # One flipped choice spoils one feed. A fault shows on most of them.
            spoiled = sum(each > self.tolerance.fails for each in errors(samples))
            return name not in self.decisions.chosen or spoiled > max(1, len(samples) / 2)
        count, share = _MANY_MISMATCHES
        is_many = sum(sample.mismatches or 0 for sample in samples) >= count and error > share
        return is_many or name not in self.decisions.inexact

    def _blank(self, name: str, samples: list[Sample]) -> Ruling | None:
        if name not in self.decisions.inexact:
            return None
        if not any(sample.count for sample in samples):
            return Ruling(Outcome.INCONCLUSIVE, Symptom.BLANK, "is empty or not finite in the base")
        if all(sample.mismatches is None and not sample.norm for sample in samples):
            return Ruling(Outcome.INCONCLUSIVE, Symptom.BLANK, "is all zeros in the base")
        found = [sample.labels for sample in samples if sample.labels]
        is_uniform = len({x.commonest for x in found}) == 1 and not any(x.others for x in found)
        if is_uniform and self.tolerance.by_median and not self.has_float_outputs:
            return Ruling(Outcome.INCONCLUSIVE, Symptom.BLANK, "has only one value in the base")
        return None


def _not_finite(samples: list[Sample], own: list[Sample]) -> Ruling | None:
    nans, infinities = sum(s.new_nans for s in samples), sum(s.new_infinities for s in samples)
    if not (nans or infinities):
        return None
    kinds = [(nans, "NaN"), (infinities, "infinite value")]
    found = " and ".join(plural(count, f"new {noun}") for count, noun in kinds if count)
    if any(sample.new_nans or sample.new_infinities for sample in own):
        detail = f"has {found}, and so has the base without graph optimizations"
        return Ruling(Outcome.INCONCLUSIVE, Symptom.NOISE, detail)
    return Ruling(Outcome.BROKEN, Symptom.NOT_FINITE, f"has {found}")


def _top1(samples: list[Sample]) -> tuple[int, int]:
    counts = [sample.top1 for sample in samples if sample.top1]
    return sum(agreed for agreed, _ in counts), sum(rows for _, rows in counts)


def _reranked(samples: list[Sample], error: float) -> Ruling | None:
    """Logits that share a large offset have a small relative error, whatever their order."""
    agreed, rows = _top1(samples)
    if rows >= _FEW_VALUES and agreed < _LEAST_AGREEMENT * rows and error > _ROUNDING:
        detail = f"has another top class in {1 - agreed / rows:.0%} of its rows"
        return Ruling(Outcome.DRIFTED, Symptom.TOP1, detail)
    return None


def _unrelated(samples: list[Sample]) -> Ruling | None:
    kept = response.labels_kept([sample.labels for sample in samples if sample.labels])
    if kept is not None and kept < _LEAST_KEPT:
        detail = f"differs in {1 - kept:.0%} of the places where the base has a less common value"
        return Ruling(Outcome.DRIFTED, Symptom.UNRELATED, detail)
    kept = response.variation_kept(sample.excerpt for sample in samples if sample.excerpt)
    if kept is not None and kept < _LEAST_KEPT:
        detail = (
            "has a small error, but it varies little between inputs, and the candidate keeps only "
            f"{kept:.0%} of that variation"
        )
        return Ruling(Outcome.INCONCLUSIVE, Symptom.UNRELATED, detail)
    return None


def _collapse(samples: list[Sample]) -> Ruling | None:
    for axis in sorted({axis for sample in samples for axis in sample.channels}, reverse=True):
        if lost := channels.collapsed([s.channels[axis] for s in samples if axis in s.channels]):
            where = f"channel{'s' * (len(lost) > 1)} {listing(map(str, lost))} of axis {axis}"
            return Ruling(
                Outcome.DRIFTED,
                Symptom.COLLAPSED,
                f"varies in the base and is now constant in {where}",
            )
    return None
