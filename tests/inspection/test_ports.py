import pytest
from models import model, normal
from onnx import TensorProto, helper

import onnxdiff
from onnxdiff.inspection.ports import Port, port


@pytest.mark.parametrize(
    ("text", "dtype", "shape"),
    [
        ("float[n, 3, ?]", "FLOAT", ("n", 3, None)),
        ("int64", "INT64", ()),
        ("bool[]", "BOOL", None),
        ("float16[0]", "FLOAT16", (0,)),
        ("float[unk__12]", "FLOAT", (None,)),
        ("seq(float[2])", "sequence(FLOAT)", (2,)),
        ("seq(map(int64, float))", "sequence(map(INT64, FLOAT))", ()),
        ("optional(seq(string[n]))", "optional(sequence(STRING))", ("n",)),
        ("sparse_tensor(float[2, 3])", "sparse(FLOAT)", (2, 3)),
    ],
)
def test_types_and_shapes(text, dtype, shape):
    profile = onnxdiff.inspect(model(f"({text} x) => ({text} y) {{ y = Identity(x) }}"))
    assert (profile.inputs, profile.outputs) == (
        [Port("x", dtype, shape)],
        [Port("y", dtype, shape)],
    )


def test_negative_sizes_are_dynamic_and_formulas_are_labels():
    found = port(helper.make_tensor_value_info("x", TensorProto.FLOAT, [-1, -5, "a+1", ""]))
    assert found.type_text == "FLOAT [?, ?, a+1, ?]"


def test_an_unknown_rank_does_not_read_as_a_scalar():
    assert (Port("x", "FLOAT", None).shape_text, Port("x", "FLOAT", ()).shape_text) == (
        "(any rank)",
        "[]",
    )


@pytest.mark.parametrize(("ir_version", "overridable"), [(3, []), (4, ["w"])])
def test_an_input_with_an_initializer_is_not_required(ir_version, overridable):
    text = "(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }"
    profile = onnxdiff.inspect(model(text, opset=8, ir_version=ir_version, w=normal(2)))
    assert [found.name for found in profile.inputs] == ["x"]
    assert [found.name for found in profile.overridable_inputs] == overridable
