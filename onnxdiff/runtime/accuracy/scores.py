"""How well two outputs agree in what users take from them: a token, a class or a direction."""

import re
from collections import Counter
from typing import Any

import msgspec
import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.ports import Port
from onnxdiff.runtime.records import Measure

_LOGITS = re.compile(r"logit|softmax", re.I)
_MAYBE_SCORES = re.compile(r"prob|score|class|pred", re.I)
_EMBEDDINGS = re.compile(r"emb|hidden|feat|pool", re.I)
_NO_SCORES = re.compile(r"latent|state|wav|audio|pcm|box", re.I)
_NARROWEST_EMBEDDING = 16
_CHUNK = 1 << 19  # values at a time, which stay in the processor's cache


class Scores(msgspec.Struct):
    """Each measure has a value for each row of the batch and each frame, and NaN for padding."""

    measures: dict[Measure, Array] = {}
    are_classes: bool = False  # surely, and not only by a name such as `scores`
    classes: tuple[Counter[Any], Counter[Any]] | None = None  # how often each model chose each
    vectors: Array | None = None  # one embedding for each row, from both models
    surprisal: Array | None = None  # each model's sum over the real next tokens, and their count


def of_tokens(old: Array, new: Array, real: Array, targets: Array | None) -> Scores:
    """For logits over a vocabulary. `real` is false at padded positions."""
    width = old.shape[-1]
    a, b = old.reshape(-1, width), new.reshape(-1, width)
    wanted = np.full(len(a), -1)
    if targets is not None:  # a model may score only its last positions
        wanted = targets[:, -(len(a) // len(targets)) :].ravel()
    divergences, surprisal, step = np.empty(len(a)), np.zeros(3), max(1, _CHUNK // width)
    with np.errstate(all="ignore"):
        for rows in (slice(start, start + step) for start in range(0, len(a), step)):
            (odds, p), (_, q) = _softmax(a[rows]), _softmax(b[rows])
            divergences[rows] = np.einsum("ij,ij->i", odds, p - q)
            known = np.flatnonzero(wanted[rows] >= 0)
            at = known, wanted[rows][known]
            surprisal += -p[at].sum(), -q[at].sum(), len(known)
    measures = {
        Measure.KL_DIVERGENCE: _framed(np.maximum(divergences, 0).reshape(real.shape), real),
        Measure.TOP1_AGREEMENT: _framed(_agrees(old, new), real),
    }
    return Scores(measures, surprisal=surprisal)


def of_labels(old: Array, new: Array, real: Array) -> Scores:
    return Scores(
        {Measure.TOP1_AGREEMENT: _framed(old == new, real)},
        are_classes=True,
        classes=(_counted(old[real]), _counted(new[real])),
    )


def of_floats(port: Port, old: Array, new: Array, tokens: Array) -> Scores:
    """By the output's name, and by whether its values are probabilities."""
    if old.ndim < 2:
        return Scores()
    if _EMBEDDINGS.search(port.name) and not _LOGITS.search(port.name):
        is_vectors = old.ndim <= 3 and old.shape[-1] >= _NARROWEST_EMBEDDING
        return _of_embeddings(old, new, np.asarray(tokens.any(-1))) if is_vectors else Scores()
    axis = 1 if old.ndim > 3 and old.shape[1] <= old.shape[-1] else -1  # of a segmentation
    if old.shape[axis] < 2 or _NO_SCORES.search(port.name):
        return Scores()
    are_classes = bool(_LOGITS.search(port.name)) or _is_distribution(old, axis)
    if not (are_classes or _MAYBE_SCORES.search(port.name)):
        return Scores()
    if not tokens.all():
        old, new = (np.where(tokens, each, -np.inf) for each in (old, new))
    old, new = np.moveaxis(old, axis, -1), np.moveaxis(new, axis, -1)
    real = np.asarray(tokens.any(axis))
    return Scores(
        {Measure.TOP1_AGREEMENT: _framed(_agrees(old, new), real)},
        are_classes,
        (_counted(old.argmax(-1)[real]), _counted(new.argmax(-1)[real])),
    )


def _of_embeddings(old: Array, new: Array, real: Array) -> Scores:
    both = np.array([old, new], np.float64).reshape(2, len(old), -1, old.shape[-1])
    real, norms = real.reshape(len(old), -1), np.linalg.norm(both, axis=-1)
    with np.errstate(all="ignore"):
        cosines = np.nan_to_num((both[0] * both[1]).sum(-1) / norms[0] / norms[1])
        pooled = np.nan_to_num(both * real[..., None]).sum(2).astype(np.float32)
    measures = {Measure.COSINE: _framed(np.minimum(cosines, 1), real & (norms[0] > 0))}
    return Scores(measures, vectors=pooled)


def _softmax(logits: Array) -> tuple[Array, Array]:
    """The probabilities and their logarithms. A masked token gets a tiny one, and not zero."""
    shifted = np.subtract(logits, logits.max(-1, keepdims=True), dtype=np.float32)
    np.maximum(shifted, -80, out=shifted)
    odds = np.exp(shifted)
    total = odds.sum(-1, keepdims=True)
    odds /= total
    shifted -= np.log(total)
    return odds, shifted


def _agrees(old: Array, new: Array) -> Array:
    """Where the base has a tie, either class is its top one."""
    chosen = np.take_along_axis(old, new.argmax(-1)[..., None], -1)[..., 0]
    return np.asarray((chosen == old.max(-1)) | np.isnan(chosen))


def _is_distribution(array: Array, axis: int) -> bool:
    with np.errstate(all="ignore"):
        odds = np.exp(array) if array.max() <= 0 else array
        return bool(odds.min() >= 0 and np.allclose(odds.sum(axis, np.float64), 1, atol=2e-2))


def _framed(values: Array, real: Array) -> Array:
    framed = np.where(real, values, np.nan)
    return framed.reshape(len(framed) if framed.ndim else 1, -1)


def _counted(labels: Array) -> Counter[Any]:
    values, counts = np.unique(labels, return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))
