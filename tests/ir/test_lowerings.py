"""No lowering drops an attribute or an input in silence."""

import numpy as np
import onnx
import pytest
from layout_cases import CASES, MS
from models import model, normal, opened
from onnx import AttributeProto, defs, helper
from onnxruntime.capi import _pybind_state as registry

from onnxdiff.inspection.graph import operator_key
from onnxdiff.ir import lowerings
from onnxdiff.ir.flatten import flatten

F, I32 = np.float32, np.int32
WEIGHTS = {
    "w": normal(4, 4),
    "b": normal(4),
    "k": normal(4, 4, 1),
    "packed": normal(4, 12),
    "two": F(2),
    "zero": F(0),
    "half": F(0.5),
    "first": [0],
    "one": [1],
    "rows": [2, 8],
    "row": normal(1, 4),
    "ids": I32([[1, 2]]),
    "codes": np.int8([[1] * 12] * 4),
    "z": np.int8(0),
    "long": normal(12),
}
BODIES = [
    *(f"y = {op}(w, b)" for op in ("Add", "Sub", "Mul", "Div")),
    *(f"y = {op}(w)" for op in ("Sqrt", "Transpose", "Flatten", "Identity")),
    *("y = Reshape(w, rows)", "y = Squeeze(row)", "y = Unsqueeze(w, first)"),
    *("y = Slice(w, first, one)", "y = Dropout(x)", "y = Gemm(x, w, b)"),
    *(f"y = {op}(x, k, b)" for op in ("Conv", "ConvTranspose")),
    *("y = Cast<to=17>(x)", "h = Cast<to=17>(x) y = CastLike(x, h)", "y = EyeLike<dtype=10>(x)"),
    *(f"y = Random{name}<dtype=10, shape=[2]>()" for name in ("Normal", "Uniform")),
    *(f"y = Random{name}Like<dtype=10>(x)" for name in ("Normal", "Uniform")),
    *(
        f"q = {d}QuantizeLinear(x, half, z) y = {d}DequantizeLinear(q, half, z)"
        for d in ("", "com.microsoft.")
    ),
    *(f'y = com.microsoft.{op}<activation="Relu">(x, k, b)' for op in ("FusedConv", "nchwc.Conv")),
    "y = com.microsoft.Attention<num_heads=2>(x, packed, long)",
    "q = Cast<to=3>(x) y = com.microsoft.QAttention<num_heads=2>(q, codes, long, half, half)",
    'y = com.microsoft.EmbedLayerNormalization(ids, "", w, w, "", b, b)',
    "y = com.microsoft.RelativePositionBias<max_distance=8>(w, one, one)",
]
# What a lowering reads and rightly finds to make no difference in these samples.
NO_DIFFERENCE = {
    **dict.fromkeys(["Conv", "ConvTranspose", "QLinearConv", "FusedConv"], ("kernel_shape",)),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], ("axis", "block_size")),  # one scale
    "Dropout": ("seed",),
    "EmbedLayerNormalization": ("mask_index_type",),
    "MatMulBnb4": ("training_mode",),
    "Reshape": ("allowzero",),
}


def samples():
    protos = [proto for proto, *_ in CASES.values()]
    for body in BODIES:
        text = f"(float[2, 4, 4] x) => (float[] y) {{ {body} }}"
        protos.append(model(text, 24, 13, MS | {"com.microsoft.nchwc": 1}, **WEIGHTS))
    lowered, found = lowerings.by_operator(), {}
    for proto in protos[::-1]:
        for index, node in enumerate(proto.graph.node):
            if (op := operator_key(node.domain, node.op_type)) in lowered:
                found.setdefault(op, (proto, index))
    return found


SAMPLES = samples()
VENDOR = {operator_key(s.domain, s.name): s for s in registry.get_all_operator_schema()}


def form(proto):
    """All that the flat graph holds, as text."""

    def value(edge):
        if edge and (view := edge.constant):
            return view.values().tolist(), view.encoding
        return edge and (edge.name, edge.dtype.name, edge.roundings)

    with opened(proto) as source:
        graph = flatten(source)
        ops = graph.needed_for(graph.outputs.values()).ops
        return repr(
            [
                (op.op, op.kind.opset, op.kind.attributes, *map(value, op.edges or op.inputs))
                for op in ops
            ]
        )


def declared_attributes(op):
    schema = VENDOR[op] if "::" in op else defs.get_schema(op)
    return {name: int(entry.type) for name, entry in schema.attributes.items()}


def other_value(node, name, kind):
    stated = next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), None)
    if kind == AttributeProto.INT:
        default = {"saturate": 1, "transB": node.op_type == "MatMulBnb4"}.get(name)
        flag = 1 - int(default if stated is None else stated) if default is not None else None
        return (
            flag
            if flag is not None
            else {"accuracy_level": 4, "opset": 11, "output_dtype": 10}.get(name, (stated or 1) + 2)
        )
    return {
        AttributeProto.FLOAT: 0.375,
        AttributeProto.STRING: b"down",
        AttributeProto.INTS: [0, 3],
        AttributeProto.FLOATS: [0.375],
        AttributeProto.STRINGS: [b"Relu"],
    }[kind]


def test_every_lowering_has_a_sample():
    assert SAMPLES.keys() == lowerings.by_operator().keys()


@pytest.mark.parametrize("op", SAMPLES)
def test_each_attribute_of_the_schema_shows_in_the_flat_graph(op):
    proto, index = SAMPLES[op]
    before, dropped = form(proto), []
    for name, kind in (
        declared_attributes(op) | {"from_a_later_opset": AttributeProto.INT}
    ).items():
        changed = onnx.ModelProto.FromString(proto.SerializeToString())
        node = changed.graph.node[index]
        others = [a for a in node.attribute if a.name != name]
        attribute = helper.make_attribute(name, other_value(node, name, kind))
        del node.attribute[:]
        node.attribute.extend([*others, attribute])
        dropped += [name] * (form(changed) == before)
    assert set(dropped) <= set(NO_DIFFERENCE.get(op.rpartition("::")[2], ()))


@pytest.mark.parametrize("op", SAMPLES)
def test_an_input_from_a_later_opset_shows_in_the_flat_graph(op):
    proto, index = SAMPLES[op]
    changed = onnx.ModelProto.FromString(proto.SerializeToString())
    inputs = changed.graph.node[index].input
    inputs.extend([""] * (15 - len(inputs)) + ["x"])
    assert form(changed) != form(proto)
