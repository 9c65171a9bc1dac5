"""Convolutions and pools. onnx.reference is slow on these, and wrong on uneven pads and groups."""

from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxdiff.evaluate.kernels.operands import Ints, Table, along, require
from onnxdiff.evaluate.kernels.reductions import integer_product
from onnxdiff.inspection.dtypes import Array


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

    def padded_by(self, total: int, auto_pad: bytes) -> "_Axis":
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
        raise NotImplementedError("runtimes disagree on SAME padding with gaps between windows")
    return [a.padded_by(max(total, 0), auto_pad) for a, total in zip(axes, totals, strict=True)]


def _padded(x: Array, widths: list[tuple[int, int]], fill: Any) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill) if np.any(widths) else x


def _part(x: Array, spans: list[slice]) -> Array:
    return x[(slice(None), slice(None), *spans)]


def _windows(padded: Array, axes: list[_Axis]) -> Array:
    """A view shaped [batch, channel, *taps, *positions]."""
    spatial = tuple(range(2, padded.ndim))
    view = sliding_window_view(padded, [axis.span for axis in axes], spatial)
    steps = [axis.stride for axis in axes] + [axis.dilation for axis in axes]
    view = _part(view, [slice(None, None, step) for step in steps])
    return np.moveaxis(view, range(padded.ndim, view.ndim), spatial)


def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    auto_pad: bytes = b"NOTSET",
    **window: Ints,
) -> Array:
    require(x.shape[1] == w.shape[1] * group, "the weight does not fit the channels")
    axes = _sliding_axes(x, w.shape[2:], auto_pad, spare=1, **window)
    windows = _windows(_padded(x, [(a.before, a.after) for a in axes], 0), axes)
    positions, depth = windows.shape[x.ndim :], prod(w.shape[1:])
    columns = windows.reshape(len(x), group, depth, prod(positions))
    y = (w.reshape(group, len(w) // group, depth) @ columns).reshape(len(x), len(w), *positions)
    return np.asarray(y if bias is None else y + along(bias, y))


def _conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int,
    auto_pad: bytes,
    output_padding: Ints = (),
    **window: Ints,
) -> Array:
    require(x.shape[1] == len(w), "the weight does not fit the channels")
    axes = _axes(x, w.shape[2:], **window)
    extras = output_padding or (0,) * len(axes)
    sizes = [
        (a.size - 1) * a.stride + a.span + extra for a, extra in zip(axes, extras, strict=True)
    ]
    if auto_pad != b"NOTSET":
        totals = [max(0, size - a.size * a.stride) for a, size in zip(axes, sizes, strict=True)]
        axes = [a.padded_by(total, auto_pad) for a, total in zip(axes, totals, strict=True)]
    y = np.zeros((len(x), w.shape[1] * group, *sizes), x.dtype)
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
    require(all(y.shape[2:]), "the pads leave no output")
    return np.asarray(y if bias is None else y + along(bias, y))


def _pool(combine: np.ufunc, padded: Array, axes: list[_Axis], ceil_mode: int, fill: Any) -> Array:
    require(all(max(a.before, a.after) < a.taps for a in axes), "pads exceed the kernel")
    if any(a.size + a.before + a.after < a.span or a.size < a.dilation for a in axes):
        raise NotImplementedError("runtimes disagree on a window that is larger than the input")
    if ceil_mode:
        padded = _padded(padded, [(0, axis.overhang()) for axis in axes], fill)
    windows = _windows(padded, axes)
    return reduce(combine, (windows[:, :, *tap] for tap in np.ndindex(*[a.taps for a in axes])))


def _max_pool(
    x: Array, *, ceil_mode: int, storage_order: int, outputs: int, **window: Any
) -> Array:
    if outputs > 1:
        raise NotImplementedError("the indices of MaxPool")
    axes = _sliding_axes(x, **window)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    padded = _padded(x, [(a.before, a.after) for a in axes], lowest)
    return _pool(np.maximum, padded, axes, ceil_mode, lowest)


def _average_pool(x: Array, *, ceil_mode: int, count_include_pad: int, **window: Any) -> Array:
    axes = _sliding_axes(x, **window)
    widths = [(a.before, a.after) for a in axes]
    counted = _padded(np.ones_like(x[:1, :1]), widths, bool(count_include_pad))
    total, count = (_pool(np.add, a, axes, ceil_mode, 0) for a in (_padded(x, widths, 0), counted))
    return np.asarray(total / count)


def _spatial(x: Array) -> Ints:
    require(x.ndim > 2, "expected spatial axes")
    return tuple(range(2, x.ndim))


KERNELS: Table = {
    "AveragePool": _average_pool,
    "Conv": conv,
    "ConvInteger": partial(integer_product, conv),
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": lambda x: x.mean(_spatial(x), keepdims=True),
    "GlobalMaxPool": lambda x: x.max(_spatial(x), keepdims=True),
    "MaxPool": _max_pool,
}
