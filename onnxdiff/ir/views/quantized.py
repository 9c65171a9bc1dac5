"""The one decoder behind every quantized layout: w = (code - zero) x scale."""

from typing import NamedTuple

import numpy as np

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array, DType
from onnxdiff.inspection.tensors import Box, Shape, Tensor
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
    def along(view: View, shape: Shape, axes: tuple[int, ...], block: int = 0) -> Grid:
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

    @property
    def is_small(self) -> bool:
        return self.view.size <= _KEPT_IN_MEMORY

    def cells(self, box: Box) -> Box:
        pairs = zip(box, self.blocks, strict=True)
        return tuple(slice(span.start // size, -(-span.stop // size)) for span, size in pairs)

    def entries(self, box: Box) -> Array:
        """One for each block that `box` touches."""
        if self._values is None and self.is_small:
            self._values = self.view.values()
        cells = self.cells(box)
        return np.asarray(self.view.read(cells) if self._values is None else self._values[cells])

    def spread(self, entries: Array, box: Box) -> Array:
        """The `entries` of `box`, repeated so that they broadcast to it."""
        for axis, (span, size) in enumerate(zip(box, self.blocks, strict=True)):
            if size > 1 and (count := entries.shape[axis]) > 1:
                edges = (span.start // size + np.arange(count + 1)) * size
                entries = entries.repeat(np.diff(edges.clip(span.start, span.stop)), axis)
        return entries

    def over(self, box: Box) -> Array:
        return self.spread(self.entries(box), box)

    def beside(self, values: Array, entries: Array, box: Box) -> tuple[Array, Array]:
        """Both of `box`, made to broadcast. Whole blocks get an axis, so nothing is copied."""
        for axis, (count, size) in enumerate(zip(entries.shape, self.blocks, strict=True)):
            if size > 1 and count > 1 and values.shape[axis] == count * size:
                split = (*values.shape[:axis], count, size, *values.shape[axis + 1 :])
                return values.reshape(split), np.expand_dims(entries, axis + 1)
        return values, self.spread(entries, box)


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
        values = self.inner.read(box)
        if self.zero and (zero := self.zero.entries(box)).any():
            is_tiny = self.inner.dtype.bits < 8 and values.dtype == np.int8 and _is_tiny(zero)
            exact = np.int8 if is_tiny else np.float32
            values = values.astype(exact)
            blocks, zero = self.zero.beside(values, zero.astype(exact), box)
            blocks -= zero
            values = values.astype(np.float32, copy=False)
        else:
            values = values.astype(np.float32)
        blocks, scale = self.scale.beside(values, self.scale.entries(box), box)
        blocks *= scale
        return values

    def slack(self, box: Box) -> Slack:
        return self._slack_at(self.scale.over(box), box)

    def covers(self, gap: Array, largest: float, box: Box) -> bool:
        if not isinstance(self._step(box), float) or self.inner.relative_slack:
            return False
        slack = self._slack_at(self.scale.entries(box), box)
        return bool(
            largest <= slack.min() or np.less_equal(*self.scale.beside(gap, slack, box)).all()
        )

    def _step(self, box: Box) -> Slack:
        """A whole one, since symmetric quantizers clip one extreme by that much."""
        return 1.0 if self.inner.dtype.is_integer else self.inner.slack(box)

    def _slack_at(self, scales: Array, box: Box) -> Array:
        slack = np.asarray(np.abs(scales) * self._step(box))
        if underflow := float_error(self.scale.view.dtype)[1]:  # of a scale kept in float16
            return np.asarray(slack + underflow * 2.0 ** min(self.inner.dtype.bits, 8))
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
        zero = self._zero.over(box) if self._zero else np.zeros(())
        return quantize(self.inner.read(box), self._scale.over(box), zero, self.dtype)


class Unpacked(Encoded):
    """Codes of 2 or 4 bits, which lie in bytes along one axis."""

    def __init__(self, packed: View, axis: int, length: int, codes: DType | Codebook) -> None:
        shape = (*packed.shape[:axis], length, *packed.shape[axis + 1 :])
        kind = dtypes.FLOAT if isinstance(codes, Codebook) else codes
        super().__init__(packed, shape, (axis, codes), kind)
        self.axis, self.codes = axis, codes
        self.bits = self.encoding.bits

    def bytes_of(self, box: Box) -> Box:
        span, per_byte = box[self.axis], 8 // self.bits
        covering = slice(span.start // per_byte, -(-span.stop // per_byte))
        return (*box[: self.axis], covering, *box[self.axis + 1 :])

    def read(self, box: Box) -> Array:
        packed, span = self.inner.read(self.bytes_of(box)), box[self.axis]
        if isinstance(self.codes, Codebook):
            packed = (packed >> 4) | packed * np.uint8(16)
        skipped = span.start % (8 // self.bits)
        inside = (*[slice(None)] * self.axis, slice(skipped, skipped + span.stop - span.start))
        codes = dtypes.unpack(packed, self.bits, self.axis)[inside]
        if isinstance(self.codes, Codebook):
            return np.array(self.codes.values, np.float32).take(codes, mode="wrap")
        return dtypes.decode_codes(codes, self.codes)

    def slack(self, box: Box) -> Slack:
        if isinstance(self.codes, Codebook):
            return float(np.diff(sorted(self.codes.values)).max())
        return super().slack(box)

    @property
    def encoding(self) -> Encoding:
        if isinstance(self.codes, Codebook):
            return Encoding(dtypes.UINT8, codebook=self.codes.name)
        return Encoding(self.codes)


class LookedUp(Unpacked):
    """A flat run of 4-bit codes, as their values in a codebook."""

    def __init__(self, packed: Stored, count: int, book: Codebook) -> None:
        is_bytes = packed.dtype is dtypes.UINT8
        if not (is_bytes and is_shape([count]) and packed.size == (count + 1) // 2):
            raise DeclinedError(f"{packed.name} does not hold {count} 4-bit codes")
        super().__init__(reshaped(packed, (packed.size,)), 0, count, book)


def _is_tiny(zero: Array) -> bool:
    """Whether int8, which is four times as fast as float32, holds a 4-bit code less this."""
    return bool(zero.dtype.kind in "iu" and zero.min() > -64 and zero.max() < 64)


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
