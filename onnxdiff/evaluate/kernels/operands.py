"""What all kernels share. A kernel takes operands by position and attributes by keyword."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from onnxdiff.inspection.dtypes import Array

Table = dict[str, Callable[..., Any]]
Ints = tuple[int, ...]


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def ints(operand: Array | None) -> Ints:
    """A list operand, such as a shape or some axes. An absent one is empty."""
    if operand is None:
        return ()
    require(operand.dtype.kind == "i", "expected integers")
    if operand.ndim > 1:
        raise NotImplementedError("onnxruntime takes a matrix for a list in only some operators")
    return tuple(operand.reshape(-1).tolist())


def axis_set(x: Array, axes: Array | None) -> Ints:
    """The axes to reduce or squeeze, which may be given twice."""
    require(axes is None or axes.ndim == 1, "expected a list of axes")
    return tuple({axis_of(x, axis) for axis in ints(axes)})


def axis_of(x: Array, axis: int) -> int:
    return normalize_axis_index(axis, x.ndim)


def axes_of(x: Array, axes: Ints) -> Ints:
    return normalize_axis_tuple(axes, x.ndim)


def along(vector: Array, x: Array, axis: int = 1) -> Array:
    """`vector`, which has one value for each index of `axis`, shaped to broadcast against `x`."""
    require(vector.shape == (x.shape[axis],), "expected one value for each channel")
    return vector.reshape(-1, *[1] * (x.ndim - axis_of(x, axis) - 1))


def onto(operand: Array, x: Array) -> Array:
    """Broadcasting in one direction only."""
    return np.broadcast_to(operand, x.shape)
