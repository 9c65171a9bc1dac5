"""Operators that pick, place and rank elements."""

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Table,
    affordable,
    at_least,
    axis_of,
    ints,
    ranked,
    scalar,
    shaped,
    within,
)
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import DeclinedError, decline_unless, reject_unless

type Places = tuple[Array, ...]  # one array of indices per leading axis

REDUCTIONS = {b"add": np.add, b"mul": np.multiply, b"max": np.maximum, b"min": np.minimum}


def _element_places(x: Array, indices: Array, axis: int) -> Places:
    ranked(indices, "indices", x.ndim)
    axis, places = axis_of(x, axis), list[Array](np.indices(indices.shape, sparse=True))
    reject_unless(
        all(i == axis or n <= x.shape[i] for i, n in enumerate(indices.shape)),
        f"indices has the shape {list(indices.shape)}, which exceeds the data's {list(x.shape)}",
    )
    places[axis] = within(indices, "indices", x.shape[axis])
    return tuple(places)


def _tuple_places(x: Array, indices: Array, batch_dims: int = 0) -> Places:
    depth = at_least(indices, "indices", 1).shape[-1]
    decline_unless(depth and 0 <= batch_dims < indices.ndim, "indices of no axis")
    at_least(x, "data", batch_dims + depth)
    decline_unless(x.shape[:batch_dims] == indices.shape[:batch_dims], "batches that differ")
    columns = zip(np.moveaxis(indices, -1, 0), x.shape[batch_dims:], strict=False)
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return (*batches, *(within(column, "indices", size) for column, size in columns))


def _gather(x: Array, indices: Array, *, axis: int) -> Array:
    axis = axis_of(x, axis)
    return x.take(within(indices, "indices", x.shape[axis]), axis)


def _scatter(x: Array, places: Places, updates: Array, reduction: bytes) -> Array:
    shaped(updates, "updates", *x[places].shape)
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
    """`sorted=0` leaves the order open, and so allows this one."""
    size, count = x.shape[axis_of(x, axis)], shaped(k, "K", 1).item()
    reject_unless(0 <= count <= size, f"K is {count}, and the axis has {size} elements")
    reverse = np.negative if x.dtype.kind == "f" else np.invert
    order = np.argsort(reverse(x) if largest else x, axis, kind="stable")
    indices = order.take(np.arange(count), axis).astype(np.int64)
    return [np.take_along_axis(x, indices, axis), indices]


def _one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    size, (off, on) = int(np.nan_to_num(scalar(depth, "depth"))), shaped(values, "values", 2)
    reject_unless(size > 0, f"depth is {size}, and must be positive")
    affordable((*indices.shape, size))
    indices = indices.astype(np.int64)
    hot = np.where(indices < 0, indices + size, indices)[..., None] == np.arange(size)
    return np.asarray(np.where(np.moveaxis(hot, -1, axis_of(hot, axis)), on, off))


def _compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    x, axis = (x.ravel(), 0) if axis is None else (x, axis_of(x, axis))
    return x.compress(condition.ravel()[: x.shape[axis]], axis)


def _reverse_sequence(x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    decline_unless({batch_axis, time_axis} == {0, 1} and x.ndim > 1, "axes other than the first")
    rows = x.swapaxes(0, batch_axis)
    batch, steps = rows.shape[:2]
    within(shaped(lengths, "sequence_lens", batch), "sequence_lens", steps + 1, wraps=False)
    times, ends = np.arange(steps), lengths[:, None]
    order = np.where(times < ends, ends - 1 - times, times)
    return rows[np.arange(batch)[:, None], order].swapaxes(0, batch_axis)


def _tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int, mode: bytes
) -> Array:
    reject_unless(axis := axis_of(cache, axis), "axis is the batch axis")
    shaped(update, "update", *cache.shape[:axis], None, *cache.shape[axis + 1 :])
    result, room, count = cache.copy(), cache.shape[axis], update.shape[axis]
    reject_unless(count <= room, "update is longer than the cache")
    starts = np.zeros(len(cache), int) if starts is None else starts
    for row, start in enumerate(ints(shaped(starts, "write_indices", len(cache)))):
        fits = start >= 0 and (mode == b"circular" or start + count <= room)
        reject_unless(fits, f"write_indices holds {start}, and the cache has {room} places")
        places = (start % max(room, 1) + np.arange(count)) % room
        result.swapaxes(1, axis)[row, places] = update.swapaxes(1, axis)[row]
    return result


def _non_zero(x: Array) -> Array:
    if not x.ndim:
        raise DeclinedError("runtimes disagree on NonZero of a scalar")
    return np.array(np.nonzero(x), np.int64)


def _non_max_suppression(
    boxes: Array, scores: Array, *limits: Array | None, center_point_box: int
) -> Array:
    """onnx.reference compares the boxes pair by pair, in Python."""
    given = [None if n is None else scalar(n, "a limit", lenient=True) for n in limits] + [None] * 3
    most, overlap, least = given[0] or 0, given[1] or 0, -np.inf if given[2] is None else given[2]
    shaped(boxes, "boxes", *ranked(scores, "scores", 3).shape[::2], 4)
    reject_unless(0 <= overlap <= 1, f"iou_threshold is {overlap:g}, and must lie in 0..1")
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
    "Compress": _compress,
    "Gather": _gather,
    "GatherElements": lambda x, indices, *, axis: x[_element_places(x, indices, axis)],
    "GatherND": lambda x, indices, *, batch_dims: x[_tuple_places(x, indices, batch_dims)],
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "OneHot-10": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "Scatter-10": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda x, indices, updates, *, reduction: _scatter(
        x, _tuple_places(x, indices), updates, reduction
    ),
    "TensorScatter": _tensor_scatter,
    "TopK": _top_k,
}
