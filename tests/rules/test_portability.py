import msgspec
import numpy as np
import pytest
from models import finding, model
from rule_checks import assert_covers, fired, ids

import onnxdiff

ML, MS = "ai.onnx.ml", "com.microsoft"
FUNCTION = (
    '<domain: "local", opset_import: ["": 17, "com.microsoft": 1]> F (a) => (b) {{ b = {}(a) }}'
)


def using(op="Relu", opset=17, ir_version=8, imports=None, **options):
    domain = op.partition(" ")[0].rpartition(".")[0]
    imports = {**({domain: 1} if domain else {}), **(imports or {})}
    text = f"(float[4] x) => (float[4] y) {{ y = {op}(x) }}"
    return model(text, opset, ir_version, imports, **options)


def wrapping(op):
    return using("local.F", imports={MS: 1}, functions=FUNCTION.format(op))


CASES = {
    "opset raised": ("runtime-raised", using(), using(opset=18)),
    "opset raised within one release": ("runtime-raised", using(opset=16), using()),
    "opset lowered": ("", using(), using(opset=14)),
    "IR raised": ("runtime-raised", using(), using(ir_version=10)),
    "IR raised within one release": ("", using(ir_version=7), using()),
    "unused import of onnxruntime 1.18": ("unused-import", using(), using(imports={ML: 5})),
    "unused import too new": ("runtime-raised", using(), using(imports={ML: 6})),
    "unused import beside a harmless IR": (
        "unused-import",
        using(ir_version=7),
        using(imports={ML: 5}),
    ),
    "used import": (
        "runtime-raised",
        using(f"{ML}.Binarizer"),
        using(f"{ML}.Binarizer", imports={ML: 5}),
    ),
    "8-bit weights": (
        "runtime-raised",
        using(f"{MS}.MatMulNBits <bits = 4>"),
        using(f"{MS}.MatMulNBits <bits = 8>"),
    ),
    "unused imports": ("", using(), using(imports={ML: 3, MS: 1, f"{MS}.nchwc": 1})),
    "vendor operator": ("vendor-operator", using(), using(f"{MS}.Gelu")),
    "vendor operator dropped": ("", using(f"{MS}.Gelu"), using()),
    "vendor operator in a function": ("vendor-operator", using(), wrapping(f"{MS}.Gelu")),
    "blocked layout": ("hardware-operator", using(), using(f"{MS}.nchwc.ReorderInput")),
    "compiled context": ("hardware-operator", using(), using(f"{MS}.EPContext")),
    "prepacked weight": (
        "hardware-operator runtime-raised",
        using(f"{MS}.MatMulNBits"),
        using(f"{MS}.MatMulNBits <weight_prepacked = 1>"),
    ),
    "custom operator": ("custom-operator", using(), using("ai.onnx.contrib.StringLower")),
    "local function": ("", using(), wrapping("Relu")),
    "function lost": ("custom-operator", wrapping("Relu"), using("local.F")),
}


@pytest.mark.parametrize("name", CASES)
def test_a_change_fires_its_rule_and_no_other(name):
    expected, base, candidate = CASES[name]
    assert fired(base, candidate) == ids("portability", expected)
    assert not fired(candidate, candidate)


def test_every_rule_has_a_case():
    measured = "int8-saturation"  # it needs a run, and has its own tests
    assert_covers("portability", [measured, *(expected for expected, *_ in CASES.values())])


@pytest.mark.parametrize(
    ("candidate", "needs"),
    [
        (using(opset=21), "needs onnxruntime 1.18; the base loads on onnxruntime 1.12"),
        (using(ir_version=13), "needs onnxruntime 1.24;"),
        (using(f"{MS}.MatMulNBits <bits = 8>"), "with bits=8 (added in 1.22). The candidate needs"),
        (using(f"{MS}.MatMulNBits <bits = 2>"), "needs onnxruntime 1.24;"),
        (using(f"{MS}.GatherBlockQuantized"), "needs onnxruntime 1.20;"),
        (using(opset=29), "needs a later onnxruntime than 1.32"),
    ],
)
def test_the_oldest_runtime_of_each_model_is_named(candidate, needs):
    report = onnxdiff.compare(using(), candidate, quick=True)
    assert needs in finding(report, "portability.runtime-raised").message


def test_an_unused_import_is_told_only_where_it_decides_the_runtime():
    text = onnxdiff.render(onnxdiff.compare(using(), using(imports={ML: 5})))
    assert "An unused import of ai.onnx.ml makes it need onnxruntime 1.18" in text
    assert "onnxruntime 1.12+ -> 1.18+, going by IR 8, opset 17, an unused import\n" in text
    text = onnxdiff.render(onnxdiff.compare(using(), using(ir_version=13, imports={ML: 5})))
    assert "import" not in text and "ML" not in text and "ir_version = 8" in text


def test_signed_weights_date_an_integer_convolution():
    def convolving(kind):
        text = "(uint8[1, 1, 4, 4] x) => (int32[1, 1, 4, 4] y) { y = ConvInteger(x, w) }"
        return model(text, ir_version=8, w=np.ones((1, 1, 1, 1), kind))

    report = onnxdiff.compare(convolving(np.uint8), convolving(np.int8), quick=True)
    assert report.candidate.late_features == {"ConvInteger with int8 as input 1": "1.24"}
    assert "needs onnxruntime 1.24;" in finding(report, "portability.runtime-raised").message


def test_a_snapshot_without_features_does_not_make_them_new(tmp_path):
    eight = using(f"{MS}.MatMulNBits <bits = 8>")
    stored = msgspec.to_builtins(onnxdiff.compare(eight, eight, quick=True).base)
    del stored["late_features"]
    (tmp_path / "old.json").write_bytes(msgspec.json.encode(stored))
    assert not fired(tmp_path / "old.json", eight)
