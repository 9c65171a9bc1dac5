"""Keeps evaluation within bounded memory, however large the weights are."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.tensors import tile_shape, tiles, whole
from onnxdiff.ir.graph import Op, Value
from onnxdiff.ir.refusals import decline_unless, reject_unless
from onnxdiff.ir.views.basic import View

LARGEST_TENSOR = 1 << 24  # elements: 64 MB of float32
_STREAMED = 1 << 20  # a larger weight is read this many elements at a time


class LowRank(NamedTuple):
    """The matrix `left @ right`, which is never multiplied out."""

    left: Array
    right: Array


type Weight = View | LowRank

# The elements that an op makes from the numbers in its operands, which a probe may make huge.
_DEMANDS: dict[str, Callable[..., Any]] = {
    "ConstantOfShape": lambda shape, *_: shape.prod(dtype=float),
    "Expand": lambda x, shape, *_: shape.prod(dtype=float),
    "OneHot": lambda indices, depth, *_: indices.size * depth.max(initial=0),
    "Pad": lambda x, pads, *_: x.size / max(x.shape, default=1) * pads.clip(0).sum(dtype=float),
    "Range": lambda start, stop, step: ((stop * 1.0 - start) / np.where(step, step, 1)).sum(),
    "Resize": lambda x, roi, scales=None, sizes=None: (
        x.size * scales.prod(dtype=float) if sizes is None else sizes.prod(dtype=float)
    ),
    "Tile": lambda x, repeats, *_: x.size * repeats.prod(dtype=float),
}


def require_bounded(op: Op, operands: Sequence[Array | None]) -> None:
    if (demand := _DEMANDS.get(op.op)) and len(operands) >= 2 + (op.op in ("Range", "Resize")):
        decline_unless(demand(*operands) <= LARGEST_TENSOR, "its result is too large")


def is_streamed(op: Op, value: Value) -> bool:
    """Whether `run` takes this constant operand as a view."""
    if not (view := value.constant) or view.size <= _STREAMED or len(view.shape) != 2:
        return False
    is_table = op.op == "Gather" and op.kind.attributes["axis"] == 0 and value is not op.input(1)
    return is_table or (op.op == "MatMul" and value is not op.input(0))


def run(op: Op, operands: Sequence[Any]) -> Array:
    """A Gather from a large table, or a MatMul with a large or low-rank weight."""
    if op.op == "Gather":
        return _rows(*operands)
    x, weight = operands
    depth = len(weight.left) if isinstance(weight, LowRank) else weight.shape[0]
    reject_unless(x.shape[-1:] == (depth,), f"{list(x.shape)} does not fit {depth} rows of weights")
    rows = x.reshape(-1, depth)
    if isinstance(weight, LowRank):
        y = rows @ weight.left @ weight.right
    else:
        y = np.zeros((len(rows), weight.shape[1]), x.dtype)
        for box in tiles(weight.shape, tile_shape(weight.shape, weight.order, _STREAMED)):
            y[:, box[1]] += rows[:, box[0]] @ weight.read(box)
    return np.asarray(y, x.dtype).reshape(*x.shape[:-1], y.shape[1])


def _rows(table: View, indices: Array) -> Array:
    count, columns = table.shape[0], whole(table.shape)[1]
    reject_unless(((-count <= indices) & (indices < count)).all(), "an index is out of range")
    decline_unless(prod((indices.size, columns.stop)) <= LARGEST_TENSOR, "its result is too large")
    distinct, places = np.unique(indices % count, return_inverse=True)
    rows = np.empty((len(distinct), columns.stop), table.dtype.computed_as)
    for row, index in zip(rows, distinct.tolist(), strict=True):
        row[:] = table.read((slice(index, index + 1), columns))[0]
    return rows[places.reshape(indices.shape)]
