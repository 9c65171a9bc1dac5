"""The tables that can fail a model are held to the runtimes that they describe."""

import os
import random
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from programs import require
from target_tables import examples, installs, probes
from target_tables.onnxruntime_tables import minimal_model

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.profile import characterize
from onnxdiff.pipeline.opening import open_model
from onnxdiff.targets.fit import fit
from onnxdiff.targets.quirks import PATTERNS
from onnxdiff.targets.records import Lack, Outcome
from onnxdiff.targets.table import target_named

MS = "com.microsoft::"
TYPES = "float32 float16 bfloat16 float64 int8 uint8 int16 int32 int64 bool".split()
UNARY = "Relu Abs Neg Sqrt Erf Tanh Softmax ReduceMin ReduceSum HardSwish Softplus Transpose Det"
BINARY = "Add Mul Div Pow Max MatMul Gemm PRelu BitwiseAnd"


@pytest.fixture(scope="module", params=["onnxruntime", "onnxruntime-web", "openvino"])
def runtime(request):
    """A target, and a loader of the real thing."""
    if (name := request.param) == "onnxruntime-web":
        modules = os.environ.get("NODE_PATH", "")
        if os.environ.get("CI") != "true" and not Path(modules, name).is_dir():
            pytest.skip("NODE_PATH has no onnxruntime-web; .ci/run shows how to install it")
        require("node")
        return target_named(name), installs.web_loader(modules)
    try:
        return target_named(f"{name} {version(name)}"), installs.python_loader(sys.executable, name)
    except OnnxdiffError:
        pytest.skip(f"{name} is newer than its table")


def obstacles(target, proto):
    with open_model(proto) as file:
        model = Model(file)
        found = fit(target, model, characterize(model))
    return found.obstacles if found.outcome is Outcome.REFUSED else []


def judged(runtime, models):
    """By name: the table's obstacles, and the real runtime's refusal."""
    target, loader = runtime
    refusals = loader.refusals(list(models.values()))
    return {
        name: (obstacles(target, model), refusal)
        for (name, model), refusal in zip(models.items(), refusals, strict=True)
    }


def disagreements(answers):
    return {name: pair for name, pair in answers.items() if bool(pair[0]) != bool(pair[1])}


def square(op, kind, arity=1, opset=18, **attributes):
    return probes.one_node(op, opset, [kind] * arity, [kind], attributes, shape=[2, 2])


def test_operators_and_types(runtime):
    arities = dict.fromkeys(UNARY.split(), 1) | dict.fromkeys(BINARY.split(), 2)
    sample = random.Random(0).sample([(op, kind) for op in arities for kind in TYPES], 90)
    answers = judged(runtime, {(op, kind): square(op, kind, arities[op]) for op, kind in sample})
    wrong = disagreements(answers)
    assert not {name: found for name, (found, _) in wrong.items() if found}, "false refusals"
    refused = [name for name, (_, refusal) in answers.items() if refusal]
    assert len(refused) >= 5
    assert len(wrong) <= len(refused) // 20, wrong


def test_values_of_attributes(runtime):
    models = {
        (*key, value): make(value)
        for key, (values, make) in probes.CHOICES.items()
        for value in values
    }
    answers = judged(runtime, models)
    assert not disagreements(answers)
    (found,), _ = answers[f"{MS}MatMulNBits", "bits", 3]
    assert (found.lack, found.is_confirmed) == (Lack.ATTRIBUTE, True)


def test_quirks(runtime):
    assert examples.EXAMPLES.keys() == PATTERNS.keys()
    assert not disagreements(judged(runtime, examples.EXAMPLES))


def test_types_of_inputs(runtime):
    kinds = [*TYPES, "float8e4m3fn", "int4", "string"]
    assert not disagreements(judged(runtime, {kind: probes.with_port(kind) for kind in kinds}))


def test_versions_and_vendor_nodes(runtime):
    future = square("Relu", "float32")
    future.ir_version = 99
    models = {
        "IR version": future,
        "opset": square("Relu", "float32", opset=99),
        "fits": square(f"{MS}FusedMatMul", "float32", 2, 1),
        "by way of Casts": square(f"{MS}Gelu", "float16", 1, 1),
        "unknown attribute": square(f"{MS}FusedMatMul", "float32", 2, 1, made_up=1),
        "missing input": square(f"{MS}FusedMatMul", "float32", 1, 1),
        "unknown operator": square(f"{MS}Invented", "float32", 1, 1),
        "custom operator": square("own::Invented", "float32", 1, 1),
        "for a GPU": probes.one_node(f"{MS}NhwcConv", 1, ["float32"] * 2, shape=[1, 1, 1, 1]),
        "machine learning": square("ai.onnx.ml::Binarizer", "float32", 1, 1),
    }
    if runtime[0].table.is_onnxruntime:
        models |= {
            "missing attribute": square(f"{MS}MultiHeadAttention", "float32", 1, 1),
            "extra input": square(f"{MS}Gelu", "float32", 2, 1),
            "two types": probes.one_node(f"{MS}FusedMatMul", 1, ["float32", "float16"]),
        }
    assert not disagreements(judged(runtime, models))


def test_the_table_has_every_schema_of_the_installed_onnxruntime(runtime):
    target, loader = runtime
    if target.name != "onnxruntime":
        pytest.skip("it has no registry")
    schemas = installs.registry(sys.executable)["schemas"]
    vendors = {s["op"]: minimal_model(s, {}) for s in schemas if s["op"].startswith(MS)}
    assert all(target.operator(op).signatures for op in vendors)
    for op, refusal in zip(vendors, loader.refusals(list(vendors.values())), strict=True):
        if refusal is None:
            assert not obstacles(target, vendors[op]), op
