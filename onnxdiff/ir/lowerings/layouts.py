"""Quantized operators, each described as its float operator and where its operands are."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.graph import Attributes
from onnxdiff.ir import kinds
from onnxdiff.ir.builder import Builder, Lowering
from onnxdiff.ir.call import Call
from onnxdiff.ir.canonical import REVIEWED_OPSET
from onnxdiff.ir.encodings import Encoding, Scales
from onnxdiff.ir.graph import INTERNAL, Rounding, Value
from onnxdiff.ir.lowerings.quantization import DYNAMIC, Scaling, dequantized
from onnxdiff.ir.refusals import DeclinedError, decline_unless
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views.basic import Derived, Sliced, Stored, View
from onnxdiff.ir.views.quantized import Codebook, Dequantized, Grid, LookedUp

type Operand = Callable[[Builder, Call], Value | None]

_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_CODEBOOKS = [Codebook("fp4", (*_FP4, *(-value for value in _FP4))), Codebook("nf4", _NF4)]
_UNSIGNED = {2: TensorProto.UINT2, 4: TensorProto.UINT4, 8: TensorProto.UINT8}
_ACCURACY_LEVELS = {
    2: Rounding(Encoding(dtypes.FLOAT16)),
    3: Rounding(Encoding(dtypes.BFLOAT16)),
    4: Rounding(Encoding(dtypes.dtype(TensorProto.INT8), Scales.DYNAMIC)),
}


class Layout(NamedTuple):
    op: str
    operands: list[Operand]
    output: int | None = None  # the position of the output's scale; its zero point follows
    bias: int | None = None  # the position of a float bias that is added afterwards
    attributes: Callable[[Call], Attributes] = lambda call: {}  # that it spells in another way
    never: tuple[str, ...] = ()  # attributes that, when set, mean a layout that is not decoded


def plain(slot: int) -> Operand:
    return lambda builder, call: call.given(slot)


def coded(slot: int, scale: int, zero: int, *axes: int, perm: tuple[int, ...] = ()) -> Operand:
    def operand(builder: Builder, call: Call) -> Value:
        is_transposed = bool(axes) and call.attribute("transB", 0) != 0
        along = (0,) if is_transposed else axes
        if perm and len(call.view(scale).shape) == 1:
            along = axes[:1]
        scaling = Scaling(call.input(scale), call.given(zero), along)
        value = dequantized(builder, call.input(slot), scaling)
        return (
            builder.constant(views.transposed(value.constant, perm))
            if perm and value.constant
            else value
        )

    return operand


def dynamic(builder: Builder, call: Call) -> Value:
    """The first input, which the operator quantizes by itself."""
    return builder.seen_as(call.input(0), call.input(0).dtype, DYNAMIC)


def int32_bias(slot: int) -> Operand:
    """Scaled by the product of the input's and the weight's scales."""

    def operand(builder: Builder, call: Call) -> Value | None:
        if call.given(slot) is None:
            return None
        scales = [call.view(1), call.view(4)]
        decline_unless(scales[0].size == 1, "the input has more than one scale")
        scale = builder.constant(Derived(scales[0].values().ravel() * scales[1].values(), scales))
        return dequantized(builder, call.input(slot), Scaling(scale, None, (-1,)))

    return operand


def at_accuracy_level(builder: Builder, call: Call) -> Value:
    rounding = _ACCURACY_LEVELS.get(call.attribute("accuracy_level", 0))
    return builder.seen_as(call.input(0), call.input(0).dtype, rounding)


def nbits_weight(builder: Builder, call: Call) -> Value | None:
    shape, bits = (call.count("N"), call.count("K")), call.attribute("bits", 4)
    weight = _blocks(_unpacked(call.view(1), shape, bits), call, 1, call.count("block_size"), bits)
    return builder.constant(views.transposed(weight, (1, 0)))


def gathered_blocks(builder: Builder, call: Call) -> Value:
    codes, axis, bits = call.view(0), call.attribute("quantize_axis", 1), call.attribute("bits", 4)
    decline_unless(-len(codes.shape) <= axis < len(codes.shape) and bits > 0, "it is not valid")
    if is_packed := codes.dtype is dtypes.UINT8:
        codes = _unpacked(codes, (*codes.shape[:-1], codes.shape[-1] * 8 // bits), bits)
    block = call.attribute("block_size", 128) or codes.shape[axis]
    return builder.constant(_blocks(codes, call, axis, block, bits if is_packed else None))


def bnb4_weight(builder: Builder, call: Call) -> Value:
    scale, table = call.view(2), call.attribute("quant_type", -1)
    decline_unless(table in range(len(_CODEBOOKS)), "quant_type is not known")
    call.ignore("training_mode")  # it only keeps the weight for a backward pass
    shape, book = (call.count("N"), call.count("K")), _CODEBOOKS[table]
    codes = LookedUp(_stored(call.view(1)), shape[0] * shape[1], book)
    grid = Grid.along(scale, codes.shape, (0,), call.count("block_size"))
    weight = views.reshaped(Dequantized(codes, grid, None, scale.dtype), shape)
    return builder.constant(
        views.transposed(weight, (1, 0) if call.attribute("transB", 1) else (0, 1))
    )


def _blocks(codes: View, call: Call, axis: int, block: int, packed_bits: int | None) -> View:
    """Scales are input 2 and zero points input 3. Packed codes are centred by default."""
    scale = Grid.along(call.view(2), codes.shape, (axis,), block)
    zero = call.view(3) if call.given(3) else None
    if packed_bits and zero is None:
        zero = views.of_array(np.array(1 << packed_bits - 1, np.uint8))
    elif packed_bits and zero and zero.dtype is dtypes.UINT8:
        zero = _unpacked(zero, scale.view.shape, packed_bits)
    grid = Grid.along(zero, codes.shape, (axis,), block) if zero else None
    return Dequantized(codes, scale, grid, scale.view.dtype)


def _unpacked(packed: View, shape: tuple[int, ...], bits: int) -> View:
    """Rows of codes, low bits first, each row padded at its end."""
    decline_unless(bits in _UNSIGNED and all(shape), "the packing is not known")
    padded = packed.size * 8 // bits // int(np.prod(shape[:-1]))
    rows = _stored(packed).reinterpreted(dtypes.dtype(_UNSIGNED[bits]), (*shape[:-1], padded))
    return rows if padded == shape[-1] else Sliced(rows, len(shape) - 1, 0, shape[-1])


def _stored(view: View) -> Stored:
    if type(view) is not Stored or view.dtype is not dtypes.UINT8:
        raise DeclinedError(f"{view.name} is not stored as bytes")
    return view


def _gemm_options(call: Call) -> Attributes:
    alpha = call.attribute("alpha", 1.0)  # it scales the bias too
    return {"alpha": alpha, "beta": alpha, "transB": call.attribute("transB", 0)}


_X, _SECOND = coded(0, 1, 2), coded(3, 4, 5, -1)
_LSTM_WEIGHTS = [coded(1, 8, 9, 0, 2, perm=(0, 2, 1)), coded(2, 10, 11, 0, 2, perm=(0, 2, 1))]

LAYOUTS = {
    "QLinearConv": Layout("Conv", [_X, coded(3, 4, 5, 0), int32_bias(8)], output=6),
    "QLinearMatMul": Layout("MatMul", [_X, _SECOND], output=6),
    "com.microsoft::QGemm": Layout(
        "Gemm", [_X, _SECOND, int32_bias(6)], output=7, attributes=_gemm_options
    ),
    "com.microsoft::QLinearAdd": Layout("Add", [_X, _SECOND], output=6),
    "com.microsoft::QLinearMul": Layout("Mul", [_X, _SECOND], output=6),
    "com.microsoft::QLinearWhere": Layout("Where", [plain(0), coded(1, 2, 3), coded(4, 5, 6)], 7),
    **{
        f"com.microsoft::QLinear{op}": Layout(op, [_X], output=3, never=("channels_last",))
        for op in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")
    },
    "com.microsoft::QLinearSoftmax": Layout(
        "Softmax", [_X], output=3, attributes=lambda call: {"axis": call.attribute("axis", -1)}
    ),
    "com.microsoft::DynamicQuantizeMatMul": Layout("MatMul", [dynamic, coded(1, 2, 3, -1)], bias=4),
    "com.microsoft::MatMulIntegerToFloat": Layout(
        "MatMul", [coded(0, 2, 4), coded(1, 3, 5, -1)], bias=6
    ),
    "com.microsoft::QAttention": Layout(
        "com.microsoft::Attention", [coded(0, 3, 6), coded(1, 4, 7, -1), *map(plain, (2, 5, 8))]
    ),
    "com.microsoft::DynamicQuantizeLSTM": Layout(
        "LSTM", [dynamic, *_LSTM_WEIGHTS, *map(plain, range(3, 8))]
    ),
    "com.microsoft::MatMulNBits": Layout(
        "MatMul",
        [at_accuracy_level, nbits_weight],
        bias=5,
        never=("weight_prepacked",),
    ),
    "com.microsoft::MatMulBnb4": Layout(
        "MatMul",
        [plain(0), bnb4_weight],
    ),
    "com.microsoft::GatherBlockQuantized": Layout(
        "Gather",
        [gathered_blocks, plain(1)],
        attributes=lambda call: {"axis": call.attribute("gather_axis", 0)},
    ),
}


def as_float(builder: Builder, call: Call) -> Sequence[Value]:
    """Attributes that neither an operand nor the layout reads go to the float operator."""
    layout = LAYOUTS[call.op]
    for name in layout.never:
        decline_unless(not call.attribute(name, 0), f"{name} is a layout that is not decoded")
    inputs = [operand(builder, call) for operand in layout.operands]
    opset, stated = call.attribute("opset", REVIEWED_OPSET), layout.attributes(call)
    bias = None if layout.bias is None else call.given(layout.bias)
    output = [] if layout.output is None else [call.given(layout.output + n) for n in (0, 1)]
    names = [name + INTERNAL if bias or any(output) else name for name in call.names]
    kind = kinds.standard(layout.op, {**call.other_attributes(), **stated}, len(names), opset)
    outputs = builder.lower(kind, inputs, names)
    if bias:
        return [builder.add("Add", [outputs[0], bias], call.names[0])]
    if any(output):
        return [builder.add("QuantizeLinear", [outputs[0], *output], call.names[0])]
    return outputs


def _variadic(builder: Builder, call: Call) -> list[Value]:
    """QLinearConcat: the output's scale and zero point, then a triple for each input."""
    starts = range(2, len(call.inputs()), 3)
    inputs = [coded(at, at + 1, at + 2)(builder, call) for at in starts]
    joined = builder.add("Concat", inputs, call.names[0] + INTERNAL, call.other_attributes())
    return [builder.add("QuantizeLinear", [joined, *call.inputs()[:2]], call.names[0])]


def lowerings() -> dict[str, Lowering]:
    return {**dict.fromkeys(LAYOUTS, as_float), "com.microsoft::QLinearConcat": _variadic}
