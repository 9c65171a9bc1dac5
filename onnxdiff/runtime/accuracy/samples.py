"""One output on one feed: the figures that remain once its values are dropped."""

import re
from math import sqrt
from typing import Any

import msgspec
import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.ports import Port
from onnxdiff.runtime.accuracy.channels import Channels, channels
from onnxdiff.runtime.accuracy.padding import Padding
from onnxdiff.runtime.accuracy.response import Excerpt, Labels, excerpt, labels

_SCORES = re.compile(r"logit|prob|score|class|pred|softmax", re.I)
_VECTORS = re.compile(r"emb|hidden|feat|pool|latent|state|wav|audio|pcm|box", re.I)
_HUGE_MASK = -1e9  # in an output, a smaller value could be a real one
MASK_LEVEL = -5e3


class Sample(msgspec.Struct):
    shape: list[int]
    candidate_shape: list[int]
    count: int = 0  # of the values compared
    norm: float = 0.0  # the base's
    distance: float = 0.0
    max_error: float = 0.0
    cosine: float | None = None
    mismatches: int | None = None  # for labels, indices, flags and text, which have no distance
    new_nans: int = 0
    new_infinities: int = 0
    top1: tuple[int, int] | None = None  # the rows that agree, and all rows
    channels: dict[int, Channels] = {}
    excerpt: Excerpt | None = None
    labels: Labels | None = None


def compare(base: Any, candidate: Any, port: Port, padding: Padding) -> Sample:
    (old, shape), (new, candidate_shape) = _as_array(base), _as_array(candidate)
    sample = Sample(shape, candidate_shape)
    if shape != candidate_shape:
        if _is_quantity(old) and _is_quantity(new) and old.size and np.isfinite(old).all():
            sample.new_nans = int(np.isnan(new).sum())
        return sample
    is_tensor = isinstance(base, np.ndarray)
    tokens = padding.tokens(old.shape, port.shape) if is_tensor else None
    if not (_is_quantity(old) and new.dtype.kind in "biuf"):
        differs = np.asarray(old != new)
        if tokens is not None:
            old, differs = old[tokens], differs[tokens]
        sample.count, sample.mismatches = differs.size, int(differs.sum())
        sample.labels = labels(old, differs) if old.size else None
        return sample
    _measure(sample, old, new, tokens, _HUGE_MASK)
    if old.size and not (sample.new_nans or sample.new_infinities):
        sample.channels = channels(old, new, port.shape if is_tensor else None, tokens)
        sample.excerpt = excerpt(old, new, MASK_LEVEL) if tokens is None else None
        if _holds_scores(port, old):
            agrees = old.argmax(-1) == new.argmax(-1)
            rows = agrees if tokens is None else agrees[tokens.any(-1)]
            sample.top1 = int(rows.sum()), rows.size
    return sample


def relative_error(old: Array, new: Array, padding: Padding) -> float | None:
    """For an inner tensor. A new NaN or infinity counts as at least 1."""
    if old.shape != new.shape:
        return None
    if (tokens := padding.tokens(old.shape)) is not None:
        old, new = old[tokens], new[tokens]
    if old.dtype == new.dtype == np.float32 and old.min(initial=0) > MASK_LEVEL:
        with np.errstate(all="ignore"):  # the usual case, at a fifth of the cost
            distance, norm = float(np.linalg.norm(new - old)), float(np.linalg.norm(old))
        if distance < np.inf and 1e-9 < norm < np.inf:
            return distance / norm
    sample = Sample([], [])
    _measure(sample, old, new, None, MASK_LEVEL)
    error = sample.distance / sample.norm if sample.norm else None
    return max(error or 0, 1.0) if sample.new_nans or sample.new_infinities else error


def _measure(
    sample: Sample, old: Array, new: Array, tokens: Array | None, mask_level: float
) -> None:
    """Fills in the distances. Masked scores are left out: their size would drown the rest."""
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


def _holds_scores(port: Port, array: Array) -> bool:
    if array.ndim < 2 or array.shape[-1] < 2 or _VECTORS.search(port.name):
        return False
    if _SCORES.search(port.name):
        return True
    with np.errstate(all="ignore"):
        return bool(array.min() >= 0 and np.allclose(array.sum(-1, np.float64), 1, atol=1e-2))
