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
from onnxdiff.targets.records import Lack, Loading
from onnxdiff.targets.table import target_named

MS = "com.microsoft::"
TYPES = "float32 float16 bfloat16 float64 int8 uint8 int16 int32 int64 bool"
UNARY = "Relu Abs Neg Sqrt Erf Tanh Softmax ReduceMin ReduceSum HardSwish Softplus Transpose Det"
BINARY = "Add Mul Div Pow Max MatMul Gemm PRelu BitwiseAnd"


def square(op, kind, arity=1, opset=18, **attributes):
    return probes.one_node(op, opset, [kind] * arity, [kind], attributes, shape=[2, 2])


def typed_nodes():
    arities = dict.fromkeys(UNARY.split(), 1) | dict.fromkeys(BINARY.split(), 2)
    sample = random.Random(0).sample([(op, kind) for op in arities for kind in TYPES.split()], 90)
    return {(op, kind): square(op, kind, arities[op]) for op, kind in sample}


def of_the_future():
    model = square("Relu", "float32")
    model.ir_version = 99
    return model


GROUPS = {
    "types": typed_nodes(),
    "values": {
        (*key, value): make(value)
        for key, (values, make) in probes.CHOICES.items()
        for value in values
    },
    "quirks": examples.EXAMPLES,
    "ports": {
        kind: probes.with_port(kind) for kind in [*TYPES.split(), "float8e4m3fn", "int4", "string"]
    },
    "operators": {
        "IR version": of_the_future(),
        "opset": square("Relu", "float32", opset=99),
        "fits": square(f"{MS}FusedMatMul", "float32", 2, 1),
        "by way of Casts": square(f"{MS}Gelu", "float16", 1, 1),
        "by the body for its opset": square("Mish", "float32", opset=22),
        "unknown attribute": square(f"{MS}FusedMatMul", "float32", 2, 1, made_up=1),
        "missing input": square(f"{MS}FusedMatMul", "float32", 1, 1),
        "unknown operator": square(f"{MS}Invented", "float32", 1, 1),
        "custom operator": square("own::Invented", "float32", 1, 1),
        "for a GPU": probes.one_node(f"{MS}NhwcConv", 1, ["float32"] * 2, shape=[1, 1, 1, 1]),
        "machine learning": square("ai.onnx.ml::Binarizer", "float32", 1, 1),
    },
    "schemas": {
        "missing attribute": square(f"{MS}MultiHeadAttention", "float32", 1, 1),
        "extra input": square(f"{MS}Gelu", "float32", 2, 1),
        "two types": probes.one_node(f"{MS}FusedMatMul", 1, ["float32", "float16"]),
    },
}


def installed(name):
    """A target, and a loader of the real thing."""
    if name == "onnxruntime-web":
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
    return found.obstacles if found.outcome is Loading.REFUSED else []


@pytest.mark.parametrize("name", ["onnxruntime", "onnxruntime-web", "openvino"])
def test_a_table_agrees_with_its_runtime(name):
    """One process loads every model, since a runtime is slow to start."""
    target, loader = installed(name)
    models = {(group, key): m for group, found in GROUPS.items() for key, m in found.items()}
    real = dict(zip(models, loader.refusals(list(models.values())), strict=True))
    told = {key: obstacles(target, model) for key, model in models.items()}
    assert not {key: told[key] for key in models if told[key] and not real[key]}
    partial = () if target.table.is_onnxruntime else ("types", "schemas")  # it has no registry
    assert not {k: real[k] for k in models if real[k] and not told[k] and k[0] not in partial}
    confirmed = {found.lack for key in told for found in told[key] if found.is_confirmed}
    assert confirmed >= {Lack.OPERATOR, Lack.TYPE, Lack.ATTRIBUTE, Lack.PATTERN}


def test_each_pattern_has_an_example():
    assert examples.EXAMPLES.keys() == PATTERNS.keys()


def test_the_table_has_every_vendor_operator_of_the_installed_onnxruntime():
    target, loader = installed("onnxruntime")
    schemas = installs.registry(sys.executable)["schemas"]
    vendors = {s["op"]: minimal_model(s, {}) for s in schemas if s["op"].startswith(MS)}
    assert all(target.operator(op).signatures for op in vendors)
    for op, refusal in zip(vendors, loader.refusals(list(vendors.values())), strict=True):
        if refusal is None:
            assert not obstacles(target, vendors[op]), op
