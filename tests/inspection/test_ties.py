"""A declared shape is a flaw exactly where believing it makes onnxruntime go wrong."""

import numpy as np
import onnxruntime
import pytest
from models import model, normal
from onnx import helper

import onnxdiff

FEEDS = {"past": normal(2, 4), "new": normal(3, 4), "mask": normal(5, 4)}
GROW = "grown = Concat <axis = 0> (old, new)"
STEPS = {
    "joined": GROW,
    "padded": "grown = Pad(old, pads)",
    "tiled": "grown = Tile(old, repeats)",
    "of another input": "o = Add(old, old) s = ReduceSum(o) grown = Add(new, s)",
}
CONSTANTS = {"pads": [1, 0, 0, 0], "repeats": [2, 1]}


def annotated(body, **shapes):
    ports = "(float[p, 4] past, float[n, 4] new, float[t, 4] mask) => (float[m, 4] y)"
    text = f"{ports} {{ first = MatMul(past, w) old = MatMul(first, w) {body} }}"
    imports = {"com.microsoft": 1} if "microsoft" in body else None
    proto = model(text, imports=imports, w=normal(4, 4), **CONSTANTS)
    proto.graph.value_info.extend(helper.make_tensor_value_info(n, 1, s) for n, s in shapes.items())
    return proto


def result(proto):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, FEEDS)[0]
    except Exception:
        return None


def assert_judged(body, is_flawed, **shapes):
    truth, believed = result(annotated(body)), result(annotated(body, **shapes))
    assert truth is not None and np.array_equal(truth, believed) != is_flawed
    problems = onnxdiff.inspect(annotated(body, **shapes)).problems
    assert [(p.flaw, p.subject) for p in problems] == [("shape-conflict", "grown")] * is_flawed


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("symbol", ["p", "own"])
def test_one_symbol_for_two_sizes(step, symbol):
    if step == "of another input":
        pytest.importorskip("onnx", "1.24", "an older one cannot vouch for the sample sizes")
    assert_judged(f"{STEPS[step]} y = MatMul(grown, w)", symbol == "p", grown=[symbol, 4])


@pytest.mark.parametrize("symbol", ["p", "t"])
@pytest.mark.parametrize("last", ["Abs", "com.microsoft.Gelu"])
def test_inputs_that_the_graph_relates(symbol, last):
    body = f"{GROW} g = MatMul(grown, w) masked = Add(g, mask) y = {last}(masked)"
    assert_judged(body, symbol == "p", grown=[symbol, 4])


@pytest.mark.parametrize("size", [7, "p"])
def test_a_size_left_over_from_a_sample_input(size):
    pytest.importorskip("onnx", "1.24", "an older one cannot vouch for the sample sizes")
    body = "grown = Neg(old) s = Shape(grown) y = ConstantOfShape(s)"
    assert_judged(body, size == 7, grown=[size, 4])


def test_a_size_that_the_graph_demands():
    body = "grown = Neg(old) s = Shape(grown) k = ConstantOfShape(s) y = Add(k, pair)"
    proto = annotated(body, grown=[2, 4])
    proto.graph.initializer.append(helper.make_tensor("pair", 1, [2, 4], normal(8)))
    assert not onnxdiff.inspect(proto).problems


def test_a_tie_inside_a_branch():
    notes = "<float[p, 4] a, float[p, 4] grown>"
    then = f"g () => (float[?, 4] r) {notes} {{ a = Neg(old) {GROW} r = Neg(grown) }}"
    branches = f"then_branch = {then}, else_branch = h () => (float[?, 4] e) {{ e = Neg(new) }}"
    proto = annotated(f"c = Constant <value = bool {{1}}> () y = If(c) <{branches}>")
    assert [problem.subject for problem in onnxdiff.inspect(proto).problems] == ["grown"]


def test_a_harmless_conflict_elsewhere_does_not_hide_a_tie():
    proto = annotated(f"{GROW} y = Neg(grown) aside = Neg(w)", grown=["p", 4], aside=[9])
    assert {problem.subject for problem in onnxdiff.inspect(proto).problems} == {"aside", "grown"}


def test_a_vector_that_is_huge_at_the_sample_sizes_takes_no_memory():
    body = "f = Reshape(x, s) g = Cast <to = 7> (f) y = Add(g, g)"
    proto = model(f"(float[a, b, c, d, e] x) => (int64[?] y) <float[k] f> {{ {body} }}", s=[-1])
    assert not onnxdiff.inspect(proto).problems
