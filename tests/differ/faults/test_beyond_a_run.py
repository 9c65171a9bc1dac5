"""Faults that a run on synthetic inputs does not reach, and must not clear."""

import numpy as np
import pytest
from faults import IDS, INT, ROWS, TABLE, F, Fault
from models import normal


def edited(array, index, value):
    array = array.copy()
    array[index] = value
    return array


RARE = (
    "n = Shape<end=1>(x) c = Greater(n, big) y = If(c) <then_branch = a () => (float[?, "
    "8] p) {{ {} }}, else_branch = e () => (float[?, 8] r) {{ r = Neg(x) }}>"
)

FAULTS = {
    "LSTM clip dropped": Fault("graph.wrong", "`clip` 3 -> unset").between(
        "(float[t, 1, 8] x) => (float[?, ?, ?, ?] y)",
        "y = LSTM<hidden_size=2, clip=3.0>(x, w, r)",
        "y = LSTM<hidden_size=2>(x, w, r)",
        normal(5, 1, 8) * 100,
        w=normal(1, 8, 8) * F(0.1),
        r=normal(1, 8, 2) * F(0.1),
    ),
    "NMS score threshold added": Fault("graph.wrong", "NonMaxSuppression changed").between(
        "(float[1, n, 4] x, float[1, 1, n] s) => (int64[?, 3] y)",
        "y = NonMaxSuppression(x, s, k, iou)",
        "y = NonMaxSuppression(x, s, k, iou, low)",
        {"x": np.arange(1200, dtype=F).reshape(1, 300, 4), "s": -9 * abs(normal(1, 1, 300))},
        k=[300],
        iou=F([0.5]),
        low=F([-4]),
    ),
    "quantizer in a branch not taken": Fault(
        "precision.lossy", "a branch that a run may not take"
    ).between(
        ROWS,
        RARE.format("p = Sin(x)"),
        RARE.format("q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) p = Sin(d)"),
        normal(200, 8),
        big=[100],
        s=F(100),
    ),
    "lower bound of a norm flushed to zero": Fault("precision.flushed", "too small").between(
        ROWS,
        "l = ReduceL2(x, last) c = Clip(l, tiny) y = Div(x, c)",
        "h = Cast<to=10>(x) l = ReduceL2(h, last) c = Clip(l, tiny) "
        "d = Div(h, c) y = Cast<to=1>(d)",
        np.zeros((2, 8), F),
        last=[1],
        tiny=F(1e-12),
        changed={"tiny": np.float16(0)},
    ),
    "positions cast through float16, and then reshaped": Fault("precision.lossy", "2,048").between(
        "(float[n, t] x) => (float[?, ?] y)",
        *(
            f"s = Shape(x) t = Gather(s, one) r = Range(zero, t, one) h = Cast<to={kind}>(r) "
            "f = Cast<to=1>(h) u = Unsqueeze(f, first) c = Cos(u) y = Mul(x, c)"
            for kind in (1, 10)
        ),
        normal(1, 5000),
        zero=0,
        one=1,
        first=[0],
    ),
    "row zeroed by its own scale": Fault("weights.changed", "one step of its scale `s`").between(
        IDS,
        "y = Gather(e, x)",
        "d = DequantizeLinear<axis=0>(q, s) y = Gather(d, x)",
        INT([[500]]),
        e=TABLE,
        q=edited(np.rint(TABLE / 0.04).astype(np.int8), 500, 0),
        s=edited(np.full(1000, 0.04, F), 500, 40),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_onnxruntime_confirms_is_found_with_its_cause(name):
    FAULTS[name].check(run=True)
