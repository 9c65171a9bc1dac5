"""Constants that no training would change so."""

import numpy as np
import pytest
from faults import ROWS, B, F, Fault, W, pair
from models import normal, notices

import onnxdiff

MASKED = "(float[n, 8] x, bool[n, 8] keep) => (float[?, ?] y)"
FEED = {"x": normal(3, 8), "keep": np.arange(24).reshape(3, 8) % 2 == 0}

FAULTS = {
    "a square weight transposed": Fault("graph.wrong", "the base's, transposed").between(
        ROWS, "y = Gemm<transB=1>(x, w, b)", "y = Gemm(x, w, b)", normal(3, 8), w=W, b=B
    ),
    "a multiplier added": Fault("graph.wrong", "the base's, times 1.5").between(
        ROWS, "y = Gemm(x, w, b)", "y = Gemm<alpha=1.5>(x, w, b)", normal(3, 8), w=W, b=B
    ),
    "a gain and a bias swapped": Fault("graph.wrong", "it is the base's `b`").between(
        ROWS,
        "y = LayerNormalization(x, gain, b)",
        "y = LayerNormalization(x, b, gain)",
        normal(3, 8),
        gain=normal(8, seed=1),
        b=B,
    ),
    "a mask's fills swapped": Fault("graph.wrong", "0 -> -inf").between(
        MASKED,
        "m = Where(keep, zero, low) s = Add(x, m) y = Softmax(s)",
        "m = Where(keep, low, zero) s = Add(x, m) y = Softmax(s)",
        FEED,
        zero=F(0),
        low=F(-np.inf),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_onnxruntime_confirms_is_found_with_its_cause(name):
    FAULTS[name].check()


def test_a_retrained_weight_is_only_a_warning():
    steps = "y = Gemm(x, w, b)"
    base, candidate, _ = pair(ROWS, steps, steps, {}, w=W, b=B, changed={"w": normal(8, 8, seed=1)})
    assert notices(onnxdiff.compare(base, candidate)) == {"weights.changed"}


def test_a_weight_that_is_left_over_is_not_taken_for_a_changed_one():
    gains = {"first": 1 + B / 10, "second": 1 + normal(8, seed=1) / 10}
    base = "p = Mul(x, first) t = Tanh(p) q = Mul(t, second) y = Neg(q)"
    *models, _ = pair(ROWS, base, "q = PRelu(x, second) y = Neg(q)", {}, **gains)
    assert notices(onnxdiff.compare(*models)) == {"graph.wrong"}
