"""Operators that sample an image between its pixels, at places that an operand gives."""

from itertools import product
from math import ceil

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Table,
    affordable,
    along,
    ranked,
    shaped,
    within,
)
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import DeclinedError, decline_unless, reject_unless

type Taps = list[tuple[Array, Array]]  # indices along one axis, and their weights


def _linear(at: Array) -> Taps:
    low = np.floor(at)
    return [(low, low + 1 - at), (low + 1, at - low)]


def _grid_sample(
    x: Array, grid: Array, *, align_corners: int, mode: bytes, padding_mode: bytes
) -> Array:
    shaped(grid, "grid", len(ranked(x, "X", 4, 5)), *[None] * (x.ndim - 2), x.ndim - 2)
    decline_unless(all(x.shape[2:]) and np.isfinite(grid).all(), "sampling no pixel")
    per_axis = []
    for size, unit in zip(x.shape[2:], np.moveaxis(grid, -1, 0)[::-1], strict=True):
        at = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        at = at.clip(0, size - 1) if padding_mode == b"border" else at
        taps = [(np.rint(at), np.ones_like(at))] if mode == b"nearest" else _linear(at)
        per_axis.append(
            [(i.clip(0, size - 1).astype(int), w * (i >= 0) * (i < size)) for i, w in taps]
        )
    batch = along(np.arange(len(x)), "", grid[..., 0], 0)
    corners = (zip(*corner, strict=True) for corner in product(*per_axis))
    pixels = np.moveaxis(x, 1, -1)
    y = sum(pixels[batch, *at] * np.prod(weights, axis=0)[..., None] for at, weights in corners)
    return np.moveaxis(np.asarray(y), -1, 1)


def _roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    mode: bytes,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: bytes = b"output_half_pixel",
) -> Array:
    is_centered = coordinate_transformation_mode == b"half_pixel"

    def bins(start: float, end: float, count: int, size: int) -> Array:
        """The share of each pixel in each bin."""
        step = (end - start if is_centered else max(end - start, 1)) / count
        samples = max(sampling_ratio or ceil(step), 0)
        if samples > size * 16:
            raise DeclinedError("a region far larger than the image")
        at = start + (np.arange(count)[:, None] + (np.arange(samples) + 0.5) / samples) * step
        shares = np.maximum(1 - np.abs(at.clip(0, size - 1)[..., None] - np.arange(size)), 0)
        return np.asarray((shares * ((at >= -1) & (at <= size))[..., None] / samples).sum(1))

    decline_unless((x.ndim, rois.ndim, batch_indices.ndim) == (4, 2, 1), "operands of odd ranks")
    shaped(batch_indices, "batch_indices", len(shaped(rois, "rois", None, 4)))
    within(batch_indices, "batch_indices", len(x), wraps=False)
    reject_unless(sampling_ratio >= 0, "sampling_ratio is negative")
    decline_unless(min(output_height, output_width, *x.shape[2:]) > 0, "sampling no pixel")
    decline_unless(np.isfinite(rois).all(), "a region without end")
    y = np.empty(affordable((len(rois), x.shape[1], output_height, output_width)), x.dtype)
    corners = rois * spatial_scale - is_centered / 2
    for pooled, (x1, y1, x2, y2), image in zip(y, corners, batch_indices, strict=True):
        rows, columns = (
            bins(y1, y2, output_height, x.shape[2]),
            bins(x1, x2, output_width, x.shape[3]),
        )
        pooled[...] = rows.astype(x.dtype) @ x[image] @ columns.T.astype(x.dtype)
    return y


KERNELS: Table = {
    "GridSample": _grid_sample,
    "GridSample-19": _grid_sample,
    "RoiAlign": _roi_align,
    "RoiAlign-15": _roi_align,
}
