"""Lowerings for no-ops, Casts and linear layers."""

import numpy as np

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import DType
from onnxdiff.ir.builder import Builder, Call, Lowering
from onnxdiff.ir.encodings import Encoding
from onnxdiff.ir.graph import Rounding, Value
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views.basic import Converted, Scaled, View

# The name of a value that the model itself never holds ends with this.
INTERNAL = " (internal)"


def identity(builder: Builder, call: Call) -> list[Value]:
    return [call.input(0)]


def dropout(builder: Builder, call: Call) -> list[Value] | None:
    if call.kind.opset < 7 or (call.given(2) and call.view(2).values().any()):
        return None
    return [call.input(0), *builder.emit(call.kind, call.inputs, call.names)[1:]]


def arithmetic(builder: Builder, call: Call) -> list[Value] | None:
    """Adding zero or multiplying by one changes nothing, and need not be tried on large tensors."""
    neutral = call.kind.op in ("Mul", "Div")
    for slot in (1, 0) if call.kind.op in ("Add", "Mul") else (1,):
        view = operand.constant if (operand := call.inputs[slot]) else None
        # A float16 zero may be what is left of an epsilon, and must be compared with it.
        if not view or view.shape or view.is_lossy or view.name in builder.overridable:
            continue
        if view.values() == neutral:
            builder.absorb("no-op")
            return [call.input(1 - slot)]
    return None


def generator(builder: Builder, call: Call) -> list[Value] | None:
    """Asking for float16 changes the precision of such an op, and not what it means."""
    kind = dtypes.dtype(call.kind.attributes["dtype"])
    if not kind.is_float:
        return None
    wide = builder.kind(call.kind.op, {**call.kind.attributes, "dtype": dtypes.FLOAT.code})
    (value,) = builder.emit(wide, call.inputs, call.names)
    return [builder.add("Cast", [value], value.name, {"to": kind.code})]


def cast_like(builder: Builder, call: Call) -> list[Value] | None:
    if (target := call.input(1).dtype) is dtypes.UNDEFINED:
        return None
    attributes = {**call.kind.attributes, "to": target.code}
    return [builder.add("Cast", call.inputs[:1], call.names[0], attributes)]


def cast(builder: Builder, call: Call) -> list[Value] | None:
    """Sees through a Cast between float types, and keeps what it loses on the edge."""
    value, target = call.input(0), dtypes.dtype(call.kind.attributes["to"])
    if value.dtype is target:
        return [value]
    if value.constant and value.dtype.bits and _casts_like_numpy(value.dtype, target):
        return builder.fold(Converted(value.constant, target), call.names[0])
    if not target.is_float:
        return None
    if not value.dtype.is_float:
        wide = dtypes.DOUBLE if target is dtypes.DOUBLE else dtypes.FLOAT
        (value,) = builder.emit(builder.kind("Cast", {"to": wide.code}), call.inputs, call.names)
    if _holds(target, value.dtype) or _holds(target, _last_rounded_to(value)):
        return [builder.seen_as(value, target)]
    options = [call.kind.attributes.get(name) for name in ("saturate", "round_mode")]
    layout = (options[0] == 0, options[1] == b"down", options[1] == b"nearest")
    rounding = Rounding(Encoding(target), layout=layout if target.bits <= 8 else ())
    return [builder.seen_as(value, target, rounding)]


def convolution(builder: Builder, call: Call) -> list[Value] | None:
    """The bias becomes an Add, as it is after quantization or an export that keeps it apart."""
    bias, shape = call.view(2), call.view(1).shape
    filters = shape[0] if call.kind.op == "Conv" else shape[1] * call.kind.attributes["group"]
    if bias.shape != (filters,):  # an Add would broadcast what the operator rejects
        return None
    per_channel = views.reshaped(bias, (1, bias.size, *[1] * (len(shape) - 2)))
    (product,) = builder.emit(call.kind, call.inputs[:2], [call.names[0] + INTERNAL])
    return [builder.add("Add", [product, builder.constant(per_channel)], call.names[0])]


def gemm(builder: Builder, call: Call) -> list[Value] | None:
    """Becomes MatMul and Add, with its transposition and multipliers in the constants."""
    attributes, weight, bias = call.kind.attributes, call.view(1), call.given(2)
    if attributes["transA"] or call.kind.opset < 7 or not weight.dtype.is_float:
        return None
    if bias and bias.constant and bias.constant.shape[:-1] not in ((), (1,)):
        return None
    weight = views.transposed(weight, (1, 0) if attributes["transB"] else (0, 1))
    if bias and attributes["beta"] != 1:
        bias = builder.constant(_times(call.view(2), attributes["beta"]))
    operands: list[Value | None] = [
        call.input(0),
        builder.constant(_times(weight, attributes["alpha"])),
    ]
    if bias is None:
        return [builder.add("MatMul", operands, call.names[0])]
    product = builder.add("MatMul", operands, call.names[0] + INTERNAL)
    return [builder.add("Add", [product, bias], call.names[0])]


def _times(view: View, factor: float) -> View:
    return view if factor == 1 else Scaled(view, np.full([1] * len(view.shape), factor), [])


def _casts_like_numpy(source: DType, target: DType) -> bool:
    is_plain = target.is_integer or target is dtypes.BOOL
    return target.bits >= 16 if target.is_float else is_plain and target.bits >= 8 <= source.bits


def _holds(wide: DType, narrow: DType) -> bool:
    return wide is narrow or (narrow.is_float and wide.bits >= 32 and wide.bits > narrow.bits)


def _last_rounded_to(value: Value) -> DType:
    if not value.roundings:
        return (value.root or value).dtype
    last = value.roundings[-1]
    return value.dtype if last.scale or not last.encoding.dtype.is_float else last.encoding.dtype


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div"], arithmetic),
    **dict.fromkeys(["RandomNormal", "RandomNormalLike", "EyeLike"], generator),
    **dict.fromkeys(["RandomUniform", "RandomUniformLike"], generator),
    "Identity": identity,
    "Dropout": dropout,
    "Cast": cast,
    "CastLike": cast_like,
    "Conv": convolution,
    "ConvTranspose": convolution,
    "Gemm": gemm,
}
