"""Operators that make, reshape, cut and join tensors."""

from math import ceil, isfinite, prod

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Ints,
    Table,
    affordable,
    at_least,
    axes_of,
    axis_of,
    axis_set,
    broadcast,
    ints,
    quotient,
    ranked,
    scalar,
    shaped,
)
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import DeclinedError, RejectedError, decline_unless, reject_unless

_LARGEST_VIEW = 1 << 56  # elements: it takes no memory, but numpy must be able to count its bytes


def _reshape(x: Array, shape: Array, *, allowzero: int) -> Array:
    asked = ints(ranked(shape, "shape", 1))
    complaint = f"the shape {list(x.shape)} cannot become {list(asked)}"
    is_valid = min(asked, default=0) >= -1 and asked.count(-1) < 2
    reject_unless(is_valid and (allowzero or all(asked[x.ndim :])), complaint)
    sizes = [size if size or allowzero else x.shape[i] for i, size in enumerate(asked)]
    if -1 in sizes:
        check = decline_unless if allowzero and not x.size else reject_unless  # runtimes guess
        check(known := -prod(sizes), f"{complaint}: -1 stands beside an empty axis")
        sizes[sizes.index(-1)] = x.size // known
    reject_unless(prod(sizes) == x.size, complaint)
    return x.reshape(affordable(sizes, _LARGEST_VIEW))


def flatten(x: Array, *, axis: int) -> Array:
    reject_unless(abs(axis) <= x.ndim, f"axis {axis} is out of range for rank {x.ndim}")
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


def _expand(x: Array, shape: Array) -> Array:
    decline_unless(shape.min(initial=0) >= 0, "runtimes disagree on expanding to a negative size")
    return np.broadcast_to(x, affordable(broadcast(x.shape, ints(shape)), _LARGEST_VIEW))


def _constant_of_shape(shape: Array, value: Array) -> Array:
    reject_unless(shape.ndim, "the shape is a scalar, and must be a list")
    fill = scalar(value, "value", lenient=True)
    return np.broadcast_to(value.dtype.type(fill), affordable(ints(shape), _LARGEST_VIEW))


def _tile(x: Array, repeats: Array) -> Array:
    counts = ints(shaped(repeats, "repeats", x.ndim))
    reject_unless(min(counts, default=0) >= 0, "repeats holds a negative number")
    affordable([size * count for size, count in zip(x.shape, counts, strict=True)])
    return np.tile(x, counts)


def concat(*parts: Array, axis: int) -> Array:
    axis = axis_of(parts[0], axis)
    if len({(p.ndim, p.shape[:axis], p.shape[axis + 1 :]) for p in parts}) > 1:
        decline_unless(all(p.size for p in parts), "onnxruntime ignores the shape of empty parts")
        listed = " and ".join(dict.fromkeys(str(list(part.shape)) for part in parts))
        raise RejectedError(f"the shapes {listed} cannot be joined on axis {axis}")
    return np.concatenate(parts, axis)


def split(
    x: Array, sizes: Array | None = None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> list[Array]:
    length = x.shape[axis_of(x, axis)]
    decline_unless(num_outputs in (None, outputs), "num_outputs is not the number of outputs")
    reject_unless(num_outputs is None or sizes is None, "split and num_outputs are both given")
    if sizes is None or not sizes.size:
        is_even = not length % outputs or num_outputs
        reject_unless(is_even, f"an axis of size {length} has no {outputs} equal parts")
        step = ceil(length / outputs)
        parts = (*[step] * (outputs - 1), length - step * (outputs - 1))
        decline_unless(parts[-1] or not length, "runtimes disagree on an empty last part")
    else:
        parts = ints(ranked(sizes, "split", 1))
    reject_unless(
        len(parts) == outputs and sum(parts) == length and min(parts) >= 0,
        f"an axis of size {length} cannot be split into {outputs} parts of sizes {list(parts)}",
    )
    return np.split(x, np.cumsum(parts[:-1], dtype=int), axis)


def _slice(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    at_least(x, "data", 1)
    for name, operand in ("starts", starts), ("ends", ends), ("axes", axes), ("steps", steps):
        if operand is not None:
            shaped(operand, name, starts.size)
    box = [slice(None)] * x.ndim
    chosen = axes_of(x, ints(axes) or tuple(range(starts.size)))
    strides = ints(steps) or (1,) * starts.size
    for axis, start, end, step in zip(chosen, ints(starts), ints(ends), strides, strict=True):
        reject_unless(step, "steps holds 0")
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            raise DeclinedError("runtimes disagree on a backward slice to the largest integer")
        box[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(box)]


def _pad(
    x: Array, pads: Array, value: Array | None = None, axes: Array | None = None, *, mode: bytes
) -> Array:
    widths = np.zeros((x.ndim, 2), int)
    chosen = range(x.ndim) if axes is None else axes_of(x, ints(ranked(axes, "axes", 1)))
    decline_unless(pads.ndim == 1 and x.ndim, "pads that are no list")
    widths[list(chosen)] = shaped(pads, "pads", 2 * len(chosen)).reshape(2, len(chosen)).T
    cuts = np.maximum(-widths, 0)
    if (cuts.sum(axis=1) > x.shape).any():
        raise DeclinedError("negative pads that remove more than the axis")
    x = x[tuple(slice(a, size - b) for (a, b), size in zip(cuts, x.shape, strict=True))]
    widths += cuts
    affordable([size + sum(more) for size, more in zip(x.shape, widths.tolist(), strict=True)])
    fill = 0 if value is None else scalar(value, "constant_value", lenient=value.size == 1)
    if mode == b"constant":
        return np.pad(x, widths, constant_values=fill)
    decline_unless(x.size, "runtimes disagree on repeating the edge of an empty tensor")
    if mode == b"reflect":
        reject_unless((widths.max(axis=1) < x.shape).all(), "pads reflects more than an axis holds")
        return np.pad(x, widths, "reflect")
    return np.pad(x, widths, "edge" if mode == b"edge" else "wrap")


def _range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    reject_unless(step, "delta is 0")
    decline_unless(isfinite(count := (last - first) / step), "a range without end")
    return np.asarray(first + np.arange(*affordable([max(ceil(count), 0)])) * step)


def _depth_to_space(x: Array, *, blocksize: int, mode: bytes) -> Array:
    (n, c, h, w), b = ranked(x, "input", 4).shape, blocksize
    quotient(c, "the channels", b * abs(b), "blocksize squared")
    if mode == b"DCR":
        blocks = x.reshape(n, b, b, c // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c // b**2, h * b, w * b)


def _space_to_depth(x: Array, *, blocksize: int, mode: bytes = b"DCR") -> Array:
    (n, c, h, w), b = ranked(x, "input", 4).shape, blocksize
    rows, columns = (quotient(size, "a side", b, "blocksize") for size in (h, w))
    order = (0, 3, 5, 1, 2, 4) if mode == b"DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape(n, c, rows, b, columns, b).transpose(order)
    return blocks.reshape(n, c * b * b, rows, columns)


def _trilu(x: Array, k: Array | None = None, *, upper: int) -> Array:
    reach = sum(at_least(x, "input", 2).shape[-2:])
    diagonal = 0 if k is None else min(max(scalar(k, "k"), -reach), reach)
    return (np.triu if upper else np.tril)(x, diagonal)


def _eye_like(x: Array, *, k: int, dtype: int = 0) -> Array:
    rows, columns = ranked(x, "input", 2).shape
    return np.eye(rows, columns, k, dtypes.dtype(dtype).numpy if dtype else x.dtype)


def _squeeze(x: Array, axes: Array | None = None) -> Array:
    for axis in (chosen := axis_set(x, axes)):
        reject_unless(x.shape[axis] == 1, f"axis {axis} has size {x.shape[axis]}, and must have 1")
    return x.squeeze(chosen or None)


def _unsqueeze(x: Array, axes: Array) -> Array:
    return np.expand_dims(x, axes_of(x, ints(axes), more=axes.size))


def _transpose(x: Array, *, perm: Ints | None = None) -> Array:
    if perm is not None and sorted(perm) != list(range(x.ndim)):
        raise RejectedError(f"perm is {list(perm)}, and the data has rank {x.ndim}")
    return x.transpose(perm)


KERNELS: Table = {
    "Concat": concat,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "EyeLike": _eye_like,
    "Flatten": flatten,
    "Identity": lambda x: x,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda x, *, start, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.int64(x.size),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": _trilu,
    "Unsqueeze": _unsqueeze,
}
