"""Nodes that the checker accepts and onnxruntime rejects."""

import pytest
from faults import IMAGES, ROWS, B, F, Fault, K, W, pair
from models import model, normal

import onnxdiff

FAULTS = {
    # Operand shapes that a runtime rejects
    "Conv bias left with four axes": Fault("graph.wrong", "B has rank 4").between(
        IMAGES,
        "c = Conv(x, k) y = Add(c, b)",
        "y = Conv(x, k, b)",
        normal(1, 4, 6, 6),
        k=K,
        b=normal(1, 4, 1, 1),
    ),
    "Conv bias of one value": Fault("graph.wrong", "B has the shape [1]").between(
        IMAGES,
        "c = Conv(x, k) y = Add(c, b)",
        "y = Conv(x, k, b)",
        normal(1, 4, 6, 6),
        k=K,
        b=F([2]),
    ),
    "Gemm bias that widens the result": Fault("graph.wrong", "C has the shape [3, 8]").between(
        ROWS,
        "p = MatMul(x, w) y = Add(p, b)",
        "y = Gemm(x, w, b)",
        normal(1, 8),
        w=W,
        b=normal(3, 8),
    ),
    "scalar operand with an axis": Fault("graph.wrong", "must be a scalar").between(
        ROWS,
        "m = Max(x, b) y = Min(m, c)",
        "y = Clip(x, b, c)",
        normal(2, 8),
        b=F([[0]]),
        c=F([[6]]),
    ),
    "hidden_size dropped": Fault("graph.wrong", "hidden_size is missing").between(
        "(float[2, 3, 4] x) => (float[?, ?, ?, ?] y)",
        "y = GRU<hidden_size=5>(x, w, r)",
        "y = GRU(x, w, r)",
        normal(2, 3, 4),
        w=normal(1, 15, 4),
        r=normal(1, 15, 5),
    ),
    "hidden_size that is not the weight's": Fault("graph.wrong", "`hidden_size` 5 -> -1").between(
        "(float[2, 3, 4] x) => (float[?, ?, ?, ?] y)",
        "h = GRU<hidden_size=5>(x, w, r) y = Relu(h)",
        "h = GRU<hidden_size=-1>(x, w, r) y = Relu(h)",
        normal(2, 3, 4),
        w=normal(1, 15, 4),
        r=normal(1, 15, 5),
    ),
    "Max broadcast at opset 7": Fault("graph.wrong", "from opset 8 on").of(
        *[model(f"{ROWS} {{ y = Max(x, b) }}", opset, b=B) for opset in (13, 7)],
        {"x": W},
    ),
    "saturation turned off where there is none": Fault("graph.unverified", "Cast").between(
        "(float[n, 8] x) => (float[n, 8] y)",
        "c = Cast<to=1>(x) y = Neg(c)",
        "c = Cast<to=1, saturate=0>(x) y = Neg(c)",
        normal(2, 8),
        opset=19,
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_onnxruntime_confirms_is_found_with_its_cause(name):
    FAULTS[name].check()


@pytest.mark.parametrize(
    ("ports", "base", "candidate"),
    [
        (ROWS, "y = Slice(x, first, four, last)", "y = Slice(x, first, last, four)"),
        ("(float[n, 8] x) => (float[?, ?] y)", "y = Min(x)", "y = Min()"),
        ("(int64 x) => (int64[?] y)", "y = Unsqueeze(x, first)", 'y = Unsqueeze("", first)'),
    ],
)
def test_an_invalid_node_is_reported_and_does_not_raise(ports, base, candidate):
    base, candidate, _ = pair(ports, base, candidate, {}, first=[0], four=[4], last=[-1])
    assert onnxdiff.compare(base, candidate).verdict != "pass"
