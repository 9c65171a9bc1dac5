"""The one decoder behind every quantized layout: w = (code - zero) x scale."""

from typing import NamedTuple

import numpy as np

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array, DType
from onnxdiff.inspection.tensors import Box, Shape, Tensor, extent
from onnxdiff.ir.encodings import Encoding, Scales
from onnxdiff.ir.refusals import DeclinedError, decline_unless
from onnxdiff.ir.views.basic import (
    Encoded,
    Slack,
    Stored,
    View,
    float_error,
    float_info,
    is_shape,
    reshaped,
)

_KEPT_IN_MEMORY = 1 << 14


class Grid:
    """A scale or zero point with the rank of the codes, one entry for each block of them."""

    def __init__(self, view: View, blocks: Shape) -> None:
        self.view, self.blocks = view, blocks
        self._values: Array | None = None

    @staticmethod
    def along(view: View, shape: Shape, axes: tuple[int, ...], block: int = 0) -> "Grid":
        """One entry for the tensor, for each index of `axes`, or for each `block` along them."""
        decline_unless(view.dtype.is_number, "a scale or zero point is not a number")
        decline_unless(is_shape([block]), "the block size is not valid")
        blocks = [1 if block and view.size > 1 else max(size, 1) for size in shape]
        for axis in axes if view.size > 1 else ():
            is_axis = isinstance(axis, int) and -len(shape) <= axis < len(shape)
            decline_unless(is_axis, "the scales follow an axis that the tensor lacks")
            blocks[axis] = block or 1
        counts = tuple(-(-max(size, 1) // b) for size, b in zip(shape, blocks, strict=True))
        return Grid(reshaped(view, counts), tuple(blocks))

    def spread(self, box: Box) -> Array:
        """The entries for `box`, broadcastable to it."""
        pairs = list(zip(box, self.blocks, strict=True))
        cells = tuple(slice(span.start // size, -(-span.stop // size)) for span, size in pairs)
        if self._values is None and self.view.size <= _KEPT_IN_MEMORY:
            self._values = self.view.values()
        entries = np.asarray(self.view.read(cells) if self._values is None else self._values[cells])
        for axis, (span, size) in enumerate(pairs):
            if size > 1 and entries.shape[axis] > 1:
                edges = np.arange(cells[axis].start, cells[axis].stop + 1) * size
                entries = entries.repeat(np.diff(edges.clip(span.start, span.stop)), axis)
        return entries


class Codebook(NamedTuple):
    """The values of 4-bit codes that are stored high nibble first."""

    name: str
    values: tuple[float, ...]


class Dequantized(View):
    def __init__(self, codes: View, scale: Grid, zero: Grid | None, kind: DType) -> None:
        decline_unless(codes.dtype.is_number and kind.is_float, "only codes become floats")
        how = [(grid.view.identity, grid.blocks) for grid in (scale, zero) if grid]
        super().__init__(codes, codes.shape, tuple(how), kind)
        self.scale, self.zero = scale, zero

    def read(self, box: Box) -> Array:
        values = self.inner.read(box).astype(np.float32)
        if self.zero and (zero := self.zero.spread(box)).any():
            values -= zero.astype(np.float32)
        values *= self.scale.spread(box)
        return values

    def slack(self, box: Box) -> Slack:
        """A whole step, since symmetric quantizers clip one extreme by that much."""
        step = 1.0 if self.inner.dtype.is_integer else self.inner.slack(box)
        slack = np.asarray(np.abs(self.scale.spread(box)) * step)
        if underflow := float_error(self.scale.view.dtype)[1]:  # of a scale kept in float16
            return slack + underflow * 2.0 ** min(self.inner.dtype.bits, 8)
        return slack

    @property
    def relative_slack(self) -> float:
        rounding = 2.0**-22  # int32 codes have more bits than float32
        return rounding + self.inner.relative_slack + self.scale.view.relative_slack

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.view.size == 1

    @property
    def encoding(self) -> Encoding:
        sizes = zip(self.scale.blocks, self.shape, strict=True)
        if block := next((block for block, size in sizes if 1 < block < size), None):
            return self.inner.encoding._replace(scales=Scales.PER_BLOCK, block=block)
        scales = Scales.PER_TENSOR if self.is_per_tensor else Scales.PER_CHANNEL
        return self.inner.encoding._replace(scales=scales)

    @property
    def is_lossy(self) -> bool:
        return True

    @property
    def tensors(self) -> list[Tensor]:
        grids = [grid.view for grid in (self.scale, self.zero) if grid]
        return [tensor for view in [self.inner, *grids] for tensor in view.tensors]


class Quantized(Encoded):
    """The codes that a QuantizeLinear makes of a float constant."""

    def __init__(self, values: View, scale: Grid, zero: Grid | None, kind: DType) -> None:
        decline_unless(values.dtype.is_number and kind.is_number, "only numbers become codes")
        how = [(grid.view.identity, grid.blocks) for grid in (scale, zero) if grid]
        super().__init__(values, values.shape, (kind.code, *how), kind)
        self._scale, self._zero = scale, zero

    def read(self, box: Box) -> Array:
        zero = self._zero.spread(box) if self._zero else np.zeros(())
        return quantize(self.inner.read(box), self._scale.spread(box), zero, self.dtype)


class LookedUp(View):
    """A flat run of 4-bit codes, as their values in a codebook."""

    def __init__(self, packed: Stored, count: int, book: Codebook) -> None:
        is_bytes = packed.dtype is dtypes.UINT8
        if not (is_bytes and is_shape([count]) and packed.size == (count + 1) // 2):
            raise DeclinedError(f"{packed.name} does not hold {count} 4-bit codes")
        super().__init__(reshaped(packed, (packed.size,)), (count,), book, dtypes.FLOAT)
        self._book = book

    def read(self, box: Box) -> Array:
        packed = self.inner.read((slice(box[0].start // 2, (box[0].stop + 1) // 2),))
        codes = np.stack([packed >> 4, packed & 15], axis=1).ravel()[box[0].start % 2 :]
        return np.array(self._book.values, np.float32).take(codes[: extent(box)[0]])

    def slack(self, box: Box) -> Slack:
        return float(np.diff(sorted(self._book.values)).max())

    @property
    def encoding(self) -> Encoding:
        return Encoding(dtypes.UINT8, codebook=self._book.name)


def quantize(values: Array, scale: Array, zero: Array, kind: DType) -> Array:
    low, high = code_range(kind)
    if kind.is_integer:
        codes = np.clip(np.rint(values / scale).astype(np.float64) + zero, low, high)
    else:
        codes = np.clip(values / scale, low, high).astype(kind.numpy)
    return np.asarray(codes).astype(kind.computed_as)


def code_range(kind: DType) -> tuple[float, float]:
    if kind.is_integer:
        return kind.integer_range
    largest = float(float_info(kind).max)
    return -largest, largest
