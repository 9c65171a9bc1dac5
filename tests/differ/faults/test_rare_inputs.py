"""Faults that show only where several things coincide: two sizes, a tie, a mask and a score."""

import numpy as np
import pytest
from faults import ROWS, F, Fault, W
from models import normal

PLANE = "(float[h, w] x) => (float[?, ?] y)"
SIDES = "s = Shape(x) h = Gather(s, zero) w = Gather(s, one)"
NEGATED = "n = Neg(x) y = Where(c, n, x)"
MASKED = "(float[n, t, 8] x, int64[n, t] attention_mask) => (float[?, ?, ?] y)"
SCORES = "q = MatMul(x, wq) k = Transpose<perm=[0, 2, 1]>(x) s = MatMul(q, k)"
BIAS = "u = Unsqueeze(attention_mask, second) f = Cast<to=1>(u) d = Sub(unit, f) b = Mul(d, low)"
HIDDEN = "u = Unsqueeze(attention_mask, second) c = Cast<to=9>(u) a = Where(c, s, low)"
MIXED = "p = Softmax(a) y = MatMul(p, x)"
NUMBERS = {"zero": 0, "one": 1, "second": [1], "unit": F(1), "low": F(-1e4), "wq": W}
FUSED = "q = MatMul(x, wq) m = Cast<to=6>(attention_mask) y = com.microsoft.MultiHeadAttention"


def padded(*mask, gain=1):
    return {"x": normal(1, len(mask), 8) * F(gain), "attention_mask": np.int64([mask])}


def by_sizes(condition, shape, **numbers):
    bodies = "y = Identity(x)", f"{SIDES} {condition} {NEGATED}"
    return Fault("graph.wrong", "output `y`").between(
        PLANE, *bodies, normal(*shape), **NUMBERS, **numbers
    )


def in_attention(cause, base, candidate, feed, **numbers):
    return Fault("graph.wrong", cause).between(MASKED, base, candidate, feed, **NUMBERS | numbers)


FAULTS = {
    "taller than wide": by_sizes("c = Greater(h, w)", (9, 4)),
    "square": by_sizes("c = Equal(h, w)", (5, 5)),
    "three times as wide": by_sizes("m = Mul(h, k) c = Greater(w, m)", (2, 9), k=3),
    "forty times as tall": by_sizes("m = Mul(w, k) c = Greater(h, m)", (90, 2), k=40),
    "a ratio": by_sizes("m = Div(h, w) c = Greater(m, k)", (90, 2), k=20),
    "a difference": by_sizes("m = Sub(h, w) c = Greater(m, k)", (900, 2), k=700),
    "an area": by_sizes("m = Mul(h, w) c = Greater(m, k)", (800, 800), k=500_000),
    "the shorter side": by_sizes("m = Min(h, w) c = Greater(m, k)", (600, 600), k=512),
    "both sides": by_sizes(
        "a = Greater(h, k) b = Greater(w, j) c = And(a, b)", (600, 500), k=512, j=400
    ),
    "one side long and one short": by_sizes(
        "a = Greater(h, k) b = Less(w, j) c = And(a, b)", (600, 1), k=512, j=2
    ),
    "a branch on a length": Fault("graph.wrong", "output `y`").between(
        PLANE,
        "y = Identity(x)",
        f"""{SIDES} c = Greater(w, k) y = If<then_branch = g() => (float[?, ?] a) {{ a = Neg(x) }},
        else_branch = e() => (float[?, ?] b) {{ b = Identity(x) }}>(c)""",
        normal(2, 700),
        **NUMBERS,
        k=640,
    ),
    "last of tied maxima, behind a Softmax": Fault("graph.wrong", "select_last_index").between(
        "(float[n, 8] x) => (int64[n, 1] y)",
        "a = Mul(x, g) p = Softmax(a) y = ArgMax<axis=1>(p)",
        "a = Mul(x, g) p = Softmax(a) y = ArgMax<axis=1, select_last_index=1>(p)",
        np.zeros((2, 8), F),
        g=normal(8),
    ),
    "a long constant joined to a maximum": Fault("graph.different", "ReduceMax").between(
        "(float[2, 8] x) => (float[?, ?] y)",
        "y = ReduceMax(x, second)",
        "j = Concat<axis=1>(x, fill) y = ReduceMax(j, second)",
        np.full((2, 8), -1e6, F),
        **NUMBERS,
        fill=np.full((2, 40), -200, F),
    ),
    "scores clamped": in_attention(
        "Clip",
        f"{SCORES} {BIAS} a = Add(s, b) {MIXED}",
        f"{SCORES} {BIAS} r = Clip(s, least, most) a = Add(b, r) {MIXED}",
        padded(1, 1, 1, 1, 1, gain=100),
        least=F(-1000),
        most=F(1000),
    ),
    "scores clamped in a fusion": in_attention(
        "MultiHeadAttention at `y`",
        f"{SCORES} {BIAS} r = Clip(s, least, most) a = Add(r, b) {MIXED}",
        FUSED + '<num_heads=1, scale=1.0>(q, x, x, "", m)',
        padded(1, 1, 1, 1, 1, gain=100),
        least=F(-700),
        most=F(700),
    ),
    "a weak mask": in_attention(
        "mask_filter_value",
        f"{SCORES} {BIAS} a = Add(s, b) {MIXED}",
        FUSED + '<num_heads=1, scale=1.0, mask_filter_value=-3000.0>(q, x, x, "", m)',
        padded(1, 1, 0, 0, 0, gain=20),
        wq=W * 2,
    ),
    "a mask taken to have no holes": in_attention(
        "CumSum",
        f"{SCORES} {BIAS} a = Add(s, b) {MIXED}",
        f"""{SCORES} l = CumSum(attention_mask, one) r = CumSum<reverse=1>(attention_mask, one)
        both = Mul(l, r) filled = Min(both, one) {BIAS.replace("attention_mask", "filled")}
        a = Add(s, b) {MIXED}""",
        padded(1, 0, 0, 1, 1),
    )._replace(rule="graph.different"),
    "a fusion that takes a mask to have no holes": in_attention(
        "padded on the inside",
        f"{SCORES} {BIAS} a = Add(s, b) {MIXED}",
        """q = MatMul(x, wq) l = CumSum(attention_mask, one)
        r = CumSum<reverse=1>(attention_mask, one) both = Mul(l, r) filled = Min(both, one)
        m = Cast<to=6>(filled)
        y = com.microsoft.MultiHeadAttention<num_heads=1, scale=1.0>(q, x, x, "", m)""",
        padded(1, 0, 0, 1, 1),
    ),
    "padded rows reach an attention with no mask": in_attention(
        "output `y`",
        f"""{SCORES} {BIAS} a = Add(s, b) p = Softmax(a) h = MatMul(p, x)
        t = Transpose<perm=[0, 2, 1]>(h) z = MatMul(h, t) o = Softmax(z) y = MatMul(o, h)""",
        """q = MatMul(x, wq) m = Cast<to=6>(attention_mask) u = Unsqueeze(m, last)
        f = Cast<to=1>(u) r = Mul(q, f)
        h = com.microsoft.MultiHeadAttention<num_heads=1, scale=1.0>(r, x, x, "", m)
        t = Transpose<perm=[0, 2, 1]>(h) z = MatMul(h, t) o = Softmax(z) y = MatMul(o, h)""",
        padded(1, 1, 0, 0, 0),
        last=[-1],
    ),
    "a guard against a row that is all masked": Fault("graph.different", "IsNaN").between(
        MASKED,
        f"{SCORES} {HIDDEN} e = Softmax(a) bad = IsNaN(e) p = Where(bad, nil, e) y = MatMul(p, x)",
        f"{SCORES} {HIDDEN} {MIXED}",
        padded(0, 0, 0),
        **NUMBERS | {"low": F(-np.inf), "nil": F(0)},
    ),
    "a floor under each row's maximum becomes one for the batch": Fault(
        "graph.wrong", "ReduceMax + Sub"
    ).between(
        ROWS,
        *(
            f"p = Abs(x) l = Log(p) m = ReduceMax(l{axes}) d = Sub(m, k) y = Max(l, d)"
            for axes in (", second", "")
        ),
        normal(2, 8) * F([[1e3], [1e-4]]),
        **NUMBERS,
        k=F(12),
    ),
    "any of a row becomes any of the batch": Fault("graph.wrong", "ReduceMax").between(
        ROWS,
        *(
            f"a = Greater(x, unit) b = Cast<to=1>(a) m = ReduceMax(b{axes}) y = Mul(x, m)"
            for axes in (", second", "")
        ),
        F([[2] * 8, [-1] * 8]),
        **NUMBERS,
    ),
    "the background class is no longer cut off": Fault("graph.wrong", "Slice + ReduceMax").between(
        "(float[n, 1001] x) => (float[?, ?] y)",
        "c = Slice(x, second, end, second) y = ReduceMax(c, second)",
        "y = ReduceMax(x, second)",
        np.eye(1, 1001, dtype=F),
        **NUMBERS,
        end=[1001],
    ),
    "a token is no longer suppressed": Fault("graph.unverified", "few elements ever win").between(
        "(float[n, 5000] x) => (int64[?, ?] y)",
        "a = Add(x, ban) y = ArgMax<axis=1>(a)",
        "y = ArgMax<axis=1>(x)",
        np.eye(1, 5000, 77, dtype=F),
        ban=-1e4 * np.eye(1, 5000, 77, dtype=F),
    ),
    "zeros join a wide Softmax": Fault("graph.wrong", "Pad + Softmax").between(
        "(float[n, 5000] x) => (float[?, ?] y)",
        "y = Softmax(x)",
        "p = Pad(x, pads) s = Softmax(p) y = Slice(s, start, end, second)",
        normal(1, 5000) - 9,
        **NUMBERS,
        pads=[0, 0, 0, 8],
        start=[0],
        end=[5000],
    ),
    "one time step is no longer spread over the batch": Fault("graph.wrong", "Expand").between(
        "(float[n, 8] x, float[steps, 1] t) => (float[?, ?] y)",
        "n = Shape<end=1>(x) s = Concat<axis=0>(n, second) e = Expand(t, s) "
        "y = Concat<axis=1>(e, x)",
        "y = Concat<axis=1>(t, x)",
        {"x": normal(2, 8), "t": F([[5]])},
        **NUMBERS,
    ),
    "a length is frozen and then cut to size": Fault("graph.wrong", "at a length of 128").between(
        PLANE,
        *(
            f"w = Shape<start=1>(x) o = ConstantOfShape({size}) c = Slice(o, start, w) "
            "y = Add(x, c)"
            for size in ("w", "most")
        ),
        normal(1, 200),
        start=[0],
        most=[128],
    ),
    "a computed table is frozen": Fault("graph.unverified", "[12]").between(
        "(float[n, t] x, int64[n, t] position_ids) => (float[?, ?] y)",
        *(
            f"s = Shape(x) t = Gather(s, one) r = Range(zero, {rows}, one) f = Cast<to=1>(r) "
            "c = Cos(f) g = Gather(c, position_ids) y = Mul(x, g)"
            for rows in ("t", "most")
        ),
        {"x": normal(1, 17), "position_ids": np.arange(17)[None]},
        **NUMBERS,
        most=12,
    ),
    "a cap on every axis, of which the batch counts": Fault("graph.wrong", "length of 30").between(
        PLANE,
        *(
            f"s = Shape(x) {capped} h = Gather(c, zero) f = Cast<to=1>(h) y = Div(x, f)"
            for capped in ("c = Identity(s)", "c = Min(s, k)")
        ),
        normal(40, 2),
        **NUMBERS,
        k=30,
    ),
    "a state that a Scan would have to widen": Fault(
        "contract.axis-frozen", "changes shape"
    ).between(
        "(float[n, t, 8] x) => (float[?, ?] y)",
        *(
            f"""n = Shape<end=1>(x) s = Concat<axis=0>({rows}, width) z = ConstantOfShape(s)
            y = Scan<num_scan_inputs=1, scan_input_axes=[1],
                body = g(float[?, 8] a, float[?, 8] b) => (float[?, 8] c)
                {{ c = Add(a, b) }}>(z, x)"""
            for rows in ("n", "second")
        ),
        normal(2, 3, 8),
        **NUMBERS,
        width=[8],
    ),
    "a score threshold that few scores pass, raised": Fault("weights.changed", "`least`").between(
        "(float[1, n, 4] x, float[1, 1, n] s) => (int64[?, 3] y)",
        *["t = Mul(s, faint) p = Sigmoid(t) y = NonMaxSuppression(x, p, k, iou, least)"] * 2,
        {"x": normal(1, 1, 4), "s": F([[[1.7e6]]])},
        faint=F(1e-6),
        k=[5],
        iou=F([0.5]),
        least=F([0.8]),
        changed={"least": F([0.88])},
    ),
    "negative ids are no longer made zero": Fault("graph.wrong", "Max").between(
        "(int64[n, t] input_ids) => (float[?, ?, ?] y)",
        "p = Max(input_ids, zero) y = Gather(wq, p)",
        "y = Gather(wq, input_ids)",
        {"input_ids": np.int64([[-1, 3]])},
        **NUMBERS,
    ),
    "a router's Softmax overflows": Fault("graph.different", "NaN or infinity").between(
        ROWS,
        "p = Softmax(x) y, i = TopK(p, k)",
        "v, i = TopK(x, k) e = Exp(x) s = ReduceSum(e, second) top = Exp(v) y = Div(top, s)",
        normal(2, 8) * 100,
        **NUMBERS,
        k=[2],
    ),
    "a slope above one, in a PRelu made a Max": Fault("graph.wrong", "PRelu").between(
        "(float[n, 16, 5] x) => (float[?, ?, ?] y)",
        "y = PRelu(x, slope)",
        "m = Mul(x, slope) y = Max(x, m)",
        normal(2, 16, 5),
        slope=F([0.1] * 15 + [1.5])[:, None],
    ),
    "a mask of minus infinity is subtracted": Fault("graph.wrong", "NaN or infinity").between(
        "(float[n, 8, 8] x) => (float[?, ?, ?] y)",
        "a = Add(x, future) y = Softmax(a)",
        "a = Add(x, future) h = Sub(a, future) b = Add(h, future) y = Softmax(b)",
        normal(2, 8, 8),
        future=np.triu(np.full((8, 8), -np.inf, F), 1),
    ),
    "an If becomes a blend of both branches": Fault("graph.wrong", "NaN or infinity").between(
        ROWS,
        """m = ReduceMin<keepdims=0>(x) c = Greater(m, nil) y = If(c) <
        then_branch = g() => (float[?, 8] a) { a = Log(x) },
        else_branch = e() => (float[?, 8] b) { b = Tanh(x) }>""",
        """m = ReduceMin<keepdims=0>(x) c = Greater(m, nil) a = Log(x) b = Tanh(x)
        f = Cast<to=1>(c) g = Sub(unit, f) u = Mul(a, f) v = Mul(b, g) y = Add(u, v)""",
        normal(2, 8),
        **NUMBERS,
        nil=F(0),
    ),
    "a sum of logarithms becomes a product": Fault("graph.different", "ReduceProd").between(
        PLANE,
        "p = Sigmoid(x) l = Log(p) y = ReduceSum(l, second)",
        "p = Sigmoid(x) m = ReduceProd(p, second) y = Log(m)",
        normal(1, 300),
        **NUMBERS,
    ),
    "a mask's global tokens are ignored": Fault("graph.different", "Greater").between(
        MASKED,
        "c = Greater(attention_mask, one) u = Unsqueeze(c, last) n = Neg(x) y = Where(u, n, x)",
        "y = Identity(x)",
        padded(2, 1, 1),
        **NUMBERS,
        last=[2],
    ),
    "masked scores are centred on their mean": Fault("graph.wrong", "NaN or infinity").between(
        "(float[n, 8, 8] x) => (float[?, ?, ?] y)",
        "a = Add(x, future) y = Softmax(a)",
        "a = Add(x, future) m = ReduceMean(a, last) d = Sub(a, m) y = Softmax(d)",
        normal(2, 8, 8),
        future=np.triu(np.full((8, 8), -np.inf, F), 1),
        last=[2],
    ),
    "a reflection is taken out of its If": Fault("graph.unverified", "no longer guarded").between(
        PLANE,
        f"""{SIDES} c = Greater(w, k) y = If(c) <
        then_branch = g() => (float[?, ?] a) {{ a = Pad<mode="reflect">(x, pads) }},
        else_branch = e() => (float[?, ?] b) {{ b = Pad(x, pads) }}>""",
        f'{SIDES} c = Greater(w, k) a = Pad<mode="reflect">(x, pads) b = Pad(x, pads) '
        "y = Where(c, a, b)",
        normal(1, 2),
        **NUMBERS,
        k=4,
        pads=[0, 4, 0, 4],
    ),
    "a decision about the other axis": Fault("graph.wrong", "output `y`").between(
        PLANE,
        *(f"{SIDES} c = Greater({side}, one) {NEGATED}" for side in "hw"),
        normal(1, 2),
        **NUMBERS,
    ),
    "a branch that only one column takes": Fault("graph.wrong", "Tanh")
    .between(
        "(float[2, w] x) => (float[?, ?] y)",
        *(
            f"""w = Shape<start=1>(x) c = Greater(w, one) y = If(c) <
            then_branch = g() => (float[?, ?] a) {{ a = Neg(x) }},
            else_branch = e() => (float[?, ?] b) {{ b = {last}(x) }}>"""
            for last in ("Tanh", "Identity")
        ),
        normal(2, 1) + 2,
        **NUMBERS,
    )
    ._replace(rule="graph.different"),
    "an error in channels that are scaled down, and later up again": Fault(
        "graph.wrong", "Tanh -> Softsign"
    ).between(
        ROWS,
        *(
            f"a = {op}(x) b = Mul(a, down) c = Add(b, bias) s = Sin(c) y = Mul(s, up)"
            for op in ("Tanh", "Softsign")
        ),
        normal(3, 8),
        down=F([1e-6] * 2 + [0] * 6),
        bias=F([0] * 2 + [1] * 6),
        up=F([1e6] * 2 + [1] * 6),
    ),
    "a higher cap on boxes, of which few score enough": Fault(
        "graph.wrong", "beyond a length of 20"
    ).between(
        "(float[1, n, 4] x, float[1, 1, n] s) => (int64[?, 3] y)",
        *["y = NonMaxSuppression(x, s, k, iou, least)"] * 2,
        {"x": np.arange(200, dtype=F).reshape(1, 50, 4), "s": np.ones((1, 1, 50), F)},
        k=[20],
        iou=F([0.5]),
        least=F([0.99]),
        changed={"k": [40]},
    ),
    **{
        f"a higher clamp, ahead of {name}": Fault("weights.changed", "`high`").between(
            "(float[n, 2] x) => (float[?, ?] y)",
            *[f"c = Clip(x, low, high) s = Add(x, c) {tail}"] * 2,
            F([[101, 100.25 / 1.5]]),
            low=F(0),
            high=F(100),
            k=F(1.5),
            w=F([[1, 0], [-1.5, 0]]),
            changed={"high": F(102)},
        )
        for name, tail in {
            "a layer and a HardSigmoid": "m = MatMul(s, w) y = HardSigmoid(m)",
            "a layer and a Softmax": "m = MatMul(s, w) y = Softmax(m)",
            "a layer and a clamp": "m = MatMul(s, w) a = Max(m, low) y = Min(a, k)",
            "a difference and a Tanh": "a, b = Split<axis=1, num_outputs=2>(s) t = Mul(b, k) "
            "d = Sub(a, t) y = Tanh(d)",
        }.items()
    },
    "an output of another type, behind a vendor's operator": Fault(
        "validity.type-conflict", "declared INT64, and its node gives INT32"
    ).between(
        "(float[n, 8] x) => (int64[?, ?] y)",
        *(
            f"g = com.microsoft.Gelu(x) c = Greater(g, x) i = Cast<to={to}>(c) y = ReduceSum(i)"
            for to in (7, 6)
        ),
        normal(3, 8),
    ),
    "a weight loses its digits while it is computed": Fault("weights.changed", "`w`").between(
        ROWS,
        "y = MatMul(x, w)",
        "up = Add(w, far) down = Sub(up, far) y = MatMul(x, down)",
        normal(3, 8),
        w=normal(8, 8),
        far=F(4e6),
    ),
    "a cap on boxes that no probe reaches": Fault("graph.unverified", "other limits").between(
        "(float[1, 900, 4] x, float[1, 1, 900] s) => (int64[?, 3] y)",
        *["y = NonMaxSuppression(x, s, k, iou, least)"] * 2,
        {"x": np.arange(3600, dtype=F).reshape(1, 900, 4), "s": np.ones((1, 1, 900), F)},
        k=[700],
        iou=F([0.01]),
        least=F([0.9]),
        changed={"k": [800]},
    ),
    "rows that are seldom selected, looked up on another axis": Fault(
        "graph.wrong", "`axis` 1 -> 0"
    ).between(
        "(float[1, n, 4] x) => (float[?, ?] y)",
        *(
            "t = Tanh(x) m = ReduceMin(t, last) s = Transpose<perm=[0, 2, 1]>(m) "
            "kept = NonMaxSuppression(t, s, k, iou, least) at = Gather<axis=1>(kept, two) "
            f"g = Gather<axis={axis}>(t, at) y = Reshape(g, rows)"
            for axis in (1, 0)
        ),
        np.full((1, 3, 4), 9, F),
        last=[2],
        k=[5],
        iou=F([0.5]),
        least=F([0.9]),
        two=2,
        rows=[-1, 4],
    ),
    "one iteration fewer": Fault("graph.wrong", "Loop").between(
        ROWS,
        *[
            """y = Loop(count, go, x) <body = g(int64 i, bool c, float[?, 8] v)
            => (bool again, float[?, 8] w) { again = Identity(c) w = Tanh(v) }>"""
        ]
        * 2,
        normal(2, 8),
        count=3,
        go=True,
        changed={"count": 2},
    ),
    "a shift by the period of the probes": Fault("graph.wrong", "output `y`").between(
        "(float[65498] x) => (float[?] y)",
        "y = Identity(x)",
        "a, b = Split<num_outputs=2>(x) y = Concat<axis=0>(b, a)",
        normal(65498),
    ),
    "a node that nothing reads fails": Fault("graph.wrong", "Reshape").between(
        ROWS, "y = Relu(x)", "y = Relu(x) unused = Reshape(x, odd)", normal(2, 8), odd=[-1, 7]
    ),
    "a Clip that an old opset forbids": Fault("graph.unverified", "Clip").between(
        ROWS,
        "z = Mul(x, nothing) y = Add(z, unit)",
        "y = Clip<min=2.0, max=1.0>(x)",
        normal(2, 8),
        opset=10,
        nothing=F(0),
        unit=F(1),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_onnxruntime_confirms_is_found_with_its_cause(name):
    FAULTS[name].check()
