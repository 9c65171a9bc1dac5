"""Lowerings that open up a fused layer, so that its weights are paired as usual."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnxdiff.inspection import dtypes
from onnxdiff.ir import kinds
from onnxdiff.ir.builder import Builder, Lowering
from onnxdiff.ir.call import Call
from onnxdiff.ir.graph import INTERNAL, Value
from onnxdiff.ir.refusals import decline_unless
from onnxdiff.ir.traits import POSITION_BIAS, PROJECTED_ATTENTION
from onnxdiff.ir.views import basic as views

ACTIVATION_PARAMETERS = {
    "Relu": (),
    "Tanh": (),
    "HardSwish": (),
    "Sigmoid": (),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def fused_conv(builder: Builder, call: Call) -> list[Value] | None:
    """A convolution, an optional residual and an activation."""
    activation = call.attribute("activation", b"").decode(errors="replace")
    numbers: tuple[float, ...] = call.attribute("activation_params", ())
    if not activation:
        return None
    names = ACTIVATION_PARAMETERS.get(activation)
    decline_unless(names is not None and len(names) == len(numbers), "an unknown activation")
    name, op = call.names[0] + INTERNAL, "Conv" if call.op.endswith("FusedConv") else call.op
    value = builder.add(op, [call.given(slot) for slot in range(3)], name, call.other_attributes())
    if residual := call.given(3):
        value = builder.add("Add", [value, residual], name)
    if activation == "Clip":
        bounds = [builder.literal(np.array(number, np.float32)) for number in numbers]
        return [builder.add("Clip", [value, *bounds], call.names[0])]
    parameters = dict(zip(names or (), numbers, strict=True))
    return [builder.add(activation, [value], call.names[0], parameters)]


def attention(builder: Builder, call: Call) -> Sequence[Value]:
    """The packed projection becomes a MatMul, an Add and a Split, ahead of the attention itself."""
    shape, name = call.view(1).shape, call.names[0] + INTERNAL
    decline_unless(len(shape) == 2, "the weight is not a matrix")
    attributes = call.other_attributes()
    widths = attributes.get("qkv_hidden_sizes") or (shape[1] // 3,) * 3
    fits = type(widths) is tuple and len(widths) == 3 and set(map(type, widths)) == {int}
    decline_unless(fits and sum(widths) == shape[1], "the weight is not Q, K and V side by side")
    packed = builder.add("MatMul", [call.input(0), call.input(1)], name)
    if bias := call.given(2):
        decline_unless(call.view(2).shape == shape[1:], "the bias does not fit the weight")
        packed = builder.add("Add", [packed, bias], name)
    sizes = builder.literal(np.array(widths, np.int64))
    parts = builder.emit(kinds.standard("Split", {"axis": 2}, 3), [packed, sizes], [name] * 3)
    kind = kinds.standard(PROJECTED_ATTENTION, attributes, len(call.names))
    outputs = builder.emit(kind, [*parts, *call.inputs()[3:]], call.names)
    for value in outputs:
        builder.set_type(value, packed.dtype)
    return outputs


def embeddings(builder: Builder, call: Call) -> list[Value]:
    """EmbedLayerNormalization: three lookups, their sum, its normalization and the mask's count."""
    ids, name = _uncast(builder, call.input(0)), call.names[0] + INTERNAL
    tables = [call.view(slot).shape for slot in (2, 3, 4) if call.given(slot)]
    width = call.view(5).shape
    fits = len(width) == 1 and all(table[1:] == width for table in tables)
    decline_unless(fits and call.view(6).shape == width, "the tables differ in width")
    decline_unless(bool(call.given(1)) == bool(call.given(4)), "segments lack ids or a table")
    zero, one = (builder.literal(np.array(number, np.int64)) for number in (0, 1))
    shape = builder.add("Shape", [ids], name)
    if (positions := call.given(8)) is None:
        steps = builder.add("Range", [zero, builder.add("Gather", [shape, one], name), one], name)
        positions = builder.add("Unsqueeze", [steps, builder.literal(np.zeros(1, np.int64))], name)
    total = builder.add("Gather", [call.input(2), ids], name)
    for table, rows in ((call.given(4), call.given(1)), (call.input(3), positions)):
        if table and rows:
            looked_up = builder.add("Gather", [table, _uncast(builder, rows)], name)
            total = builder.add("Add", [total, looked_up], name)
    epsilon = {"epsilon": call.attribute("epsilon", float(np.float32(1e-12)))}
    operands = [total, call.input(5), call.input(6)]
    result = builder.add("LayerNormalization", operands, call.names[0], epsilon)
    call.ignore("mask_index_type")  # the CPU kernel counts the mask whatever it says
    if (mask := call.given(7)) is None:
        mask = builder.add("ConstantOfShape", [shape, builder.literal(np.zeros(1, np.int32))], name)
    axes = builder.literal(np.ones(1, np.int64))
    is_token = builder.add("Equal", [mask, builder.literal(np.array(1, np.int32))], name)
    tokens = builder.add("Cast", [is_token], name, {"to": TensorProto.INT32})
    return [result, builder.add("ReduceSum", [tokens, axes], name, {"keepdims": 0}), total]


def _uncast(builder: Builder, rows: Value) -> Value:
    """The fused node takes only int32, which holds the number of any row of a table."""
    cast = builder.producer(rows, "Cast")
    if not cast or (cast.operands[0].dtype, rows.dtype) != (dtypes.INT64, dtypes.INT32):
        return rows
    builder.sources = (*builder.sources, *cast.sources)
    return cast.operands[0]


def position_bias(builder: Builder, call: Call) -> list[Value]:
    """The table says that it has a row for each bucket, and is stored with one for each head."""
    stored = call.view(0)
    decline_unless(len(stored.shape) == 2, "the table is not a matrix")
    table = builder.constant(views.transposed(views.reshaped(stored, stored.shape[::-1]), (1, 0)))
    operands = [table, call.input(1), call.input(2)]
    bias = builder.add(POSITION_BIAS, operands, call.names[0], call.other_attributes())
    builder.set_type(bias, table.dtype)
    return [bias]


LOWERINGS: dict[str, Lowering] = {
    "com.microsoft::FusedConv": fused_conv,
    "com.microsoft.nchwc::Conv": fused_conv,
    "com.microsoft::Attention": attention,
    "com.microsoft::EmbedLayerNormalization": embeddings,
    "com.microsoft::RelativePositionBias": position_bias,
}
