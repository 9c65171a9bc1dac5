"""Factors that an optimizer has moved from one weight into another."""

import numpy as np
import pytest
from faults import F, harm, pair
from models import finding, normal, notices

import onnxdiff

X, GAIN, OFFSET = normal(2, 5, 32), np.exp(normal(32) / 2), normal(32, seed=1)
Q, K = normal(2, 32, 48) / 5
BIASES, SMOOTHING = normal(2, 48), np.exp(normal(32, seed=2))
READERS = "q = MatMul(n, wq) a = Add(q, bq) k = MatMul(n, wk) b = Add(k, bk) y = Mul(a, b)"
NORMS = {
    "RMSNormalization": "n = RMSNormalization(x, gain)",
    "Mul": "u = Tanh(x) n = Mul(u, gain)",
    "LayerNormalization": "n = LayerNormalization(x, gain, offset)",
}


def folded(norm):
    offset = OFFSET * (norm == "LayerNormalization")
    weights = {"gain": np.ones(32, F), "offset": np.zeros(32, F)}
    weights |= {"wq": Q * GAIN[:, None], "bq": BIASES[0] + offset @ Q}
    return weights | {"wk": K * GAIN[:, None], "bk": BIASES[1] + offset @ K}


def smoothed(norm):
    weights = {"gain": GAIN / SMOOTHING, "offset": OFFSET / SMOOTHING}
    return weights | {"wq": Q * SMOOTHING[:, None], "wk": K * SMOOTHING[:, None]}


def normalized(norm, changed, readers=READERS):
    weights = {"gain": GAIN, "offset": OFFSET, "wq": Q, "wk": K, "bq": BIASES[0], "bk": BIASES[1]}
    ports, body = "(float[n, t, 32] x) => (float[?, ?, ?] y)", f"{NORMS[norm]} {readers}"
    return pair(ports, body, body, X, opset=23, changed=changed, **weights)


def changed_weights(base, candidate, feed):
    assert harm(base, candidate, feed)
    report = onnxdiff.compare(base, candidate)
    assert report.verdict != "pass"
    return {
        name for found in report.findings if "weights." in found.rule for name in found.subjects
    }


@pytest.mark.parametrize("move", [folded, smoothed])
@pytest.mark.parametrize("norm", NORMS)
def test_a_gain_that_has_moved_into_all_its_readers_is_verified(norm, move):
    base, candidate, feed = normalized(norm, move(norm))
    assert harm(base, candidate, feed) is None
    assert notices(onnxdiff.compare(base, candidate)) == set()


@pytest.mark.parametrize("move", [folded, smoothed])
@pytest.mark.parametrize("norm", NORMS)
def test_a_reader_that_was_left_out_is_named(norm, move):
    assert changed_weights(*normalized(norm, move(norm) | {"wk": K})) == {"wk"}


@pytest.mark.parametrize(
    ("move", "forgotten"), [(folded, {"bk": BIASES[1]}), (smoothed, {"offset": OFFSET})]
)
def test_an_offset_that_was_left_out_is_named(move, forgotten):
    norm = "LayerNormalization"
    assert changed_weights(*normalized(norm, move(norm) | forgotten)) == set(forgotten)


@pytest.mark.parametrize("norm", NORMS)
def test_a_gain_does_not_move_past_a_residual(norm):
    readers = READERS.replace("y = Mul(a, b)", "m = Mul(a, b) y = Concat<axis=2>(m, n)")
    assert "gain" in changed_weights(*normalized(norm, folded(norm), readers))


@pytest.mark.parametrize("lengths", ["int32[n] valid", "int32[?] valid"])
@pytest.mark.parametrize("steps", ["t, n", "3, n"])
def test_an_lstm_that_drops_its_lengths_fails(steps, lengths):
    base, candidate, feed = pair(
        f"(float[{steps}, 8] x, {lengths}) => (float[?, ?, ?, ?] y)",
        "y = LSTM<hidden_size=8>(x, w, r, , valid)",
        "y = LSTM<hidden_size=8>(x, w, r)",
        {"x": normal(3, 2, 8), "valid": np.int32([3, 1])},
        w=normal(1, 32, 8) / 3,
        r=normal(1, 32, 8, seed=1) / 3,
    )
    assert harm(base, candidate, feed)
    message = finding(onnxdiff.compare(base, candidate), "graph.wrong").message
    assert "LSTM changed" in message
    assert "padded on the right" in message
