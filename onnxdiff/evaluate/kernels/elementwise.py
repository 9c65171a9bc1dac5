"""Arithmetic, comparisons, activations and casts."""

import math
from functools import cache, partial, reduce

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Table,
    scalar,
)
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import decline_unless, reject_unless

_ERF_STEPS, _ERF_END = 4096, 6  # samples per unit, and where erf is 1 in double precision


@cache
def _erf_samples() -> tuple[Array, Array]:
    values = np.array([math.erf(i / _ERF_STEPS) for i in range(_ERF_END * _ERF_STEPS + 2)])
    return values, np.diff(values)


def erf(x: Array) -> Array:
    """numpy has none. Interpolation is right to 1e-8, at thirty times the speed of `math`."""
    values, slopes = _erf_samples()
    place = np.minimum(np.abs(x), _ERF_END) * _ERF_STEPS
    index = np.floor(place)
    fraction, index = place - index, index.astype(np.intp)
    size = values.take(index, mode="clip") + slopes.take(index, mode="clip") * fraction
    return np.asarray(np.copysign(size, x), x.dtype)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def gelu(x: Array, *, approximate: bytes = b"none") -> Array:
    if approximate == b"tanh":
        return np.asarray(
            x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        )
    return np.asarray(x / 2 * (1 + erf(x * math.sqrt(0.5))))


def _divisor(b: Array) -> Array:
    reject_unless(b.dtype.kind == "f" or b.all(), "integer division by zero")
    return b


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, _divisor(b))) // b)  # towards zero


def _mod(a: Array, b: Array, *, fmod: int) -> Array:
    return np.asarray((np.fmod if fmod else np.mod)(a, _divisor(b)))


def _mod_before_28(a: Array, b: Array, *, fmod: int) -> Array:
    reject_unless(fmod or a.dtype.kind != "f", "fmod is 0, and must be 1 for floats")
    return _mod(a, b, fmod=fmod)


def _bit_shift(x: Array, y: Array, *, direction: bytes) -> Array:
    reject_unless(direction in (b"LEFT", b"RIGHT"), "direction must be LEFT or RIGHT")
    return np.asarray(x << y if direction == b"LEFT" else x >> y)


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        return np.asarray(np.power(a, b, dtype=np.float64))
    if b.size == 1 and b.ndim <= a.ndim and b.item() in (2, 3):  # pow is slow below zero
        return np.asarray(a * a if b.item() == 2 else a * a * a)
    return np.asarray(np.power(a, b))


def _clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    x = np.maximum(x, limits.min if low is None else scalar(low, "min"))
    return np.asarray(np.minimum(x, limits.max if high is None else scalar(high, "max")))


def _cast(x: Array, *, to: int, saturate: int = 1, round_mode: bytes = b"up") -> Array:
    return x.astype(dtypes.dtype(to).numpy, copy=False)


def _dropout(
    x: Array, ratio: Array | None = None, training: Array | None = None, *, seed: int = 0
) -> list[Array]:
    share = 0 if ratio is None else scalar(ratio, "ratio", lenient=ratio.size == 1)
    reject_unless(0 <= share < 1, f"ratio is {share:g}, and must be at least 0 and under 1")
    decline_unless(training is None or (training.size == 1 and not training), "Dropout in training")
    return [x, np.broadcast_to(True, x.shape)]


def _elu(x: Array, *, alpha: float) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Array:
    return np.asarray(np.clip(alpha * x + beta, 0, 1))


_UFUNCS = {
    **{op: op.lower() for op in ["Abs", "Add", "Ceil", "Cos", "Cosh", "Equal", "Exp", "Floor"]},
    **{op: op.lower() for op in ["Greater", "IsNaN", "Less", "Log", "Reciprocal", "Sign", "Sin"]},
    **{op: op.lower() for op in ["Sinh", "Sqrt", "Tan", "Tanh", "Acos", "Acosh", "Asin", "Asinh"]},
    **{op: op.lower() for op in ["Atan", "Atanh"]},
    **{op: f"logical_{op.lower()}" for op in ["And", "Or", "Xor", "Not"]},
    **{f"Bitwise{op}": f"bitwise_{op.lower()}" for op in ["And", "Or", "Xor", "Not"]},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Round": "rint",
    "Sub": "subtract",
}

KERNELS: Table = {
    **{op: getattr(np, name) for op, name in _UFUNCS.items()},
    "BitShift": _bit_shift,
    "Cast": _cast,
    "Celu": lambda x, *, alpha: np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0),
    "Clip": _clip,
    "Div": _divide,
    "Dropout": _dropout,
    "Dropout-9": lambda x, *, ratio: [x, np.broadcast_to(0, x.shape)],
    "Dropout-11": lambda x, *, ratio: [x, np.broadcast_to(False, x.shape)],
    "Elu": _elu,
    "Erf": erf,
    "Gelu": gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6, beta=0.5),
    "IsInf": lambda x, *, detect_negative, detect_positive: (
        np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))
    ),
    "LeakyRelu": lambda x, *, alpha: np.where(x < 0, alpha * x, x),
    "Max": lambda *xs: reduce(np.maximum, xs),
    "Mean": lambda *xs: reduce(np.add, xs) / len(xs),
    "Min": lambda *xs: reduce(np.minimum, xs),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Mod": _mod,
    "Mod-27": _mod_before_28,
    "Pow": _power,
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "Relu": lambda x: np.maximum(x, 0),
    "Selu": lambda x, *, alpha, gamma: gamma * _elu(x, alpha=alpha),
    "Shrink": lambda x, *, bias, lambd: np.where(
        x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)
    ),
    "Sigmoid": sigmoid,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Sum": lambda *xs: reduce(np.add, xs),
    "Swish": lambda x, *, alpha: x * sigmoid(alpha * x),
    "ThresholdedRelu": lambda x, *, alpha: np.where(x > alpha, x, 0),
    "Where": lambda condition, a, b: np.where(condition, a, b),
}


def _unbroadcast(op: str, *operands: Array) -> Array:
    reject_unless(len({operand.shape for operand in operands}) == 1, "the shapes differ")
    return np.asarray(KERNELS[op](*operands))


KERNELS |= {f"{op}-7": partial(_unbroadcast, op) for op in ("Max", "Mean", "Min", "Sum")}
