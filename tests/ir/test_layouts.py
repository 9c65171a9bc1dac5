"""Each quantized layout, decoded by us and computed by onnxruntime."""

import numpy as np
import onnxruntime as ort
import pytest
from layout_cases import CASES, MS, packed
from models import model, normal, notices, saved
from onnxruntime import quantization

import onnxdiff
from onnxdiff.evaluate.runner import Runner
from onnxdiff.inspection.model import Model
from onnxdiff.ir.flatten import flatten
from onnxdiff.ir.lowerings.layouts import LAYOUTS
from onnxdiff.ir.traits import OUTPUT
from onnxdiff.sources.file import ModelFile


@pytest.mark.parametrize("name", CASES)
def test_the_float_form_computes_what_onnxruntime_does(name, tmp_path):
    proto, feed, tolerance = CASES[name]
    graph = flatten(Model(ModelFile(saved(proto, tmp_path / "m.onnx"))))
    ops = [op for op in graph.needed_for([graph.outputs["y"]]).ops if op.op != OUTPUT]
    assert not any(part in op.op for op in ops for part in ("Q", "Integer", "quantize", "::"))
    (ours,) = Runner().evaluate(ops, {graph.inputs["x"]: feed}, graph.outputs["y"].operands)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    (theirs,) = ort.InferenceSession(proto.SerializeToString(), options).run(None, {"x": feed})
    assert ours.shape == theirs.shape
    assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)


def test_every_layout_has_a_case():
    used = {node.op_type for proto, *_ in CASES.values() for node in proto.graph.node}
    assert {op.split("::")[-1] for op in LAYOUTS} - used == {"QAttention"}


@pytest.mark.parametrize("per_channel", [False, True])
def test_quantized_attention_is_read_as_its_float_operator(per_channel, tmp_path):
    body = "y = com.microsoft.Attention<num_heads=2>(x, w, b)"
    text = f"(float[2, 3, 8] x) => (float[2, 3, 8] y) {{ {body} }}"
    base = saved(model(text, imports=MS, w=normal(8, 24), b=normal(24)), tmp_path / "base.onnx")
    quantization.quantize_dynamic(base, tmp_path / "q.onnx", per_channel=per_channel)
    report = onnxdiff.compare(base, tmp_path / "q.onnx")
    assert notices(report) == {"precision.lossy", "portability.vendor-operator"}
    assert [t.agreement for t in report.weights.tensors] == ["explained", "identical"]
    assert report.weights.tensors[0].sqnr_db > 35


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "p = MatMul(table, w) y = Gather(p, ids)",
        "g = Gather(table, ids) t = Transpose<perm=[1, 0, 2]>(g) y = MatMul(t, w)",
        "p = MatMul(x, w) t = Transpose<perm=[1, 0, 2]>(x) y = Add(p, t)",
    ],
    ids=["of two constants", "of looked-up codes", "beside moved codes"],
)
def test_a_dynamically_quantized_product_is_read_as_a_float_one(body, per_channel, tmp_path):
    text = f"(float[3, 3, 8] x, int64[3, 3] ids) => (float[3, 3, 8] y) {{ {body} }}"
    weights = {"w": normal(8, 8)} | ({"table": normal(50, 8, seed=1)} if "table" in body else {})
    base = saved(model(text, **weights), tmp_path / "base.onnx")
    quantization.quantize_dynamic(base, tmp_path / "q.onnx", per_channel=per_channel)
    report = onnxdiff.compare(base, tmp_path / "q.onnx")
    assert notices(report) - {"validity.off-spec"} == {"precision.lossy"}
    assert {t.base: t.agreement for t in report.weights.tensors} == dict.fromkeys(
        weights, "explained"
    )


def test_an_unknown_layout_is_listed_as_not_compared():
    ports = "(float[2, 64] x) => (float[2, 16] y)"
    base = model(f"{ports} {{ y = MatMul(x, w) }}", imports=MS, w=normal(64, 16))
    text = f"{ports} {{ y = com.microsoft.MatMulFpQ4(x, q, shape) }}"
    report = onnxdiff.compare(base, model(text, imports=MS, q=packed(640), shape=[64, 16]))
    assert {"weights.unknown-layout", "graph.unverified"} <= notices(report)
    assert [note.name for note in report.weights.not_compared] == ["w"]
    assert report.weights.compared_fraction == 0
    assert report.evidence.weights == "not_checked"
