"""One output on one feed: the figures that remain once its values are dropped."""

from math import sqrt
from typing import Any, NamedTuple

import msgspec
import numpy as np

from onnxdiff.evaluate.feeds import MASK_LEVEL
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.ports import Port
from onnxdiff.runtime.accuracy import scores
from onnxdiff.runtime.accuracy.channels import Channels, channels
from onnxdiff.runtime.accuracy.padding import Padding
from onnxdiff.runtime.accuracy.response import Excerpt, excerpt
from onnxdiff.runtime.accuracy.scores import Scores

_HUGE_MASK = -1e9  # in an output, a smaller value could be a real one
_CHUNK = 1 << 16  # float32 sums of this many squares stay accurate


class Output(NamedTuple):
    port: Port
    scores_tokens: bool = False  # logits over the model's vocabulary
    is_unordered: bool = False
    is_fed_back: bool = False  # later steps judge it, so only its distance is wanted


class Sample(msgspec.Struct):
    shape: list[int]
    candidate_shape: list[int]
    count: int = 0  # of the values compared
    norm: float = 0.0  # the base's
    distance: float = 0.0
    max_error: float = 0.0
    cosine: float | None = None
    mismatches: int | None = None  # for labels, indices, flags and text, which have no distance
    rare: int = 0  # labels of the base other than its commonest
    rare_kept: int = 0
    new_nans: int = 0
    new_infinities: int = 0
    channels: dict[int, Channels] = {}
    excerpt: Excerpt | None = None
    scores: Scores = msgspec.field(default_factory=Scores)

    @property
    def is_reshaped(self) -> bool:
        return self.shape != self.candidate_shape

    @property
    def error(self) -> float:
        """On this feed alone."""
        if self.mismatches:
            return self.mismatches / self.count
        return self.distance / self.norm if self.norm else float(self.is_reshaped or self.distance)


def compare(
    base: Any, candidate: Any, output: Output, padding: Padding, targets: Array | None = None
) -> Sample:
    (old, shape), (new, candidate_shape) = _as_array(base), _as_array(candidate)
    sample, port = Sample(shape, candidate_shape), output.port
    if sample.is_reshaped:
        if _is_quantity(old) and _is_quantity(new) and old.size and np.isfinite(old).all():
            sample.new_nans = int(np.isnan(new).sum())
        return sample
    if output.is_unordered:
        old, new = np.sort(old, axis=None), np.sort(new, axis=None)
    is_tensor = isinstance(base, np.ndarray)
    tokens = padding.tokens(old.shape, port.shape) if is_tensor else None
    real = np.broadcast_to(True, old.shape) if tokens is None else tokens
    if not (_is_quantity(old) and new.dtype.kind in "biuf"):
        _count(sample, old, new, real)
        return sample
    if tokens is not None and padding.is_leading:  # such a token has nothing to attend to
        old, new = np.where(tokens, old, 0), np.where(tokens, new, 0)
    _measure(sample, old, new, tokens, _HUGE_MASK)
    if _has_a_fill(old):  # or real values far below the rest, so the worse reading counts
        _measure(unmasked := Sample(shape, candidate_shape), old, new, tokens, MASK_LEVEL)
        sample = max(sample, unmasked, key=lambda reading: reading.error)
    if not sample.count or sample.new_nans or sample.new_infinities:
        return sample
    if output.scores_tokens and old.ndim > 1:
        sample.scores = scores.of_tokens(old, new, real[..., 0], targets)
        return sample
    if output.is_fed_back:
        return sample
    sample.channels = channels(old, new, port.shape if is_tensor else None, tokens)
    sample.excerpt = excerpt(old, new, MASK_LEVEL) if tokens is None else None
    sample.scores = scores.of_floats(port, old, new, real)
    return sample


def _has_a_fill(values: Array) -> bool:
    """Whether some are as low as a mask of -10,000 makes them, and no others are near that."""
    if values.dtype.kind != "f" or not values.min(initial=0) <= MASK_LEVEL:
        return False
    return bool(np.abs(values[values > MASK_LEVEL]).max(initial=0) < -MASK_LEVEL / 5)


def _count(sample: Sample, old: Array, new: Array, real: Array) -> None:
    differs = np.asarray(old != new)[real]
    sample.count, sample.mismatches = differs.size, int(differs.sum())
    if differs.size:
        sample.scores = scores.of_labels(old, new, real)
        values, counts = np.unique(old[real], return_counts=True)
        is_rare = old[real] != values[counts.argmax()]
        sample.rare, sample.rare_kept = int(is_rare.sum()), int((is_rare & ~differs).sum())


def relative_error(old: Array, new: Array, padding: Padding) -> float | None:
    """For an inner tensor. A new NaN or infinity counts as at least 1."""
    if old.shape != new.shape:
        return None
    if (tokens := padding.tokens(old.shape)) is not None:
        old, new = old[tokens], new[tokens]
    sample = Sample([], [])
    _measure(sample, old, new, None, MASK_LEVEL)
    error = sample.distance / sample.norm if sample.norm else None
    return max(error or 0, 1.0) if sample.new_nans or sample.new_infinities else error


def _measure(
    sample: Sample, old: Array, new: Array, tokens: Array | None, mask_level: float
) -> None:
    """Fills in the distances. Masked scores are left out: their size would drown the rest."""
    if tokens is None:
        if _measure_ordinary(sample, old, new):
            return
    elif not np.isnan(new).any() and _measure_ordinary(sample, old[tokens], new[tokens]):
        return
    with np.errstate(all="ignore"):
        old, new = old.astype(np.float64), new.astype(np.float64)
        is_masked = (old <= mask_level) & (new <= MASK_LEVEL)
        usable = np.isfinite(old) & ~is_masked
        # A NaN counts even at a padded token, since pooling multiplies it by zero and keeps it.
        sample.new_nans = int((np.isnan(new) & ~np.isnan(old)).sum())
        sample.new_infinities = int((usable & np.isinf(new)).sum())
        # An infinity that became an ordinary number counts as an error of that number's size.
        lost = np.isinf(old) & ~is_masked & np.isfinite(new) & (np.abs(new) < -MASK_LEVEL)
        usable = (usable | lost) & np.isfinite(new)
        if tokens is not None:
            usable &= tokens
        old, new = np.where(lost, new + 1 + np.abs(new), old)[usable], new[usable]
        sample.count = old.size
        unit = float(max(np.abs(old).max(initial=0), np.abs(new).max(initial=0))) or 1.0
        old, new = old / unit, new / unit  # so that no square overflows
        apart, norms = new - old, (sqrt(old @ old), sqrt(new @ new))
        sample.norm, sample.distance = unit * norms[0], unit * sqrt(apart @ apart)
        sample.max_error = unit * float(np.abs(apart).max(initial=0))
        if all(norms):
            sample.cosine = min(1.0, float(old @ new) / norms[0] / norms[1])


def _measure_ordinary(sample: Sample, old: Array, new: Array) -> bool:
    """At a fifth of the cost, if the values are finite, not masked, and of moderate size."""
    if not (old.dtype == new.dtype == np.float32 and old.min(initial=0) > MASK_LEVEL):
        return False
    sums, largest, old, new = np.zeros(3), 0.0, old.ravel(), new.ravel()
    with np.errstate(all="ignore"):
        for start in range(0, old.size, _CHUNK):
            a, b = old[start : start + _CHUNK], new[start : start + _CHUNK]
            apart = b - a
            sums += a @ a, b @ b, apart @ apart
            largest = max(largest, float(np.abs(apart).max()))
    if not (np.isfinite(sums).all() and sums[:2].min() > 1e-12):
        return False
    sample.count, sample.max_error = old.size, largest
    sample.norm, sample.distance = sqrt(sums[0]), sqrt(sums[2])
    sample.cosine = min(1.0, float(sums[0] + sums[1] - sums[2]) / 2 / sqrt(sums[0] * sums[1]))
    return True


def _as_array(value: Any) -> tuple[Array, list[int]]:
    """A sequence's shape is its length, then the shapes of its elements."""
    if isinstance(value, np.ndarray):
        return value, list(value.shape)
    if isinstance(value, dict):
        return _as_array(np.array([value[key] for key in sorted(value)]))
    parts = [_as_array(element) for element in value or []]
    if not parts:
        return np.empty(0), [0]
    if all(shape == parts[0][1] for _, shape in parts):
        return _as_array(np.stack([array for array, _ in parts]))
    flat = np.concatenate([array.ravel() for array, _ in parts])
    return flat, [len(parts), *(size for _, shape in parts for size in shape)]


def _is_quantity(array: Array) -> bool:
    """Narrow integers are quantized values or pixels. Wide ones are labels or indices."""
    return array.dtype.kind == "f" or (array.dtype.kind in "iu" and array.itemsize <= 2)
