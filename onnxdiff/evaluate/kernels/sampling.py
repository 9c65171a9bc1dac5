"""Operators that sample an image between its pixels.

onnx.reference takes minutes over most of these, and rounds Resize's coordinates in double
precision, where onnxruntime's float32 picks other pixels.
"""

from itertools import product
from math import ceil

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Ints,
    Table,
    affordable,
    along,
    axes_of,
    ints,
    ranked,
    shaped,
    within,
)
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import DeclinedError, decline_unless, reject_unless

Taps = list[tuple[Array, Array]]  # indices along one axis, and their weights

COORDINATES: Table = {
    "align_corners": lambda i, scale, size: i * (size - 1) / max(len(i) - 1, 1),
    "asymmetric": lambda i, scale, size: i / scale,
    "half_pixel": lambda i, scale, size: (i + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda i, scale, size: (i + 0.5) / scale - 0.5 if len(i) > 1 else i,
    "tf_half_pixel_for_nn": lambda i, scale, size: (i + 0.5) / scale,
}
_HALF = 0.5 + 1e-6  # onnxruntime takes anything this close for a tie
ROUNDINGS: Table = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda at: np.floor(at.astype(float) + _HALF),
    "round_prefer_floor": lambda at: np.ceil(at.astype(float) - _HALF),
}


# By rank, the sets of axes along which onnxruntime interpolates.
_INTERPOLATED = {
    b"linear": {2: [{0, 1}], 3: [{0, 1, 2}], 4: [{2, 3}, {1, 2}], 5: [{2, 3, 4}]},
    b"cubic": {2: [{0, 1}], 4: [{2, 3}]},
}


def _linear(at: Array) -> Taps:
    low = np.floor(at)
    return [(low, low + 1 - at), (low + 1, at - low)]


def _cubic(at: Array, a: float) -> Taps:
    def weight(d: Array) -> Array:
        return np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))

    return [(index := np.floor(at) + step, weight(np.abs(index - at))) for step in range(-1, 3)]


def _resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    mode: bytes,
    coordinate_transformation_mode: bytes,
    nearest_mode: bytes,
    cubic_coeff_a: float = 0,
    axes: Ints = (),
    **untouched: object,
) -> Array:
    decline_unless(x.ndim and x.size, "runtimes disagree on resizing no pixels")
    chosen = axes_of(x, axes) or tuple(range(x.ndim))
    before = np.array([x.shape[axis] for axis in chosen], np.float32)
    if scales is not None and scales.size:
        reject_unless(not ints(sizes), "scales and sizes are both given")
        decline_unless(scales.ndim == 1 and np.isfinite(scales).all(), "scales that are no list")
        reject_unless(shaped(scales, "scales", len(chosen)).min() > 0, "scales must be positive")
        after = tuple(map(int, before * scales))
    else:
        reject_unless(len(after := ints(sizes)) == len(chosen), "sizes needs one for each axis")
        scales = np.array(after, np.float32) / before
    affordable([dict(zip(chosen, after, strict=True)).get(i, n) for i, n in enumerate(x.shape)])
    decline_unless(all(after), "runtimes disagree on resizing to no pixels")
    if mode != b"nearest":
        moved = {axis for axis, scale in zip(chosen, scales, strict=True) if scale != 1}
        is_covered = any(moved <= axes for axes in _INTERPOLATED[mode].get(x.ndim, []))
        decline_unless(is_covered, "onnxruntime interpolates along only some axes")
    if mode != b"nearest" and x.dtype.kind != "f":
        raise DeclinedError("interpolating integers")
    if tuple(before) == after:
        return x
    for axis, scale, length in zip(chosen, scales, after, strict=True):
        if scale != 1:
            place = COORDINATES[coordinate_transformation_mode.decode()]
            at = place(np.arange(length, dtype=np.float32), scale, x.shape[axis])
            if mode == b"nearest":
                rounding = nearest_mode.decode() or ("ceil" if scale < 1 else "floor")
                x = x.take(ROUNDINGS[rounding](at).astype(int), axis, mode="clip")
            else:
                taps = _linear(at) if mode == b"linear" else _cubic(at, cubic_coeff_a)
                x = _blend(x, axis, taps)
    return x


def _blend(x: Array, axis: int, taps: Taps) -> Array:
    parts = [(x.take(index.astype(int), axis, mode="clip"), weight) for index, weight in taps]
    return np.asarray(sum(part * along(weight, "", part, axis) for part, weight in parts))


def _upsample(x: Array, scales: Array, *, mode: bytes) -> Array:
    """Also Resize at opset 10."""
    decline_unless(scales.size == x.ndim, "scales for another rank")
    return _resize(
        x, None, scales, mode=mode, coordinate_transformation_mode=b"asymmetric", nearest_mode=b""
    )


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
    y = np.empty((len(rois), x.shape[1], output_height, output_width), x.dtype)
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
    "Resize": _resize,
    "Resize-10": _upsample,
    "RoiAlign": _roi_align,
    "RoiAlign-15": _roi_align,
    "Upsample-9": _upsample,
}
