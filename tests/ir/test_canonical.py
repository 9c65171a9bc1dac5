import numpy as np
import pytest
from onnx import defs

from onnxdiff.inspection import schemas
from onnxdiff.inspection.graph import Reference
from onnxdiff.ir.canonical import REVIEWED_OPSET, canonical


def form(op, opset, outputs=1, **attributes):
    found = canonical(op, opset, attributes, outputs)
    return found.opset, found.attributes, {i: x.tolist() for i, x in found.operands.items()}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (form("Relu", 7), form("Relu", 21)),
        (form("Gather", 11), form("Gather", 13, axis=0)),
        (form("Reshape", 9), form("Reshape", 14, allowzero=0)),
        (form("Clip", 6), form("Clip", 13)),
        (form("BatchNormalization", 7, momentum=0.5), form("BatchNormalization", 15)),
        (form("Conv", 9, auto_pad=b"VALID"), form("Conv", 22, pads=(0, 0), kernel_shape=(3,))),
        (form("LayerNormalization", 14), form("LayerNormalization", 17, axis=-1)),
        (form("SimplifiedLayerNormalization", 14), form("SimplifiedLayerNormalization", 21)),
    ],
)
def test_two_spellings_of_one_meaning_are_equal(one, other):
    assert one == other


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (form("Softmax", 12, axis=1), form("Softmax", 13, axis=1)),
        (form("Resize", 10), form("Resize", 11)),
        (form("RoiAlign", 10), form("RoiAlign", 16)),
        (form("GroupNormalization", 18), form("GroupNormalization", 21)),
        (form("HammingWindow", 17), form("HammingWindow", 29)),
        (form("Dropout", 10, 2), form("Dropout", 12, 2)),
        (form("Selu", 1), form("Selu", 6)),
        (form("Gelu", 17), form("Gelu", 20)),
        (form("Split", 18, 2, num_outputs=2), form("Split", 18, 2, num_outputs=3)),
        (form("MaxPool", 12, kernel_shape=(2,)), form("MaxPool", 12, kernel_shape=(3,))),
        (form("custom::Op", 1), form("custom::Op", 2)),
    ],
)
def test_different_meanings_differ(one, other):
    assert one != other


def test_former_attributes_become_operands():
    assert form("Slice", 9, starts=(1,), ends=(2,)) == (29, {}, {1: [1], 2: [2]})
    assert form("TopK", 9, k=3)[2] == {1: [3]}
    assert canonical("Clip", 6, {"max": 6.0}, 1).operands[2].dtype == np.float32


@pytest.mark.parametrize("value", [b"0", (0.5,), (b"0",), Reference("axes")])
def test_an_attribute_of_the_wrong_type_stays_as_it_is(value):
    assert form("Unsqueeze", 11, axes=value) == (29, {"axes": value}, {})


def test_no_default_changes_or_vanishes_within_one_meaning():
    """Guards the tables against an operator that they forgot."""
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain and 7 <= schema.since_version <= REVIEWED_OPSET:
            opset, attributes, _ = form(schema.name, schema.since_version)
            assert attributes == form(schema.name, opset)[1], schema.name
            assert attributes.keys() <= schemas.schema(schema.name, opset).attributes.keys()
