"""Lowerings for no-ops, Casts and linear layers."""

import numpy as np

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import DType
from onnxdiff.ir import kinds
from onnxdiff.ir.builder import Builder, Lowering
from onnxdiff.ir.call import Call
from onnxdiff.ir.encodings import Encoding
from onnxdiff.ir.graph import INTERNAL, Rounding, Value
from onnxdiff.ir.refusals import decline_unless
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views.basic import Converted, Scaled, View


def identity(builder: Builder, call: Call) -> list[Value]:
    return [call.input(0)]


def dropout(builder: Builder, call: Call) -> list[Value]:
    decline_unless(call.opset >= 7, "it may be in training")
    decline_unless(not call.given(2) or not call.view(2).values().any(), "it is in training")
    if call.given(1):
        ratio = call.view(1).values()
        decline_unless(ratio.size == 1 and 0 <= ratio.item() < 1, "the ratio is not valid")
    call.ignore(0, "ratio", "seed")  # outside training they do nothing
    call.require_accounted_for(len(call.names))
    return [call.input(0), *builder.emit(call.kind(), call.inputs(), call.names)[1:]]


def generator(builder: Builder, call: Call) -> list[Value] | None:
    """Asking for float16 changes the precision of such an op, and not what it means."""
    kind = dtypes.dtype(call.attribute("dtype", 0))
    if not kind.is_float:
        return None
    wide = kinds.standard(call.op, call.other_attributes() | {"dtype": dtypes.FLOAT.code})
    (value,) = builder.emit(wide, call.inputs(), call.names)
    return [builder.add("Cast", [value], value.name, {"to": kind.code})]


def cast_like(builder: Builder, call: Call) -> list[Value]:
    decline_unless((target := call.input(1).dtype) is not dtypes.UNDEFINED, "the type is unknown")
    attributes = call.other_attributes() | {"to": target.code}
    return [builder.add("Cast", [call.input(0)], call.names[0], attributes)]


def cast(builder: Builder, call: Call) -> list[Value] | None:
    """Sees through a Cast between float types, and keeps what it loses on the edge."""
    value, target = call.input(0), dtypes.dtype(call.attribute("to", 0))
    # These two matter only to floats of 8 bits.
    saturates, mode = call.attribute("saturate", 1), call.attribute("round_mode", b"up")
    if not saturates and not (target.is_float and target.bits <= 8):
        return None  # onnxruntime refuses it
    if value.dtype is target:
        return [value]
    if value.constant and value.dtype.bits and _casts_like_numpy(value.dtype, target):
        return builder.fold(Converted(value.constant, target), call.names[0])
    if not target.is_float:
        return None
    if not value.dtype.is_float:
        wide = dtypes.DOUBLE if target is dtypes.DOUBLE else dtypes.FLOAT
        (value,) = builder.emit(kinds.standard("Cast", {"to": wide.code}), [value], call.names)
    if _holds(target, value.dtype) or _holds(target, _last_rounded_to(value)):
        return [builder.seen_as(value, target)]
    layout = (not saturates, mode == b"down", mode == b"nearest") if target.bits <= 8 else ()
    return [builder.seen_as(value, target, Rounding(Encoding(target), layout=layout))]


def convolution(builder: Builder, call: Call) -> list[Value] | None:
    """The bias becomes an Add, as it is after quantization or an export that keeps it apart."""
    if call.given(2) is None:
        return None
    bias, shape = call.view(2), call.view(1).shape
    decline_unless(len(shape) > 2, "the weight has no spatial axis")
    filters = shape[0] if call.op == "Conv" else shape[1] * call.attribute("group", 1)
    decline_unless(bias.shape == (filters,), "an Add would broadcast a bias that does not fit")
    per_channel = views.reshaped(bias, (1, bias.size, *[1] * (len(shape) - 2)))
    operands = [call.input(0), call.input(1)]
    (product,) = builder.emit(call.kind(), operands, [call.names[0] + INTERNAL])
    return [builder.add("Add", [product, builder.constant(per_channel)], call.names[0])]


def gemm(builder: Builder, call: Call) -> list[Value]:
    """Becomes MatMul and Add, with its transposition and multipliers in the constants."""
    weight, bias, beta = call.view(1), call.given(2), call.attribute("beta", 1.0)
    decline_unless(weight.dtype.is_float and len(weight.shape) == 2, "it has no float matrix")
    decline_unless(not call.attribute("transA", 0), "its input is transposed")
    decline_unless(call.opset >= 7, "it broadcasts in the old way")
    is_row = not (bias and bias.constant) or call.view(2).shape[:-1] in ((), (1,))
    decline_unless(is_row, "the bias is a matrix")
    weight = views.transposed(weight, (1, 0) if call.attribute("transB", 0) else (0, 1))
    if bias and beta != 1:
        bias = builder.constant(_times(call.view(2), beta))
    operands = [call.input(0), builder.constant(_times(weight, call.attribute("alpha", 1.0)))]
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
