import numpy as np
import pytest
from models import model, normal, saved, typed
from onnx import helper, numpy_helper
from runs import run, unary

from onnxdiff.inspection.model import Model
from onnxdiff.runtime.options import RunOptions
from onnxdiff.runtime.process import skeleton
from onnxdiff.runtime.process.child import Child
from onnxdiff.runtime.process.requests import Edit
from onnxdiff.runtime.process.session import Session
from onnxdiff.sources.file import ModelFile

W, X = normal(64, 64), normal(2, 64)
EXTERNAL = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}


def inner_value(path):
    with Child() as child:
        session = Session(child, Model(ModelFile(path)), RunOptions())
        session.load(Edit(exposed=("h",)))
        return session.ask("run", {"x": X}, ["h"])["h"]


def dense(weight=W):
    return unary("h = MatMul(x, w)  y = Relu(h)", "n, 64", w=weight)


def in_a_branch():
    branch = "g () => (float[n, 64] b) { b = MatMul(x, w) }"
    text = f"h = If<then_branch = {branch}, else_branch = {branch}>(yes)  y = Relu(h)"
    proto = unary(text, "n, 64", yes=np.True_)
    for attribute in proto.graph.node[0].attribute:
        attribute.g.node.insert(
            0, helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(W))
        )
    return proto


@pytest.mark.parametrize(
    ("proto", "options"),
    [(dense(), {}), (dense(typed(W)), {}), (dense(), EXTERNAL), (in_a_branch(), {})],
)
def test_weights_are_read_from_where_they_lie(tmp_path, proto, options):
    path = saved(proto, tmp_path / "m.onnx", **options)
    assert len(skeleton.relocated(Model(ModelFile(path))).content) < W.nbytes / 8
    np.testing.assert_allclose(inner_value(path), X @ W, atol=1e-4)


def test_packed_integer_fields_are_decoded_in_the_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(skeleton, "_MOST_DECODED", 0)
    half = W.astype(np.float16)
    text = (
        "(float[n, 64] x) => (float[n, 64] y) { w = Cast<to=1>(v)  h = MatMul(x, w)  y = Relu(h) }"
    )
    path = saved(model(text, v=typed(half)), tmp_path / "m.onnx")
    assert not skeleton.is_light(Model(ModelFile(path)))
    np.testing.assert_allclose(inner_value(path), X @ half, atol=1e-4)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_model_in_a_hugging_face_cache_runs(tmp_path, is_shared):
    repository = tmp_path / "models--org--name"
    snapshot, blobs = repository / "snapshots" / "main", repository / "blobs"
    store = tmp_path / "blobs" / "ab"
    for folder in (snapshot, blobs, store):
        folder.mkdir(parents=True)
    (store.parent / ".huggingface-shared-blobs").touch()
    path = saved(dense(), snapshot / "m.onnx", **EXTERNAL)
    for file, digit in ((path, "1"), (snapshot / "w.bin", "2")):
        blob = file.rename(blobs / (digit * 64))
        if is_shared:
            blob.symlink_to(blob.rename(store / blob.name))
        file.symlink_to(blob)
    assert run(dense(), path).run.within_tolerance
    np.testing.assert_allclose(inner_value(path), X @ W, atol=1e-4)


def test_hidden_data_is_not_handed_to_onnxruntime(tmp_path):
    path = saved(dense(), tmp_path / "m.onnx", **EXTERNAL | {"location": ".hidden"})
    assert "was not run: .hidden is a hidden file" in run(dense(), path).run.candidate_failure
