"""Rulings by what an output is used for. Relative error ranks such outputs wrongly."""

from typing import NamedTuple

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.accuracy.means import Mean
from onnxdiff.runtime.accuracy.tally import FEW_VALUES, Tally
from onnxdiff.runtime.records import Levels, Measure, Outcome, Symptom
from onnxdiff.words import plural

_TELLING_MARGIN = 0.08  # a pass needs an interval that ends no further below the level than this
_CHANCE = 0.1  # Cohen's kappa: up to this, agreement is what guessing the common classes gives
_FAIR = 0.7  # and below this, the common classes hide the loss of the rare ones
_NEAR = 3  # a nearest neighbour may swap places with one that was nearly as near
_LEAST_NEIGHBOURS = 0.7


class Ruling(NamedTuple):
    outcome: Outcome
    symptom: Symptom | None = None
    detail: str | None = None


def by_mean(mean: Mean, levels: Levels) -> Ruling:
    """A failure must hold at the kinder end of the interval."""
    loss = mean.measure.loss
    if loss(mean.value) <= loss(levels.passes):
        return Ruling(Outcome.WITHIN)
    outcome = Outcome.BROKEN if mean.least_loss > loss(levels.fails) else Outcome.DRIFTED
    return Ruling(outcome, Symptom.ERROR, described(mean))


def next_tokens(tally: Tally, levels: Levels) -> Ruling:
    """The cached steps are few, so they are also judged alone: a broken cache is not diluted."""
    mean = tally.means[Measure.KL_DIVERGENCE]
    ruling = by_mean(mean, levels)
    if tally.cached.count >= FEW_VALUES and tally.prefill.count:
        alone = by_mean(tally.cached, levels)
        is_apart = tally.cached.least_loss > max(levels.passes, 2 * tally.prefill.value)
        if is_apart and alone.outcome.rank >= ruling.outcome.rank:
            ending = f"in cached steps, and of {tally.prefill.value:.2g} in a prefill"
            return alone._replace(detail=f"{alone.detail} {ending}")
    if mean.count < FEW_VALUES and ruling.outcome is not Outcome.DRIFTED:
        return _too_few(mean)
    return ruling


def classes(tally: Tally, levels: Levels, is_close: bool) -> Ruling:
    """`is_close` says that the scores hardly moved, which needs no large sample to believe."""
    mean = tally.means[Measure.TOP1_AGREEMENT]
    (low, high), kappa = mean.interval, _kappa(tally)
    if kappa is not None and kappa <= _CHANCE:
        return Ruling(Outcome.BROKEN, Symptom.TOP1, f"{described(mean)}, no better than chance")
    if mean.value >= levels.passes:
        if kappa is not None and kappa < min(_FAIR, 2 * levels.passes - 1):
            detail = f"{described(mean)}, but mostly by its commonest class (kappa {kappa:.2f})"
            return Ruling(Outcome.DRIFTED, Symptom.TOP1, detail)
        is_told = is_close or low >= levels.passes - _TELLING_MARGIN
        return Ruling(Outcome.WITHIN) if is_told else _too_few(mean)
    if high >= levels.passes and high - low > 2 * _TELLING_MARGIN:
        return _too_few(mean)
    is_ruined = mean.value < levels.fails and (mean.count >= FEW_VALUES or high < levels.fails)
    return Ruling(Outcome.BROKEN if is_ruined else Outcome.DRIFTED, Symptom.TOP1, described(mean))


def embeddings(tally: Tally, levels: Levels, neighbours: float | None) -> Ruling:
    ruling = by_mean(mean := tally.means[Measure.COSINE], levels)
    if (
        ruling.outcome is not Outcome.WITHIN
        or neighbours is None
        or neighbours >= _LEAST_NEIGHBOURS
    ):
        return ruling
    lost = f"but {1 - neighbours:.0%} of the samples lose their nearest neighbour"
    return Ruling(Outcome.DRIFTED, Symptom.UNRELATED, f"{described(mean)}, {lost}")


def neighbours_kept(vectors: list[Array]) -> float | None:
    """The share of samples whose nearest one in the base is still among their nearest few."""
    if len(vectors) < FEW_VALUES or len({vector.shape for vector in vectors}) > 1:
        return None
    both = np.stack(vectors, axis=1).astype(np.float64)
    both /= np.maximum(np.linalg.norm(both, axis=-1, keepdims=True), 1e-30)
    old, new = both @ both.swapaxes(1, 2) - 3 * np.eye(len(vectors))
    nearest = np.take_along_axis(new, old.argmax(1)[:, None], 1)
    return float(((new > nearest + 1e-9).sum(1) < _NEAR).mean())


def described(mean: Mean) -> str:
    low, high = mean.interval
    form, lead, unit = {
        Measure.KL_DIVERGENCE: (".3g", "has a KL divergence of", "token"),
        Measure.TOP1_AGREEMENT: (".1%", "keeps its top class in", "prediction"),
        Measure.COSINE: (".4g", "has a mean cosine of", "vector"),
        Measure.METRIC: (".1%", "has an agreement by the metric of", "sample"),
    }[mean.measure]
    spread = f"{low:{form}} to {high:{form}}, " if mean.count > 1 else ""
    return f"{lead} {mean.value:{form}} ({spread}over {plural(mean.count, unit)})"


def _too_few(mean: Mean) -> Ruling:
    detail = f"{described(mean)}, which are too few to tell"
    return Ruling(Outcome.INCONCLUSIVE, Symptom.FEW_SAMPLES, detail)


def _kappa(tally: Tally) -> float | None:
    """None if the base nearly always says the same."""
    old, new = tally.classes
    if (total := old.total()) - max(old.values(), default=0) < FEW_VALUES:
        return None
    chance = sum(count * new[label] for label, count in old.items()) / total**2
    return (tally.means[Measure.TOP1_AGREEMENT].value - chance) / (1 - chance)
