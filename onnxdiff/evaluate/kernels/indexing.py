"""Operators that pick, place and rank elements."""

import numpy as np

from onnxdiff.evaluate.kernels.operands import Table, axis_of, require
from onnxdiff.inspection.dtypes import Array

Places = tuple[Array, ...]  # one array of indices per leading axis

REDUCTIONS = {b"add": np.add, b"mul": np.multiply, b"max": np.maximum, b"min": np.minimum}


def _element_places(x: Array, indices: Array, axis: int) -> Places:
    require(indices.ndim == x.ndim, "ranks differ")
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return tuple(places)


def _tuple_places(x: Array, indices: Array, batch_dims: int = 0) -> Places:
    if not indices.shape[-1]:
        raise NotImplementedError("indices of no axis")
    require(x.shape[:batch_dims] == indices.shape[:batch_dims], "batches differ")
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return (*batches, *np.moveaxis(indices, -1, 0))


def _scatter(x: Array, places: Places, updates: Array, reduction: bytes) -> Array:
    require(x[places].shape == updates.shape, "updates do not fit the indices")
    result = x.copy()
    if reduction == b"none":
        result[places] = updates
    else:
        REDUCTIONS[reduction].at(result, places, updates)
    return result


def _scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int, reduction: bytes = b"none"
) -> Array:
    return _scatter(x, _element_places(x, indices, axis), updates, reduction)


def _top_k(x: Array, k: Array, *, axis: int, largest: int, sorted: int) -> list[Array]:
    require(k.shape == (1,) and 0 <= k.item() <= x.shape[axis], "k out of range")
    reverse = np.negative if x.dtype.kind == "f" else np.invert
    order = np.argsort(reverse(x) if largest else x, axis, kind="stable")
    indices = order.take(np.arange(k.item()), axis).astype(np.int64)
    return [np.take_along_axis(x, indices, axis), indices]


def _one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    size, (off, on) = int(depth.item()), values
    require(size > 0, "depth is not positive")
    indices = indices.astype(np.int64)
    hot = np.where(indices < 0, indices + size, indices)[..., None] == np.arange(size)
    return np.asarray(np.where(np.moveaxis(hot, -1, axis), on, off))


def _non_zero(x: Array) -> Array:
    if not x.ndim:
        raise NotImplementedError("runtimes disagree on NonZero of a scalar")
    return np.array(np.nonzero(x), np.int64)


def _non_max_suppression(
    boxes: Array, scores: Array, *limits: Array | None, center_point_box: int
) -> Array:
    """onnx.reference compares the boxes pair by pair, in Python."""
    given = [None if limit is None else limit.item() for limit in (*limits, None, None, None)]
    most, overlap, least = given[0] or 0, given[1] or 0, -np.inf if given[2] is None else given[2]
    require(boxes.shape == (*scores.shape[::2], 4) and 0 <= overlap <= 1, "bad boxes or threshold")
    a, b = boxes[..., :2], boxes[..., 2:]
    lows, highs = (
        (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    )
    areas, chosen = (highs - lows).prod(-1), []
    for batch, label in np.ndindex(scores.shape[:2]):
        low, high, area, score = lows[batch], highs[batch], areas[batch], scores[batch, label]
        left = np.argsort(-score, kind="stable")[: np.count_nonzero(score > least)]
        for _ in range(min(most, len(left))):
            if not left.size:
                break
            best, left = left[0], left[1:]
            chosen.append((batch, label, best))
            sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
            shared = sides.clip(0).prod(-1)
            left = left[~(shared / (area[left] + area[best] - shared) > overlap)]
    return np.array(chosen, np.int64).reshape(-1, 3)


KERNELS: Table = {
    "Gather": lambda x, indices, *, axis: x.take(indices, axis_of(x, axis)),
    "GatherElements": lambda x, indices, *, axis: x[_element_places(x, indices, axis)],
    "GatherND": lambda x, indices, *, batch_dims: x[_tuple_places(x, indices, batch_dims)],
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "OneHot-10": _one_hot,
    "Scatter-10": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda x, indices, updates, *, reduction: _scatter(
        x, _tuple_places(x, indices), updates, reduction
    ),
    "TopK": _top_k,
}
