"""The arithmetic operators of ai.onnx.ml, which surround a tabular model."""

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Table,
    at_least,
    within,
)
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import decline_unless, reject_unless

NORMS: Table = {
    "L1": lambda x: np.abs(x).sum(-1, keepdims=True),
    "L2": lambda x: np.linalg.norm(x, axis=-1, keepdims=True),
    "MAX": lambda x: x.max(-1, keepdims=True),
}


def _rows(x: Array) -> Array:
    decline_unless(x.ndim in (1, 2) and x.size, "other than rows of features")
    return x.astype(np.float32)


def _scaler(x: Array, *, offset: tuple[float, ...], scale: tuple[float, ...]) -> Array:
    fits = len(offset) == len(scale) and len(scale) in (1, _rows(x).shape[-1])
    reject_unless(fits, "offset and scale need one value, or one for each feature")
    return np.asarray((x - np.array(offset, np.float32)) * np.array(scale, np.float32), np.float32)


def _normalizer(x: Array, *, norm: bytes) -> Array:
    size = NORMS[norm.decode()](rows := _rows(x))
    return np.asarray(rows / np.where(size, size, 1))


def _array_feature_extractor(x: Array, indices: Array) -> Array:
    reject_unless(indices.size, "Y is empty")
    chosen = within(indices.ravel(), "Y", at_least(x, "X", 1).shape[-1], wraps=False)
    return np.atleast_2d(x[..., chosen])


KERNELS: Table = {
    "ai.onnx.ml::ArrayFeatureExtractor-1": _array_feature_extractor,
    "ai.onnx.ml::Normalizer-1": _normalizer,
    "ai.onnx.ml::Scaler-1": _scaler,
}
