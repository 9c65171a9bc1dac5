"""Operators on sequences. A sequence is a vector of dtype object, whose items are arrays."""

from collections.abc import Sequence

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Table,
    axis_of,
    scalar,
)
from onnxdiff.evaluate.kernels.shapes import concat, split
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import decline_unless, reject_unless


def sequence(items: Sequence[Array]) -> Array:
    reject_unless(len({item.dtype for item in items}) < 2, "the tensors differ in type")
    return np.fromiter(items, object, len(items))


def _empty(*, dtype: int = 1) -> Array:
    decline_unless(dtypes.dtype(dtype).bits, "a sequence of an unknown type")
    return sequence([])


def _position(items: Array, position: Array, spare: int = 0) -> int:
    at = scalar(position, "position", lenient=True)
    fits = -len(items) <= at < len(items) + spare
    reject_unless(fits, f"position is {at}, and the sequence has {len(items)} tensors")
    return int(at + len(items) if at < 0 else at)


def _insert(items: Array, tensor: Array, position: Array | None = None) -> Array:
    at = len(items) if position is None else _position(items, position, spare=1)
    return sequence([*items[:at], tensor, *items[at:]])


def _erase(items: Array, position: Array | None = None) -> Array:
    decline_unless(len(items) or position is not None, "erasing from an empty sequence")
    return np.delete(items, -1 if position is None else _position(items, position))


def _split(x: Array, sizes: Array | None = None, *, axis: int, keepdims: int) -> Array:
    length = x.shape[axis_of(x, axis)]
    if sizes is not None and sizes.ndim:
        decline_unless(sizes.size and sizes.ndim == 1, "a split that is no list of sizes")
        return sequence(split(x, sizes, axis=axis, outputs=len(sizes)))
    reject_unless((step := 1 if sizes is None else sizes.item()) > 0, "split must be positive")
    parts = np.split(x, range(step, length, step), axis) if length else []
    decline_unless(keepdims or sizes is None, "runtimes disagree on keepdims beside split")
    return sequence(parts if keepdims else [part.squeeze(axis) for part in parts])


def _concat(items: Array, *, axis: int, new_axis: int) -> Array:
    reject_unless(len(items), "the sequence is empty")
    parts = [np.expand_dims(x, axis_of(x, axis, more=1)) for x in items] if new_axis else items
    return concat(*parts, axis=axis)


KERNELS: Table = {
    "ConcatFromSequence": _concat,
    "SequenceAt": lambda items, position: items[_position(items, position)],
    "SequenceConstruct": lambda *tensors: sequence(tensors),
    "SequenceEmpty": _empty,
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda items: np.int64(len(items)),
    "SplitToSequence": _split,
}
