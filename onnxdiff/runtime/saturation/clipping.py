"""What clipping each pair of products to 16 bits adds to a node's integer sums."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.graph import Attributes

_LOW, _HIGH = -(1 << 15), (1 << 15) - 1
_TILE = 1 << 20  # elements


def of_product(codes: Array, weight: Array) -> Array:
    """For uint8 `codes` [..., K] times an int8 `weight` [K, N].

    Few pairs of weights can reach the limit, even with the largest codes that they meet. Only
    those are multiplied out.
    """
    depth, width = weight.shape
    columns = np.ascontiguousarray(codes.reshape(-1, depth).T)
    errors = np.zeros((width, columns.shape[1]), np.float32)
    largest = columns.max(axis=1, initial=0, keepdims=True).astype(np.int32)
    step, most = 2 * max(1, _TILE // width), max(1, _TILE // max(1, columns.shape[1]))
    for start in range(0, depth - 1, step):
        rows = slice(start, min(start + step, depth - depth % 2))
        bounds = largest[rows] * weight[rows]
        targets, pairs = np.nonzero(np.abs(bounds[0::2] + bounds[1::2]).T > _HIGH)
        for at in range(0, len(pairs), most):
            n, k = targets[at : at + most], start + 2 * pairs[at : at + most]
            sums = sum(columns[i] * weight[i, n, None].astype(np.int32) for i in (k, k + 1))
            distinct, firsts = np.unique(n, return_index=True)
            errors[distinct] += np.add.reduceat(np.clip(sums, _LOW, _HIGH) - sums, firsts)
    return errors.T.reshape(*codes.shape[:-1], width)


def of_convolution(codes: Array, zero: int, weight: Array, attributes: Attributes) -> Array:
    """With the channels last, which is also the order in which onnxruntime pairs the products."""
    windows, groups = (
        _windows(codes, zero, weight.shape[2:], attributes),
        attributes.get("group", 1),
    )
    positions, depth = windows.shape[: codes.ndim - 1], prod(weight.shape[1:])
    inputs, filters = np.split(windows, groups, -1), np.split(np.moveaxis(weight, 1, -1), groups)
    parts = [
        of_product(x.reshape(*positions, depth), w.reshape(-1, depth).T)
        for x, w in zip(inputs, filters, strict=True)
    ]
    return np.concatenate(parts, -1)


def _windows(codes: Array, zero: int, kernel: tuple[int, ...], attributes: Attributes) -> Array:
    """[batch, *positions, *kernel, channels]"""
    rank = len(kernel)
    strides, dilations = (attributes.get(name) or (1,) * rank for name in ("strides", "dilations"))
    spans = (np.array(kernel) - 1) * dilations + 1
    pads = np.reshape(attributes.get("pads") or (0,) * 2 * rank, (2, rank))
    if (mode := attributes.get("auto_pad", b"")).startswith(b"SAME"):
        sizes = np.array(codes.shape[2:])
        total = np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0)
        before = (total + (mode == b"SAME_LOWER")) // 2
        pads = np.array([before, total - before])
    padded = np.pad(codes, [(0, 0), (0, 0), *pads.T.tolist()], constant_values=zero)
    view = sliding_window_view(padded, spans.tolist(), tuple(range(2, 2 + rank)))
    picked = view[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]
    return np.moveaxis(picked, 1, -1)
