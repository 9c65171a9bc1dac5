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
    "unused import too new": ("runtime-raised", using(), using(imports={ML: 5})),
    "unused imports": ("", using(), using(imports={ML: 3, MS: 1, f"{MS}.nchwc": 1})),
    "vendor operator": ("vendor-operator", using(), using(f"{MS}.Gelu")),
    "vendor operator dropped": ("", using(f"{MS}.Gelu"), using()),
    "vendor operator in a function": ("vendor-operator", using(), wrapping(f"{MS}.Gelu")),
    "blocked layout": ("hardware-operator", using(), using(f"{MS}.nchwc.ReorderInput")),
    "compiled context": ("hardware-operator", using(), using(f"{MS}.EPContext")),
    "prepacked weight": (
        "hardware-operator",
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
    assert_covers("portability", [expected for expected, *_ in CASES.values()])


@pytest.mark.parametrize(
    ("candidate", "needs"),
    [
        (using(opset=21), "needs onnxruntime 1.18; the base loads on onnxruntime 1.12"),
        (using(ir_version=13), "needs onnxruntime 1.24;"),
        (using(opset=29), "needs a later onnxruntime than 1.32"),
    ],
)
def test_the_oldest_runtime_of_each_model_is_named(candidate, needs):
    report = onnxdiff.compare(using(), candidate, quick=True)
    assert needs in finding(report, "portability.runtime-raised").message
