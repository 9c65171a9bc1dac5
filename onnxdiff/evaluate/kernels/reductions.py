"""Reductions, scans and matrix products."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Ints,
    Table,
    affordable,
    along,
    at_least,
    axis_of,
    axis_set,
    broadcast,
    onto,
    ranked,
    scalar,
)
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import DeclinedError, decline_unless, reject_unless

type Reducer = Callable[..., Any]  # takes an array, `axis` and `keepdims`

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


def _reduce(
    reducer: Reducer,
    x: Array,
    axes: Array | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int,
) -> Any:
    chosen: Ints | None = axis_set(x, axes) or (() if noop_with_empty_axes else None)
    decline_unless(x.size or x.dtype != bool, "runtimes disagree on reducing no flags")
    return reducer(x, axis=chosen, keepdims=bool(keepdims))


def _log_sum_exp(x: Array, axis: Ints | None, keepdims: bool) -> Any:
    decline_unless(x.dtype.kind == "f", "runtimes disagree on the exponential of an integer")
    peak = np.nan_to_num(x.max(axis, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
    result = np.log(np.exp(x - peak).sum(axis, keepdims=True)) + peak
    return result if keepdims else result.squeeze(axis)


def _arg(pick: Reducer, x: Array, *, axis: int, keepdims: int, select_last_index: int) -> Array:
    reject_unless(x.shape[axis_of(x, axis)], f"axis {axis} is empty")
    found = pick(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
    return np.asarray(x.shape[axis] - 1 - found if select_last_index else found, np.int64)


def _accumulate(step: np.ufunc, x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    order, at = slice(None, None, -1 if reverse else 1), axis_of(x, scalar(axis, "axis"))
    rows = np.moveaxis(x, at, 0)[order]
    if exclusive:
        rows = np.concatenate([np.full_like(rows[:1], step.identity), rows[:-1]])
    return np.moveaxis(step.accumulate(rows)[order], 0, at)


def matmul(a: Array, b: Array) -> Array:
    columns, rows = at_least(a, "A", 1).shape[-1], at_least(b, "B", 1).shape[-min(b.ndim, 2)]
    reject_unless(columns == rows, f"A has {columns} columns, and B has {rows} rows")
    affordable((*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:]))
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
        raise DeclinedError("runtimes disagree on Gemm of a vector")
    a, b = ranked(a, "A", 2), ranked(b, "B", 2)
    y = alpha * matmul(a.T if transA else a, b.T if transB else b)
    return y if c is None or not beta else y + beta * onto(c, "C", y.shape)


def integer_product(
    product: Reducer, a: Array, b: Array, *zero_points: Array | None, **attributes: Any
) -> Array:
    """Doubles are exact for these sums, and much faster than numpy's integer products."""
    zeros = [np.zeros(()) if zero is None else zero for zero in (*zero_points, None, None)]
    if (
        zeros[0].shape not in ((), (1,))
        or zeros[1].ndim > 1
        or (zeros[1].size != 1 and b.ndim != 2)
    ):
        raise DeclinedError("zero points other than one, or one for each column")
    if zeros[1].size != 1:
        along(zeros[1], "b_zero_point", b, -1)
    decline_unless(b.size, "onnxruntime leaves a sum of no products undefined")
    left, right = (q - z.squeeze().astype(float) for q, z in zip((a, b), zeros, strict=False))
    return np.asarray(product(left, right, **attributes), np.int32)


def _einsum(*operands: Array, equation: bytes) -> Any:
    text = equation.decode("latin-1").replace(" ", "")
    (terms, arrow, result), sizes = text.partition("->"), defaultdict[str, list[Ints]](list)
    decline_unless(re.fullmatch(rf"{_TERM}(,{_TERM})*(->{_TERM})?", text), "a malformed equation")
    reject_unless(terms.count(",") + 1 == len(operands), "the equation is for other operands")
    for term, x in zip(terms.split(","), operands, strict=True):
        before, dots, after = term.partition("...")
        spare = x.ndim - len(before + after)
        reject_unless(spare >= 0 if dots else not spare, f"'{term}' is not of rank {x.ndim}")
        rest = x.shape[len(before) : len(before) + spare]
        named = list(
            zip(
                before + after, x.shape[: len(before)] + x.shape[len(before) + spare :], strict=True
            )
        )
        reject_unless(len(set(named)) == len(dict(named)), f"'{term}' needs a square operand")
        for letter, shape in [*((k, (n,)) for k, n in named), *[(".", rest)] * bool(rest)]:
            sizes[letter].append(shape)
    for shapes in sizes.values():
        decline_unless(len({len(shape) for shape in shapes}) == 1, "'...' of several ranks")
        decline_unless(len(set(shapes)) == 1 or all(map(all, shapes)), "broadcasting to nothing")
        broadcast(*shapes)
    letters = result.replace("...", "")
    is_plain = len(set(letters) & set(sizes)) == len(letters)
    decline_unless(is_plain and ("." in result or not arrow or "." not in sizes), "an odd result")
    return np.einsum(text, *operands, optimize=len(operands) > 1 and all(x.size for x in operands))


def _extreme(step: np.ufunc, x: Array, **how: Any) -> Any:
    if x.size:
        return step.reduce(x, **how)
    is_float = x.dtype.kind == "f"
    ends = (-np.inf, np.inf) if is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return step.reduce(x, initial=ends[step is np.minimum], **how)


def _product(x: Array, **how: Any) -> Any:
    if x.dtype.kind != "f":
        largest = np.abs(x.prod(dtype=float, **how)).max(initial=0)
        decline_unless(largest < np.iinfo(x.dtype).max, "runtimes disagree on an overflow")
    return x.prod(**how)


def _mean(x: Array, **how: Any) -> Any:
    return x.mean(**how) if x.size else x.sum(**how)


_REDUCERS: dict[str, Reducer] = {
    "L1": lambda x, **how: np.abs(x).sum(**how),
    "L2": lambda x, **how: np.sqrt(np.square(x).sum(**how)),
    "LogSum": lambda x, **how: np.log(x.sum(**how)),
    "LogSumExp": _log_sum_exp,
    "Max": partial(_extreme, np.maximum),
    "Mean": _mean,
    "Min": partial(_extreme, np.minimum),
    "Prod": _product,
    "Sum": np.sum,
    "SumSquare": lambda x, **how: np.square(x).sum(**how),
}

KERNELS: Table = {
    **{f"Reduce{name}": partial(_reduce, reducer) for name, reducer in _REDUCERS.items()},
    "ArgMax": partial(_arg, np.argmax),
    "ArgMin": partial(_arg, np.argmin),
    "CumProd": partial(_accumulate, np.multiply),
    "CumSum": partial(_accumulate, np.add),
    "Einsum": _einsum,
    "Gemm": gemm,
    "MatMul": matmul,
    "MatMulInteger": partial(integer_product, matmul),
}
