"""ONNX element types, and how their bytes become numbers."""

from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

type Array = NDArray[Any]

_SUB_BYTE = {"INT2": 2, "INT4": 4, "FLOAT4": 4, "FLOAT6": 6}


class DType(msgspec.Struct, frozen=True, eq=False):
    """There is one object for each type, which `dtype` gives."""

    code: int
    name: str
    bits: int  # 0 for strings and unknown types
    numpy: np.dtype[Any]
    is_float: bool

    @property
    def may_be_float(self) -> bool:
        return self.is_float or self.code == TensorProto.UNDEFINED

    @property
    def is_integer(self) -> bool:
        return "INT" in self.name

    @property
    def is_number(self) -> bool:
        return self.is_float or self.is_integer

    @property
    def integer_range(self) -> tuple[int, int]:
        low = 0 if self.name.startswith("U") else -(1 << self.bits - 1)
        return low, low + (1 << self.bits) - 1

    @property
    def computed_as(self) -> np.dtype[Any]:
        """The plain numpy type that holds every value exactly."""
        if self.is_float and self.bits < 32:
            return np.dtype(np.float32)
        if self.is_integer and self.bits < 8:
            return np.dtype(np.int8)
        return self.numpy

    def byte_count(self, elements: int) -> int:
        return (elements * self.bits + 7) // 8


@cache
def dtype(code: int) -> DType:
    if code not in helper.get_all_tensor_dtypes():
        return DType(code, f"UNKNOWN_{code}" if code else "UNDEFINED", 0, np.dtype(object), False)
    name, numpy = TensorProto.DataType.Name(code), helper.tensor_dtype_to_np_dtype(code)
    whole = 0 if code == TensorProto.STRING else numpy.itemsize * 8
    bits = next((bits for part, bits in _SUB_BYTE.items() if part in name), whole)
    return DType(code, name, bits, numpy, "FLOAT" in name or name == "DOUBLE")


def of_array(array: Array) -> DType:
    return dtype(helper.np_dtype_to_tensor_dtype(array.dtype))


FLOAT = dtype(TensorProto.FLOAT)
FLOAT16 = dtype(TensorProto.FLOAT16)
BFLOAT16 = dtype(TensorProto.BFLOAT16)
DOUBLE = dtype(TensorProto.DOUBLE)
UINT8 = dtype(TensorProto.UINT8)
INT32 = dtype(TensorProto.INT32)
INT64 = dtype(TensorProto.INT64)
BOOL = dtype(TensorProto.BOOL)
STRING = dtype(TensorProto.STRING)
UNDEFINED = dtype(TensorProto.UNDEFINED)


def decode(raw: Array, kind: DType) -> Array:
    """Little-endian bytes as a flat array of `kind.computed_as`."""
    if kind.bits < 8:
        return decode_codes((_unpack_stream if 8 % kind.bits else unpack)(raw, kind.bits), kind)
    if kind is FLOAT16:
        return _widen_half(raw.view("<i2"))
    if kind is BFLOAT16:
        return (raw.view("<u2").astype(np.uint32) << np.uint32(16)).view(np.float32)
    if kind.is_float and kind.bits == 8:
        return decode_codes(raw, kind)
    return raw.view(kind.numpy)


def decode_codes(codes: Array, kind: DType) -> Array:
    """The values of a type of at most 8 bits, given one code per byte."""
    if kind.is_float:
        return _values_by_code(kind).take(codes)
    sign = -kind.integer_range[0]
    return ((codes ^ sign) - sign if sign else codes).view(np.int8)


@cache
def _values_by_code(kind: DType) -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(1 << kind.bits, dtype=np.uint8).view(kind.numpy).astype(np.float32)


def unpack(raw: Array, bits: int, axis: int = 0) -> Array:
    """Each byte along `axis` as its codes of 2 or 4 bits, low bits first, one in each byte."""
    count = 8 // bits
    if axis == raw.ndim - 1:  # a wider integer takes the codes, which is faster than a stride
        wide = spread = raw.astype(f"<u{count}", order="C")
        for place in range(1, count):
            spread = spread | wide << (8 - bits) * place
        codes = spread.view(np.uint8)
    else:
        shifts = np.arange(0, 8, bits, dtype=np.uint8).reshape(-1, *[1] * (raw.ndim - axis - 1))
        codes = np.expand_dims(raw, axis + 1) >> shifts
    codes &= (1 << bits) - 1
    return codes.reshape(*raw.shape[:axis], raw.shape[axis] * count, *raw.shape[axis + 1 :])


def _unpack_stream(raw: Array, bits: int) -> Array:
    stream = np.unpackbits(raw, bitorder="little")
    groups = stream[: stream.size // bits * bits].reshape(-1, bits)
    return np.packbits(groups, axis=1, bitorder="little").ravel()


def _widen_half(bits: Array) -> Array:
    """Eight times as fast as numpy's cast, which is kept for few values, NaN and infinity."""
    exponent = 0x7C00
    if bits.size < 2048 or (bits & exponent).max(initial=0) == exponent:
        return bits.view(np.float16).astype(np.float32)
    wide = bits.astype(np.int32)
    wide <<= 13
    wide &= ~0x70000000  # the sign extension
    values = wide.view(np.float32)
    values *= np.float32(2.0**112)  # the difference between the exponent biases
    return values
