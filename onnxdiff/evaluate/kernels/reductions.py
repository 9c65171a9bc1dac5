"""Reductions, scans and matrix products."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from onnxdiff.evaluate.kernels.operands import Ints, Table, axis_of, axis_set, onto, require
from onnxdiff.inspection.dtypes import Array

Reducer = Callable[..., Any]  # takes an array, `axis` and `keepdims`


def _reduce(
    reducer: Reducer,
    x: Array,
    axes: Array | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int,
) -> Any:
    chosen: Ints | None = axis_set(x, axes) or (() if noop_with_empty_axes else None)
    if not x.size:
        raise NotImplementedError("runtimes disagree on reducing an empty tensor")
    return reducer(x, axis=chosen, keepdims=bool(keepdims))


def _log_sum_exp(x: Array, axis: Ints | None, keepdims: bool) -> Any:
    peak = np.nan_to_num(x.max(axis, keepdims=True), posinf=0, neginf=0)
    result = np.log(np.exp(x - peak).sum(axis, keepdims=True)) + peak
    return result if keepdims else result.squeeze(axis)


def _arg(pick: Reducer, x: Array, *, axis: int, keepdims: int, select_last_index: int) -> Array:
    found = pick(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
    return np.asarray(x.shape[axis] - 1 - found if select_last_index else found, np.int64)


def _cum_sum(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    rows = np.moveaxis(x, axis_of(x, axis.item()), 0)[order]
    if exclusive:
        rows = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])
    return np.moveaxis(rows.cumsum(0)[order], 0, axis.item())


def matmul(a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2 and a.size:  # one large product is faster than a stack of them
        return np.asarray(a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    if a.ndim == 1:
        raise NotImplementedError("runtimes disagree on Gemm of a vector")
    require(a.ndim == b.ndim == 2, "expected matrices")
    y = alpha * matmul(a.T if transA else a, b.T if transB else b)
    return y if c is None or not beta else y + beta * onto(c, y)


def integer_product(
    product: Reducer, a: Array, b: Array, *zero_points: Array | None, **attributes: Any
) -> Array:
    """Doubles are exact for these sums, and much faster than numpy's integer products."""
    zeros = [np.zeros(()) if zero is None else zero for zero in (*zero_points, None, None)]
    if zeros[0].size > 1 or (zeros[1].size > 1 and (b.ndim, zeros[1].ndim) != (2, 1)):
        raise NotImplementedError("zero points other than one, or one for each column")
    left, right = (q - z.squeeze().astype(float) for q, z in zip((a, b), zeros, strict=False))
    return np.asarray(product(left, right, **attributes), np.int32)


def _einsum(*operands: Array, equation: bytes) -> Any:
    return np.einsum(equation.decode(), *operands, optimize=len(operands) > 1)


_REDUCERS: dict[str, Reducer] = {
    "L1": lambda x, **how: np.abs(x).sum(**how),
    "L2": lambda x, **how: np.sqrt(np.square(x).sum(**how)),
    "LogSum": lambda x, **how: np.log(x.sum(**how)),
    "LogSumExp": _log_sum_exp,
    "Max": np.max,
    "Mean": np.mean,
    "Min": np.min,
    "Prod": np.prod,
    "Sum": np.sum,
    "SumSquare": lambda x, **how: np.square(x).sum(**how),
}

KERNELS: Table = {
    **{f"Reduce{name}": partial(_reduce, reducer) for name, reducer in _REDUCERS.items()},
    "ArgMax": partial(_arg, np.argmax),
    "ArgMin": partial(_arg, np.argmin),
    "CumSum": _cum_sum,
    "Einsum": _einsum,
    "Gemm": gemm,
    "MatMul": matmul,
    "MatMulInteger": partial(integer_product, matmul),
}
