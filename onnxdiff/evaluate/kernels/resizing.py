"""Resize and Upsample. Coordinates are float32, as in onnxruntime: doubles pick other pixels."""

from math import ceil
from typing import NamedTuple

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Ints,
    Table,
    affordable,
    along,
    axes_of,
    ints,
    shaped,
)
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import decline_unless, reject_unless


class _Axis(NamedTuple):
    size: int
    length: int  # of the result
    scale: np.float32
    start: np.float32  # of the region to crop, as a share of the axis
    end: np.float32


def _cropped(i: Array, a: _Axis) -> Array:
    if a.length == 1:
        return np.asarray(i + (a.start + a.end) / 2 * (a.size - 1))
    return np.asarray(a.start * (a.size - 1) + i * (a.end - a.start) * (a.size - 1) / (len(i) - 1))


def _symmetric(i: Array, a: _Axis) -> Array:
    return np.asarray(a.size / 2 * (1 - a.length / (a.scale * a.size)) + (i + 0.5) / a.scale - 0.5)


COORDINATES: Table = {
    "align_corners": lambda i, a: i * (a.size - 1) / max(a.length - 1, 1),
    "asymmetric": lambda i, a: i / a.scale,
    "half_pixel": lambda i, a: (i + 0.5) / a.scale - 0.5,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda i, a: (i + 0.5) / a.scale - 0.5 if a.length > 1 else i,
    "tf_crop_and_resize": _cropped,
    "tf_half_pixel_for_nn": lambda i, a: (i + 0.5) / a.scale,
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


def _cubic(d: Array, a: float) -> Array:
    far = np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0)
    return np.asarray(np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, far))


def _interpolated(
    x: Array, axis: int, at: Array, cubic: float | None, stretch: float, exclude_outside: int
) -> Array:
    """A weighted mean of the pixels around each place. `stretch` widens the filter."""
    reach = ceil(stretch * (1 if cubic is None else 2))
    places = np.floor(at) + np.arange(1 - reach, reach + 1, dtype=np.float32)[:, None]
    distances = np.abs(places - at) / stretch
    weights = np.maximum(1 - distances, 0) if cubic is None else _cubic(distances, cubic)
    if exclude_outside:
        weights = weights * ((places >= 0) & (places < x.shape[axis]))
    taps = zip(places.astype(int), weights / weights.sum(0), strict=True)
    parts = ((x.take(index, axis, mode="clip"), weight) for index, weight in taps)
    return np.asarray(sum(part * along(weight, "", part, axis) for part, weight in parts))


def _targets(
    before: Array, scales: Array | None, sizes: Array | None, policy: bytes
) -> tuple[Ints, Array]:
    """The size and the scale of each resized axis."""
    if scales is not None and scales.size:
        reject_unless(not ints(sizes), "scales and sizes are both given")
        decline_unless(scales.ndim == 1 and np.isfinite(scales).all(), "scales that are no list")
        reject_unless(shaped(scales, "scales", len(before)).min() > 0, "scales must be positive")
        return tuple(map(int, before * scales)), scales
    check = reject_unless if policy == b"stretch" else decline_unless
    check(len(after := ints(sizes)) == len(before), "sizes needs one for each axis")
    scales = np.where(before, np.array(after, np.float32) / before, 1)
    if policy == b"stretch":
        return after, scales
    decline_unless(min(after) > 0 and (scales != 1).all(), "runtimes disagree on the aspect ratio")
    scales = np.full_like(scales, scales.min() if policy == b"not_larger" else scales.max())
    return tuple(map(int, before * scales + 0.5)), scales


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
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: bytes = b"stretch",
) -> Array:
    decline_unless(x.ndim and all(x.shape[x.ndim > 2 :]), "runtimes disagree on resizing no pixels")
    decline_unless(mode == b"nearest" or x.dtype.kind == "f", "interpolating integers")
    reject_unless(mode != b"nearest" or not antialias, "antialias is set for the nearest pixel")
    reject_unless(mode == b"cubic" or antialias or not exclude_outside, "exclude_outside is set")
    chosen = axes_of(x, axes) or tuple(range(x.ndim))
    before = np.array([x.shape[axis] for axis in chosen], np.float32)
    after, scales = _targets(before, scales, sizes, keep_aspect_ratio_policy)
    affordable([dict(zip(chosen, after, strict=True)).get(i, n) for i, n in enumerate(x.shape)])
    decline_unless(np.array_equal(before == 0, np.equal(after, 0)), "resizing to no pixels")
    moved = {axis for axis, scale in zip(chosen, scales, strict=True) if scale != 1}
    is_covered = mode == b"nearest" or any(map(moved.issubset, _INTERPOLATED[mode].get(x.ndim, [])))
    decline_unless(is_covered, "onnxruntime interpolates along only some axes")
    starts, ends, is_inside = np.zeros_like(before), np.ones_like(before), np.array(True)
    if crops := coordinate_transformation_mode == b"tf_crop_and_resize":
        decline_unless(roi is not None and roi.shape == (2 * len(chosen),), "no region to crop")
        starts, ends = np.reshape(np.asarray(roi, np.float32), (2, -1))
        is_whole = (starts == 0) & (ends == 1)
        decline_unless((is_whole | (before != after)).all(), "a crop that keeps the size")
        decline_unless(np.isfinite(ends - starts).all(), "a region without end")
    if tuple(before) == after:
        return x
    for axis, length, scale, start, end in zip(chosen, after, scales, starts, ends, strict=True):
        if (a := _Axis(x.shape[axis], length, scale, start, end)).scale == 1:
            continue
        place = COORDINATES[coordinate_transformation_mode.decode()]
        at = place(np.arange(a.length, dtype=np.float32), a)
        if mode == b"nearest":
            rounding = nearest_mode.decode() or ("ceil" if a.scale < 1 else "floor")
            x = x.take(ROUNDINGS[rounding](at).astype(int), axis, mode="clip")
        else:
            stretch = max(1 / float(a.scale), 1) if antialias else 1
            cubic = cubic_coeff_a if mode == b"cubic" else None
            x = _interpolated(x, axis, at, cubic, stretch, exclude_outside)
        is_inside = is_inside & along((at >= 0) & (at <= a.size - 1), "", x, axis)
    return np.where(is_inside, x, extrapolation_value) if crops else x


def _upsample(x: Array, scales: Array, *, mode: bytes) -> Array:
    """Also Resize at opset 10."""
    decline_unless(scales.size == x.ndim, "scales for another rank")
    return _resize(
        x, None, scales, mode=mode, coordinate_transformation_mode=b"asymmetric", nearest_mode=b""
    )


KERNELS: Table = {"Resize": _resize, "Resize-10": _upsample, "Upsample-9": _upsample}
