"""Faults in where and how values are rounded."""

import numpy as np
import pytest
from faults import ROWS, F, Fault, W, harm
from models import model, normal, notices

import onnxdiff

DYNAMIC = (
    "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) {} m = Mul(s, ws) y = Mul(c, m)"
)

FAULTS = {
    # The type of an integer parameter
    "zero point of another type": Fault("graph.wrong", "QuantizeLinear changed").between(
        ROWS,
        *["q = QuantizeLinear(x, s, z) p = MatMulInteger(q, w) c = Cast<to=1>(p) y = Mul(c, s)"]
        * 2,
        normal(2, 8),
        s=F(0.02),
        z=np.int8(0),
        w=(W * 30).astype(np.int8),
        changed={"z": np.uint8(0)},
    ),
    # Roundings
    "integer product cast through float16": Fault("precision.lossy", "to float16").between(
        ROWS,
        DYNAMIC.format("c = Cast<to=1>(p)"),
        DYNAMIC.format("h = Cast<to=10>(p) c = Cast<to=1>(h)"),
        np.ones((2, 8), F),
        w=np.full((8, 8), 100, np.int8),
        ws=F(0.01),
    ),
    "per-axis quantizer moved across Transpose": Fault(
        "precision.lossy", "rounded at another place"
    ).between(
        "(float[8, 8] x) => (float[8, 8] y)",
        "t = Transpose(x) q = QuantizeLinear(t, s) d = DequantizeLinear(q, s) u = "
        "Transpose(d) y = Add(u, u)",
        "q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = Mul(d, two)",
        abs(W),
        s=np.geomspace(1e-3, 1, 8, dtype=F),
        two=F(2),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_onnxruntime_confirms_is_found_with_its_cause(name):
    FAULTS[name].check()


def test_a_witness_does_not_rest_on_what_a_quantized_output_cuts_off():
    def scaled(gain):
        return model(
            """(float[n, 8] x) => (float[n, 8] y) {
                e = Abs(x) large = Add(e, far) m = Mul(large, gain)
                q = QuantizeLinear(m, scale, zero) y = DequantizeLinear(q, scale, zero)
            }""",
            18,
            far=F(100),
            gain=F(gain),
            scale=F(0.1),
            zero=np.uint8(0),
        )

    assert harm(scaled(1), scaled(2), {"x": normal(4, 8)}) is None
    assert notices(onnxdiff.compare(scaled(1), scaled(2))) == {"graph.different"}


def test_a_witness_does_not_rest_on_what_is_cut_off_on_the_way_into_a_loop():
    def looped(last):
        return model(
            f"""(float[n, 8] x) => (float[n, 8] y) {{
                q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
                r = Loop(count, go, d) <body = step(int64 i, bool c, float[n, 8] v)
                    => (bool again, float[n, 8] w) {{ again = Identity(c) w = Tanh(v) }}>
                y = {last}(r)
            }}""",
            18,
            count=2,
            go=True,
            scale=F(0.1),
            zero=np.uint8(0),
        )

    assert harm(looped("Identity"), looped("Abs"), {"x": normal(4, 8)}) is None
    assert notices(onnxdiff.compare(looped("Identity"), looped("Abs"))) == {"graph.different"}


def test_a_witness_rounds_a_double_to_float32_and_no_further():
    def signs(gain):
        return model(
            """(float[n, 64] x) => (bool[n, 64] y) {
                m = Mul(x, gain) wide = Cast<to=11>(m) s = Add(wide, one) f = Cast<to=1>(s)
                y = Greater(f, edge)
            }""",
            18,
            gain=F(gain),
            one=np.float64(1),
            edge=F(1),
        )

    assert harm(signs(0.01), signs(0.05), {"x": normal(4, 64)}) is None
    assert "graph.wrong" not in notices(onnxdiff.compare(signs(0.01), signs(0.05)))


def test_a_witness_quantizes_dynamically_as_the_model_does():
    def counted(scaling):
        return model(
            f"""(float[n, t, 8] x) => (int64[n] y) {{
                q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) c = Cast<to=1>(p)
                {scaling} up = Greater(r, nil) ones = Cast<to=7>(up)
                y = ReduceSum<keepdims=0>(ones, axes)
            }}""",
            18,
            w=np.rint(W * 2).astype(np.int8),
            ws=F(0.01),
            nil=F(0),
            axes=[1, 2],
        )

    pair = counted("m = Mul(s, ws) r = Mul(c, m)"), counted("r = Mul(c, s)")
    assert harm(*pair, {"x": normal(2, 7, 8)}) is None
    assert "graph.wrong" not in notices(onnxdiff.compare(*pair))
