"""Convolutions and pools. onnx.reference is slow on these, and wrong on uneven pads and groups."""

from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxdiff.evaluate.kernels.operands import (
    Ints,
    Table,
    affordable,
    along,
    at_least,
    quotient,
    ranked,
    shaped,
)
from onnxdiff.evaluate.kernels.reductions import integer_product
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import DeclinedError, decline_unless, reject_unless


class _Axis(NamedTuple):
    """How a window moves along one spatial axis."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def padded_by(self, total: int, auto_pad: bytes) -> _Axis:
        before = total // 2 if auto_pad == b"SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)

    def overhang(self) -> int:
        """The further padding that `ceil_mode` needs for one last, partial window."""
        last = -(-(self.size + self.before + self.after - self.span) // self.stride) * self.stride
        is_inside = last < self.size + self.before
        return last + self.span - self.size - self.before - self.after if is_inside else 0


def _axes(
    x: Array, kernel_shape: Ints, strides: Ints = (), dilations: Ints = (), pads: Ints = ()
) -> list[_Axis]:
    rank = len(kernel_shape)
    ones, pads = (1,) * rank, pads or (0,) * 2 * rank
    ranked(x, "X", rank + 2)
    decline_unless(rank and all(x.shape[1:]), "runtimes disagree on an image without pixels")
    for name, values, length, least in (
        ("kernel_shape", kernel_shape, rank, 1),
        ("strides", strides or ones, rank, 1),
        ("dilations", dilations or ones, rank, 1),
        ("pads", pads, 2 * rank, 0),
    ):
        is_valid = len(values) == length and min(values) >= least
        check = reject_unless if len(values) < length else decline_unless  # some layers allow more
        check(is_valid, f"{name} is {list(values)}, and needs {length} values from {least}")
    columns = (
        x.shape[2:],
        kernel_shape,
        strides or ones,
        dilations or ones,
        pads[:rank],
        pads[rank:],
    )
    return [_Axis(*row) for row in zip(*columns, strict=True)]


def _sliding_axes(
    x: Array, kernel_shape: Ints, auto_pad: bytes, spare: int = 0, **window: Any
) -> list[_Axis]:
    """`spare` is how many elements SAME padding may leave unread at the end of an axis."""
    axes = _axes(x, kernel_shape, **window)
    if auto_pad == b"NOTSET":
        return axes
    totals = [(a.size - 1) // a.stride * a.stride + a.span - a.size for a in axes]
    if min(totals) < -spare:
        raise DeclinedError("runtimes disagree on SAME padding with gaps between windows")
    return [a.padded_by(max(total, 0), auto_pad) for a, total in zip(axes, totals, strict=True)]


def _padded(x: Array, widths: list[tuple[int, int]], fill: Any) -> Array:
    if not np.any(widths):
        return x
    affordable(
        [*x.shape[:2], *(n + sum(more) for n, more in zip(x.shape[2:], widths, strict=True))]
    )
    return np.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)


def _part(x: Array, spans: list[slice]) -> Array:
    return x[(slice(None), slice(None), *spans)]


def _windows(padded: Array, axes: list[_Axis]) -> Array:
    """A view shaped [batch, channel, *taps, *positions]."""
    spatial = tuple(range(2, padded.ndim))
    view = sliding_window_view(padded, [axis.span for axis in axes], spatial)
    steps = [axis.stride for axis in axes] + [axis.dilation for axis in axes]
    view = _part(view, [slice(None, None, step) for step in steps])
    return np.moveaxis(view, range(padded.ndim, view.ndim), spatial)


def _taps_of(w: Array, kernel_shape: Ints) -> Ints:
    decline_unless(at_least(w, "W", 3).size, "an empty weight")
    return (shaped(w, "W", None, None, *kernel_shape) if kernel_shape else w).shape[2:]


def _check_channels(x: Array, needed: int, w: Array, group: int) -> None:
    reject_unless(x.shape[1] == needed, f"X has {x.shape[1]} channels, and W needs {needed}")
    quotient(len(w), "the first axis of W", group, "group")


def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    auto_pad: bytes = b"NOTSET",
    kernel_shape: Ints = (),
    **window: Ints,
) -> Array:
    axes = _sliding_axes(x, _taps_of(w, kernel_shape), auto_pad, spare=1, **window)
    _check_channels(x, w.shape[1] * group, w, group)
    for a in axes:
        length = a.size + a.before + a.after
        reject_unless(length >= a.span, f"the kernel spans {a.span}, and the axis has {length}")
    windows = _windows(_padded(x, [(a.before, a.after) for a in axes], 0), axes)
    positions, depth = windows.shape[x.ndim :], prod(w.shape[1:])
    columns = windows.reshape(len(x), group, depth, prod(positions))
    y = (w.reshape(group, len(w) // group, depth) @ columns).reshape(len(x), len(w), *positions)
    return np.asarray(y if bias is None else y + along(bias, "B", y))


def _conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int,
    auto_pad: bytes,
    output_padding: Ints = (),
    kernel_shape: Ints = (),
    **window: Ints,
) -> Array:
    axes = _axes(x, _taps_of(w, kernel_shape), **window)
    _check_channels(x, len(w), w, group)
    extras = output_padding or (0,) * len(axes)
    reject_unless(len(extras) == len(axes), "output_padding needs one value for each axis")
    is_plain = all(0 <= n < max(a.stride, a.dilation) for n, a in zip(extras, axes, strict=True))
    decline_unless(is_plain, "output_padding beyond the stride")
    sizes = [
        (a.size - 1) * a.stride + a.span + extra for a, extra in zip(axes, extras, strict=True)
    ]
    if auto_pad != b"NOTSET":
        totals = [max(0, size - a.size * a.stride) for a, size in zip(axes, sizes, strict=True)]
        axes = [a.padded_by(total, auto_pad) for a, total in zip(axes, totals, strict=True)]
    y = np.zeros(affordable((len(x), w.shape[1] * group, *sizes)), x.dtype)
    depth = len(w) // group
    parts = w.reshape(group, depth, -1).mT @ x.reshape(len(x), group, depth, prod(x.shape[2:]))
    parts = parts.reshape(*y.shape[:2], *w.shape[2:], *x.shape[2:])
    for tap in np.ndindex(w.shape[2:]):
        reached = [
            slice(i * a.dilation, i * a.dilation + (a.size - 1) * a.stride + 1, a.stride)
            for i, a in zip(tap, axes, strict=True)
        ]
        _part(y, reached)[...] += parts[:, :, *tap]
    y = _part(
        y, [slice(a.before, max(0, size - a.after)) for a, size in zip(axes, sizes, strict=True)]
    )
    reject_unless(all(y.shape[2:]), "the pads leave no output")
    return np.asarray(y if bias is None else y + along(bias, "B", y))


def _taps(padded: Array, axes: list[_Axis], ceil_mode: int, fill: Any) -> list[Array]:
    """What each element of a pool's window sees, at all positions."""
    decline_unless(ceil_mode in (0, 1), "runtimes disagree on this ceil_mode")
    reject_unless(all(max(a.before, a.after) < a.taps for a in axes), "pads exceed the kernel")
    if any(a.size + a.before + a.after < a.span or a.size < a.dilation for a in axes):
        raise DeclinedError("runtimes disagree on a window that is larger than the input")
    if ceil_mode:
        padded = _padded(padded, [(0, axis.overhang()) for axis in axes], fill)
    windows = _windows(padded, axes)
    return [windows[:, :, *tap] for tap in np.ndindex(*[a.taps for a in axes])]


def _max_pool(
    x: Array, *, kernel_shape: Ints, ceil_mode: int, storage_order: int, outputs: int, **window: Any
) -> list[Array]:
    axes = _sliding_axes(x, kernel_shape, **window)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    widths = [(a.before, a.after) for a in axes]
    taps = _taps(_padded(x, widths, lowest), axes, ceil_mode, lowest)
    y = reduce(np.maximum, taps)
    if outputs == 1:
        return [y]
    places = np.arange(x.size).reshape(x.shape)
    if storage_order:  # the spatial axes count from the first
        spatial = range(x.ndim - 1, 1, -1)
        places = places.reshape(x.transpose(0, 1, *spatial).shape).transpose(0, 1, *spatial)
    first = np.full(y.shape, -1, np.int64)
    for tap, at in zip(taps, _taps(_padded(places, widths, -1), axes, ceil_mode, -1), strict=True):
        first = np.where((first < 0) & (tap == y), at, first)
    return [y, first]


def _average_pool(
    x: Array, *, kernel_shape: Ints, ceil_mode: int, count_include_pad: int, **window: Any
) -> Array:
    axes = _sliding_axes(x, kernel_shape, **window)
    widths = [(a.before, a.after) for a in axes]
    counted = _padded(np.ones((1, 1, *x.shape[2:]), x.dtype), widths, bool(count_include_pad))
    total, count = (
        reduce(np.add, _taps(a, axes, ceil_mode, 0)) for a in (_padded(x, widths, 0), counted)
    )
    return np.asarray(total / count)


def _lp_pool(x: Array, *, kernel_shape: Ints, ceil_mode: int, p: int, **window: Any) -> Array:
    axes = _sliding_axes(x, kernel_shape, **window)
    powers = _padded(np.abs(x) ** p, [(a.before, a.after) for a in axes], 0)
    return np.asarray(reduce(np.add, _taps(powers, axes, ceil_mode, 0)) ** (1 / p))


def _spatial(x: Array) -> Ints:
    decline_unless(all(at_least(x, "X", 3).shape[1:]), "runtimes disagree on pooling no pixels")
    return tuple(range(2, x.ndim))


KERNELS: Table = {
    "AveragePool": _average_pool,
    "Conv": conv,
    "ConvInteger": partial(integer_product, conv),
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": lambda x: x.mean(_spatial(x), keepdims=True),
    "GlobalMaxPool": lambda x: x.max(_spatial(x), keepdims=True),
    "GlobalLpPool": lambda x, *, p: (np.abs(x) ** p).sum(_spatial(x), keepdims=True) ** (1 / p),
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
}
