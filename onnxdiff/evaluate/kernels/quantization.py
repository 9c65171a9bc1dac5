"""Operators that turn floats into integer codes, and back."""

import numpy as np
from onnx import TensorProto

from onnxdiff.evaluate.kernels.operands import (
    Table,
    along,
    axis_of,
    scalar,
    shaped,
)
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import decline_unless, reject_unless
from onnxdiff.ir.views.quantized import quantize


def _spread(x: Array, scale: Array, zero: Array | None, axis: int, block: int) -> list[Array]:
    """The scale and zero point, shaped to broadcast against `x`."""
    reject_unless(block >= 0, "block_size is negative")
    zero = np.zeros(scale.shape, np.int8) if zero is None else zero
    if scale.size == 1 and scale.ndim < 2:
        reject_unless(not block, "block_size is set, and there is only one scale")
        scalar(zero, "the zero point")
        return [scale.reshape(()), zero.reshape(())]
    if not block:
        return [along(scale, "the scale", x, axis), along(zero, "the zero point", x, axis)]
    length = x.shape[axis := axis_of(x, axis)]
    shaped(scale, "the scale", *x.shape[:axis], -(-length // block), *x.shape[axis + 1 :])
    shaped(zero, "the zero point", *scale.shape)
    return [part.take(np.arange(length) // block, axis) for part in (scale, zero)]


def _quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    precision: int,
    saturate: int,
) -> Array:
    kind = dtypes.dtype(output_dtype or TensorProto.UINT8)
    if zero is not None:
        kind = dtypes.of_array(zero)
        reject_unless(output_dtype in (0, kind.code), "output_dtype is not the zero point's type")
    decline_unless(kind.is_integer and x.dtype.kind == "f", "other than floats to integers")
    scale, zero = _spread(x, scale, zero, axis, block_size)
    if precision:
        x, scale = (part.astype(dtypes.dtype(precision).numpy) for part in (x, scale))
    return quantize(x, scale, zero, kind)


def _dequantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
) -> Array:
    scale, zero = _spread(x, scale, zero, axis, block_size)
    decline_unless(x.dtype != np.int32 or not zero.any(), "a zero point for 32-bit codes")
    return np.asarray((x.astype(scale.dtype) - zero.astype(scale.dtype)) * scale)


def dynamic_quantize(x: Array) -> list[Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / 255 or 1, x.dtype)
    zero = np.rint(-low / scale).clip(0, 255).astype(np.uint8)
    return [quantize(x, scale, zero, dtypes.of_array(zero)), scale, zero]


KERNELS: Table = {
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": dynamic_quantize,
    "QuantizeLinear": _quantize,
}
