import json
from pathlib import Path

import pytest
from target_tables import additions, tensorrt_table

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection import runtimes
from onnxdiff.targets.quirks import PATTERNS
from onnxdiff.targets.table import TABLES, newest, target_named

NAMES = sorted(path.stem for path in TABLES.glob("*.json"))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("onnxruntime 1.17", "onnxruntime 1.17"),
        (" ONNXRuntime==1.16.3 ", "onnxruntime 1.16"),
        ("onnxruntime1.9", "onnxruntime 1.9"),
        ("onnxruntime", f"onnxruntime {runtimes.RELEASES[-1].version}"),
        ("onnxruntime-cuda 1.24", "onnxruntime-cuda 1.24"),
        ("TensorRT", "tensorrt 10.15"),
    ],
)
def test_names(text, meant):
    assert str(target_named(text)) == meant


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("coreml", "The names are onnxruntime, onnxruntime-cuda"),
        ("../onnxruntime", "is not of the form"),
        ("", "is not of the form"),
        ("onnxruntime 1.5", "1.6 to"),
        ("onnxruntime 2.0", "1.6 to"),
        ("tensorrt 8.6", "known, 10.15"),
    ],
)
def test_an_unknown_target_says_what_is_known(text, cause):
    with pytest.raises(OnnxdiffError, match=cause):
        target_named(text)


@pytest.mark.parametrize("name", NAMES)
def test_a_table_is_whole_and_in_the_manual(name):
    target = newest(name)
    assert all(target.operator(op) is not None for op in target.table.operators)
    assert target.operator("Conv").kernels
    assert {quirk.name for quirk in target.table.quirks} <= PATTERNS.keys()
    manual = (Path(__file__).parents[2] / "docs/targets.md").read_text("utf-8")
    (row,) = [line for line in manual.splitlines() if line.startswith(f"| `{name}` |")]
    assert target.table.releases[-1] in row


def test_the_dates_of_features_are_an_extract_of_the_table():
    assert json.loads(runtimes.ADDITIONS.read_text()) == additions.extract()


def test_a_published_list_is_read(tmp_path):
    (tmp_path / "list.md").write_text(
        "TensorRT 12.1 supports operators in the inclusive range of opset 9 to opset 26.\n\n"
        "TensorRT supports the following ONNX data types: DOUBLE, FLOAT32, FP8, and BOOL\n\n"
        "| Operator | Supported | Supported Types | Restrictions |\n|---|---|---|---|\n"
        "| Abs      | Y | FP32, FP16|\n| Det | N |\n"
        "| DequantizeLinear | Y | INT8, FP4 | A restriction |\n| Xor | Y | BOOL\n"
    )
    table = tensorrt_table.build(str(tmp_path / "list.md"))
    assert (table.releases, table.opsets) == (["12.1"], (9, 26))
    assert table.types == "bool float32 float64 float8e4m3fn"
    assert table.operators.keys() == {"Abs", "DequantizeLinear", "Xor"}
    assert b"float4e2m1 int8" in bytes(table.operators["DequantizeLinear"])
