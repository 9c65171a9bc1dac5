"""Operators that make, reshape, cut and join tensors."""

from math import ceil, prod

import numpy as np

from onnxdiff.evaluate.kernels.operands import Ints, Table, axes_of, axis_set, ints, require
from onnxdiff.inspection.dtypes import Array


def _reshape(x: Array, shape: Array, *, allowzero: int) -> Array:
    require(shape.ndim == 1 and shape.min(initial=0) >= -1, "invalid shape")
    return x.reshape(
        [size if size or allowzero else x.shape[i] for i, size in enumerate(ints(shape))]
    )


def flatten(x: Array, *, axis: int) -> Array:
    require(abs(axis) <= x.ndim, "axis out of range")
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


def _expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, ints(shape)))


def _tile(x: Array, repeats: Array) -> Array:
    require(repeats.shape == (x.ndim,), "expected one repeat for each axis")
    return np.tile(x, ints(repeats))


def _concat(*parts: Array, axis: int) -> Array:
    try:
        return np.concatenate(parts, axis)
    except ValueError:
        if all(part.size for part in parts):
            raise
        raise NotImplementedError("onnxruntime ignores the shape of some empty parts") from None


def _split(x: Array, sizes: Array | None = None, *, axis: int, outputs: int) -> list[Array]:
    length = x.shape[axis]
    step = ceil(length / outputs)
    parts = ints(sizes) or (*[step] * (outputs - 1), length - step * (outputs - 1))
    require(len(parts) == outputs and sum(parts) == length and min(parts) >= 0, "invalid split")
    return np.split(x, np.cumsum(parts[:-1], dtype=int), axis)


def _slice(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    require(x.ndim and starts.ndim == ends.ndim == 1, "expected lists of starts and ends")
    box = [slice(None)] * x.ndim
    chosen = axes_of(x, ints(axes) or tuple(range(starts.size)))
    strides = ints(steps) or (1,) * starts.size
    for axis, start, end, step in zip(chosen, ints(starts), ints(ends), strides, strict=True):
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            raise NotImplementedError(
                "runtimes disagree on a backward slice to the largest integer"
            )
        box[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(box)]


def _pad(
    x: Array, pads: Array, value: Array | None = None, axes: Array | None = None, *, mode: bytes
) -> Array:
    widths = np.zeros((x.ndim, 2), int)
    chosen = range(x.ndim) if axes is None else axes_of(x, ints(axes))
    widths[list(chosen)] = pads.reshape(2, len(chosen)).T
    cuts = np.maximum(-widths, 0)
    if (cuts.sum(axis=1) > x.shape).any():
        raise NotImplementedError("negative pads that remove more than the axis")
    x = x[tuple(slice(a, size - b) for (a, b), size in zip(cuts, x.shape, strict=True))]
    widths += cuts
    if mode == b"constant":
        return np.pad(x, widths, constant_values=0 if value is None else value.item())
    if not x.size:
        raise NotImplementedError("runtimes disagree on repeating the edge of an empty tensor")
    if mode == b"reflect":
        require((widths.max(axis=1) < x.shape).all(), "pads exceed the axis")
        return np.pad(x, widths, "reflect")
    return np.pad(x, widths, "edge" if mode == b"edge" else "wrap")


def _range(start: Array, limit: Array, delta: Array, *, stash_type: int) -> Array:
    count = ceil((limit - start).item() / delta.item())
    return np.asarray(start.item() + np.arange(count) * delta.item())


def _depth_to_space(x: Array, *, blocksize: int, mode: bytes) -> Array:
    (n, c, h, w), b = x.shape, blocksize
    if mode == b"DCR":
        blocks = x.reshape(n, b, b, c // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c // b**2, h * b, w * b)


def _space_to_depth(x: Array, *, blocksize: int, mode: bytes) -> Array:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == b"DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape(n, c, h // b, b, w // b, b).transpose(order)
    return blocks.reshape(n, c * b * b, h // b, w // b)


def _trilu(x: Array, k: Array | None = None, *, upper: int) -> Array:
    require(x.ndim >= 2, "expected matrices")
    return (np.triu if upper else np.tril)(x, 0 if k is None else k.item())


def _transpose(x: Array, *, perm: Ints | None = None) -> Array:
    return x.transpose(perm)


KERNELS: Table = {
    "Concat": _concat,
    "ConstantOfShape": lambda shape, value: np.broadcast_to(value.reshape(()), ints(shape)),
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": flatten,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda x, *, start, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.int64(x.size),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": lambda x, axes=None: x.squeeze(axis_set(x, axes) or None),
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": _trilu,
    "Unsqueeze": lambda x, axes: np.expand_dims(x, ints(axes)),
}
