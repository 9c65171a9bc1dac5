"""Softmax and the normalization layers."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Ints,
    Table,
    affordable,
    along,
    at_least,
    axis_of,
    onto,
    quotient,
    ranked,
)
from onnxdiff.evaluate.kernels.shapes import flatten
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import decline_unless, reject_unless


def _shifted(x: Array, axis: int) -> Array:
    return np.asarray(x - x.max(axis_of(x, axis), keepdims=True, initial=-np.inf))


def softmax(x: Array, *, axis: int) -> Array:
    powers = _shifted(x, axis)
    np.exp(powers, out=powers)
    powers /= powers.sum(axis, keepdims=True)
    return powers


def _log_softmax(x: Array, *, axis: int) -> Array:
    shifted = _shifted(x, axis)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def _hardmax(x: Array, *, axis: int) -> Array:
    places = along(np.arange(x.shape[axis_of(x, axis)]), "", x, axis)
    return np.asarray(x.argmax(axis, keepdims=True) == places) if x.size else x


def _on_rows(function: Callable[..., Array], x: Array, *, axis: int) -> Array:
    """Before opset 13, all axes from `axis` on count as one."""
    return function(flatten(x, axis=axis_of(x, axis)), axis=1).reshape(x.shape)


def _mean(x: Array, axis: int) -> Array:
    """Over all axes from `axis` on."""
    axes, count = tuple(range(axis_of(x, axis), x.ndim)), prod(x.shape[axis:])
    reject_unless(count, "the axes to normalize are empty")
    return np.asarray(x.sum(axes, keepdims=True) / count)


def _inverse_rms(x: Array, axis: int, epsilon: float) -> Array:
    return np.asarray(1 / np.sqrt(_mean(np.square(x), axis) + epsilon))


def _standardized(x: Array, axis: int, epsilon: float) -> tuple[Array, Array, Array]:
    mean = _mean(x, axis)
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
    y = y * onto(scale, "Scale", x.shape)
    return [y if bias is None else y + onto(bias, "B", x.shape), mean, inverse]


def rms_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Array]:
    inverse = _inverse_rms(x, axis, epsilon)
    return [x * inverse * onto(scale, "Scale", x.shape), inverse]


def group_norm(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float, stash_type: int = 1
) -> Array:
    decline_unless(x.size, "runtimes disagree on the groups of an empty tensor")
    quotient(at_least(x, "X", 2).shape[1], "the channels", num_groups, "num_groups")
    decline_unless(scale.shape == bias.shape == x.shape[1:2], "a scale or bias that is no vector")
    y = _standardized(x.reshape(len(x), num_groups, -1), 2, epsilon)[0].reshape(x.shape)
    return np.asarray(y * along(scale, "scale", x) + along(bias, "B", x))


def _instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    y = _standardized(x, 2, epsilon)[0] if at_least(x, "input", 3).size else x
    return np.asarray(y * along(scale, "scale", x) + along(bias, "B", x))


def _batch_norm(
    x: Array,
    *vectors: Array,
    epsilon: float,
    training_mode: int,
    momentum: float = 0.9,
    outputs: int,
) -> list[Array]:
    """Training mode takes the batch's own statistics, and is how weights are standardized."""
    channels = x if at_least(x, "X", 1).ndim > 1 else x[:, None]
    named = zip(vectors, ["scale", "B", "input_mean", "input_var"], strict=True)
    scale, bias, mean, variance = (along(vector, name, channels) for vector, name in named)
    running = []
    if training_mode:
        decline_unless(outputs == 3 and x.ndim > 1 and x.size, "training without statistics")
        others = (0, *range(2, x.ndim))
        measured = x.mean(others, keepdims=True), x.var(others, keepdims=True)
        both = zip((mean, variance), measured, strict=True)
        running = [(old * momentum + new * (1 - momentum)).ravel() for old, new in both]
        mean, variance = measured
    return [np.asarray((x - mean) * (scale / np.sqrt(variance + epsilon)) + bias), *running]


def _lp_norm(x: Array, *, axis: int, p: int) -> Array:
    norm = np.linalg.norm(x, p, axis_of(x, axis), keepdims=True)
    return np.where(norm == 0, 0, x / norm)


def _lrn(x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Array:
    reject_unless(size > 0 and size % 2, f"size is {size}, and must be odd")
    reject_unless(alpha > 0 and beta > 0, "alpha and beta must be positive")
    affordable((ranked(x, "X", 4).size, size))
    squares = np.pad(np.square(x), [(0, 0), (size // 2, size // 2), (0, 0), (0, 0)])
    total = sum(squares[:, i : i + x.shape[1]] for i in range(size))
    return np.asarray(x / (bias + alpha / size * total) ** beta)


def _mean_variance_norm(x: Array, *, axes: Ints, epsilon: float = 1e-9) -> Array:
    decline_unless(len(set(axes) & set(range(x.ndim))) == len(axes), "odd axes")
    decline_unless(x.size and prod(x.shape[i] for i in axes) > 1, "no variance to normalize")
    centered = x - x.mean(axes, keepdims=True)
    return np.asarray(centered / (np.sqrt(np.square(centered).mean(axes, keepdims=True)) + epsilon))


_SOFTMAXES: Table = {"Hardmax": _hardmax, "LogSoftmax": _log_softmax, "Softmax": softmax}

KERNELS: Table = {
    **_SOFTMAXES,
    **{f"{op}-12": partial(_on_rows, function) for op, function in _SOFTMAXES.items()},
    "BatchNormalization": _batch_norm,
    "GroupNormalization": group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": layer_norm,
    "LpNormalization": _lp_norm,
    "LRN": _lrn,
    "MeanVarianceNormalization": _mean_variance_norm,
    "RMSNormalization": rms_norm,
}
