import numpy as np
import pytest
from models import model, normal
from runs import run, unary

from onnxdiff.reporter.comparison import measured

LAYERS = (
    "[one] a = MatMul(x, w1)  [act] b = Tanh(a)  [two] c = MatMul(b, w2)  [three] y = MatMul(c, w3)"
)
WEIGHTS = {f"w{n}": normal(32, 32, seed=n) / np.float32(6) for n in (1, 2, 3)}


def test_the_layer_that_changed_is_named_and_not_those_after_it():
    changed = WEIGHTS | {"w2": WEIGHTS["w2"] * np.float32(1.25)}
    result = run(unary(LAYERS, "n, 32", **WEIGHTS), unary(LAYERS, "n, 32", **changed)).run
    assert result.first_divergence == "c"
    added = {layer.node: layer.added_error for layer in result.layers}
    assert added == pytest.approx({"one": 0, "act": 0, "two": 0.25, "three": 0}, abs=1e-5)
    assert result.layers[-1].relative_error == pytest.approx(0.25, rel=1e-3)
    assert result.nodes_to_exclude == []


def test_drift_is_found_inside_the_branch_that_a_feed_takes():
    def merged(**changed):
        branches = f"then_branch = t () => (y) {{ {LAYERS} }}, "
        branches += "else_branch = e () => (n) { n = Neg(x) }"
        ports = "(float[b, 32] x, bool[1] flag) => (float[b, 32] z)"
        return model(f"{ports} {{ z = If<{branches}>(flag) }}", **WEIGHTS | changed)

    result = run(merged(), merged(w2=WEIGHTS["w2"] * np.float32(1.25))).run
    assert result.first_divergence == "c"
    assert max(result.layers, key=lambda layer: layer.blame).node == "two"


def quantized(weights, names):
    stored, head = dict(weights), ""
    for name in names:
        scale = np.abs(stored[name]).max() / np.float32(127)
        stored |= {
            f"{name}q": np.round(stored.pop(name) / scale).astype(np.int8),
            f"{name}s": scale,
        }
        head += f"{name} = DequantizeLinear({name}q, {name}s)  "
    return unary(head + LAYERS, "n, 32", **stored)


def test_excluding_the_listed_node_removes_the_drift():
    weights = {name: value.copy() for name, value in WEIGHTS.items()}
    weights["w2"][0, 0], weights["w1"][:, 0] = 25, 0  # an outlier that no input reaches
    base = unary(LAYERS, "n, 32", **weights)
    result = run(base, quantized(weights, ["w1", "w2", "w3"])).run
    assert result.nodes_to_exclude == ["two"]
    worst = next(layer for layer in result.layers if layer.node == "two")
    assert worst.output_error == pytest.approx(result.outputs[0].relative_error, rel=0.3)
    next(layer for layer in result.layers if layer.node == "one").added_error = 9.0
    assert measured.layers(result, 5).rows[0][0] == "`two`"  # the outputs feel it most
    assert run(base, quantized(weights, ["w1", "w3"])).verdict == "pass"
