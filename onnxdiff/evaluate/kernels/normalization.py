"""Softmax and the normalization layers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from onnxdiff.evaluate.kernels.operands import Ints, Table, along, axis_of, onto, require
from onnxdiff.evaluate.kernels.shapes import flatten
from onnxdiff.inspection.dtypes import Array


def _shifted(x: Array, axis: int) -> Array:
    return np.asarray(x - x.max(axis, keepdims=True, initial=-np.inf))


def _softmax(x: Array, *, axis: int) -> Array:
    powers = np.exp(_shifted(x, axis))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _log_softmax(x: Array, *, axis: int) -> Array:
    shifted = _shifted(x, axis)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def _hardmax(x: Array, *, axis: int) -> Array:
    return np.asarray(x.argmax(axis, keepdims=True) == along(np.arange(x.shape[axis]), x, axis))


def _on_rows(function: Callable[..., Array], x: Array, *, axis: int) -> Array:
    """Before opset 13, all axes from `axis` on count as one."""
    return function(flatten(x, axis=axis_of(x, axis)), axis=1).reshape(x.shape)


def _from(axis: int, x: Array) -> Ints:
    return tuple(range(axis_of(x, axis), x.ndim))


def _inverse_rms(x: Array, axis: int, epsilon: float) -> Array:
    return np.asarray(1 / np.sqrt(np.square(x).mean(_from(axis, x), keepdims=True) + epsilon))


def _standardized(x: Array, axis: int, epsilon: float) -> tuple[Array, Array, Array]:
    mean = x.mean(_from(axis, x), keepdims=True)
    inverse = _inverse_rms(centered := x - mean, axis, epsilon)
    return centered * inverse, mean, inverse


def layer_norm(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int = 1,
) -> list[Array]:
    y, mean, inverse = _standardized(x, axis, epsilon)
    y = y * onto(scale, x)
    return [y if bias is None else y + onto(bias, x), mean, inverse]


def rms_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Array]:
    inverse = _inverse_rms(x, axis, epsilon)
    return [x * inverse * onto(scale, x), inverse]


def _group_norm(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float, stash_type: int = 1
) -> Array:
    require(x.shape[1] % num_groups == 0, "the groups do not divide the channels")
    y = _standardized(x.reshape(len(x), num_groups, -1), 2, epsilon)[0].reshape(x.shape)
    return np.asarray(y * along(scale, x) + along(bias, x))


def _instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    return np.asarray(_standardized(x, 2, epsilon)[0] * along(scale, x) + along(bias, x))


def _batch_norm(x: Array, *vectors: Array, epsilon: float, training_mode: int) -> Array:
    channels = x if x.ndim > 1 else x[:, None]
    scale, bias, mean, variance = (along(vector, channels) for vector in vectors)
    return np.asarray((x - mean) * (scale / np.sqrt(variance + epsilon)) + bias)


def _lp_norm(x: Array, *, axis: int, p: int) -> Array:
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return np.where(norm == 0, 0, x / norm)


def _lrn(x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Array:
    require(x.ndim == 4 and size % 2, "expected images and an odd size")
    squares = np.pad(np.square(x), [(0, 0), (size // 2, size // 2), (0, 0), (0, 0)])
    total = sum(squares[:, i : i + x.shape[1]] for i in range(size))
    return np.asarray(x / (bias + alpha / size * total) ** beta)


_SOFTMAXES: Table = {"Hardmax": _hardmax, "LogSoftmax": _log_softmax, "Softmax": _softmax}

KERNELS: Table = {
    **_SOFTMAXES,
    **{f"{op}-12": partial(_on_rows, function) for op, function in _SOFTMAXES.items()},
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": layer_norm,
    "LpNormalization": _lp_norm,
    "LRN": _lrn,
    "RMSNormalization": rms_norm,
}
