"""Rebuilds a view for streaming, so that its values come out row-major in a chosen axis order.

Transposing floats costs more than comparing them. So the transposition is pushed down through the
decoding steps to the stored bytes, of which there are up to sixteen times fewer.
"""

from collections.abc import Sequence

import numpy as np

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.tensors import TILE, Box, Tensor, extent, moved, tile_shape, tiles, whole
from onnxdiff.ir.views.basic import (
    Converted,
    Reshaped,
    Sliced,
    Stored,
    Transposed,
    View,
    reshaped,
    transposed,
)
from onnxdiff.ir.views.quantized import Dequantized, Grid, Unpacked

_CACHE_LINE = 64


def laid_out(view: View, perm: Sequence[int], box: Box) -> View:
    """`transposed(view, perm)`, of which only the part that was `box` may be read."""
    match view := _in_rows(view):
        case Transposed():
            inner_box = tuple(box[axis] for axis in view.inverse)
            return laid_out(view.inner, [view.perm[axis] for axis in perm], inner_box)
        case Sliced():
            inner, stop = laid_out(view.inner, perm, view.shifted(box)), view.stop
            return Sliced(inner, perm.index(view.axis), view.start, stop)
        case Converted():
            return Converted(laid_out(view.inner, perm, box), view.dtype)
        case Dequantized():
            scale, zero = _grid(view.scale, perm, box), view.zero and _grid(view.zero, perm, box)
            return Dequantized(laid_out(view.inner, perm, box), scale, zero, view.dtype)
        case Unpacked():
            packed, axis = laid_out(view.inner, perm, view.bytes_of(box)), perm.index(view.axis)
            return Unpacked(packed, axis, view.shape[view.axis], view.codes)
    return transposed(view, perm) if is_in_order(view, perm) else _Held(view, perm, box)


def is_in_order(view: View, perm: Sequence[int]) -> bool:
    own, wanted = ([a for a in axes if view.shape[a] > 1] for axes in (view.order, perm))
    return own == wanted


def held_bits(view: View) -> int:
    """The memory for each value of the box, where `laid_out` has to transpose."""
    view = _in_rows(view)
    if isinstance(view, Transposed | Sliced | Converted | Dequantized):
        return held_bits(view.inner)
    return view.bits if isinstance(view, Unpacked) else view.dtype.computed_as.itemsize * 8


def _in_rows(view: View) -> View:
    """Packed codes as rows of bytes, if no byte or block lies in two rows."""
    *outer, length = view.shape or (1,)
    if type(view) is Stored and type(view.tensor) is Tensor and view.dtype.bits in (2, 4):
        count, spare = divmod(length * view.dtype.bits, 8)
        if not spare:
            rows: View = view.reinterpreted(dtypes.UINT8, (*outer, count))
            return Unpacked(rows, len(outer), length, view.dtype)
    if isinstance(view, Reshaped) and isinstance(flat := view.inner, Dequantized) and not flat.zero:
        codes, (block, *others) = flat.inner, flat.scale.blocks or (1,)
        if isinstance(codes, Unpacked) and not (others or length % block or length % 4):
            rows = reshaped(codes.inner, (*outer, length * codes.bits // 8))
            scale = Grid.along(flat.scale.view, view.shape, (len(outer),), block)
            codes = Unpacked(rows, len(outer), length, codes.codes)
            return Dequantized(codes, scale, None, flat.dtype)
    return view


def _grid(grid: Grid, perm: Sequence[int], box: Box) -> Grid:
    cells = whole(grid.view.shape) if grid.is_small else grid.cells(box)
    return Grid(laid_out(grid.view, perm, cells), tuple(grid.blocks[axis] for axis in perm))


class _Held(Transposed):
    """Holds one box in memory, since each row of a thinner one would be a separate read."""

    def __init__(self, inner: View, perm: Sequence[int], box: Box) -> None:
        super().__init__(inner, perm)
        shape, self._corner = extent(box), [-box[axis].start for axis in perm]
        self._values = np.empty([shape[axis] for axis in perm], inner.dtype.computed_as)
        as_stored = self._values.transpose(self.inverse)
        for part in tiles(shape, tile_shape(shape, inner.order, 4 * TILE)):
            as_stored[part] = _padded(inner.read(moved(part, [span.start for span in box])))

    def read(self, box: Box) -> Array:
        return self._values[moved(box, self._corner)]


def _padded(values: Array) -> Array:
    """Rows that lie a power of two apart share a cache set, and take ten times as long to turn."""
    *outer, length = values.shape
    if length * values.itemsize % (4 * _CACHE_LINE):
        return values
    copy = np.empty((*outer, length + _CACHE_LINE // values.itemsize), values.dtype)[..., :length]
    copy[...] = values
    return copy
