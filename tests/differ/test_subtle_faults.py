"""Faults that are easy to miss. onnxruntime confirms each, and none may pass."""

import numpy as np
import onnxruntime as ort
import pytest
from models import model, normal, notices

import onnxdiff

F, INT = np.float32, np.int64
ROWS = "(float[n, 8] x) => (float[?, ?] y)"
TOKENS = "(float[n, t, 8] x) => (float[?, ?, ?] y)"
IDS = "(int64[n, t] x) => (float[?, ?, ?] y)"
IMAGES = "(float[n, 4, 6, 6] x) => (float[?, ?, ?, ?] y)"
TABLE, W, B, K = normal(1000, 8), normal(8, 8), normal(8), normal(4, 4, 3, 3)


def pair(ports, base, candidate, feed, /, opset=18, changed=None, **weights):
    """Each side gets the weights that it names. `changed` holds the candidate's own values."""

    def side(body, values):
        words = set("".join(c if c.isalnum() else " " for c in body).split())
        used = {name: value for name, value in values.items() if name in words}
        return model(f"{ports} {{ {body} }}", opset, **used)

    feed = feed if isinstance(feed, dict) else {"x": feed}
    return side(base, weights), side(candidate, weights | (changed or {})), feed


def edited(array, index, value):
    array = array.copy()
    array[index] = value
    return array


LOOP = (
    "y = Loop(trips, , x) <body = b (int64 i, bool c, float[?, 8] v) => (bool d, float[?, 8] o) "
    "{{ d = Identity(c) {} f = Cast<to=1>(n) s = Mul(v, f) o = Concat<axis=0>(s, x) }}>"
)
BRANCH = (
    "r = If(c) <then_branch = a () => (float[?, 8] p) { p = Concat<axis=0>(x, x) },"
    "else_branch = e () => (float[?, 8] q) { q = Neg(x) }> "
)
DYNAMIC = (
    "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) {} m = Mul(s, ws) y = Mul(c, m)"
)


def strided(tail):
    """Five strided convolutions, as in any backbone, and then `tail`."""
    layers = (f"c{i + 1} = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(c{i}, k)" for i in range(5))
    return f"c0 = Relu(x) {' '.join(layers)} {tail}"


ANY_IMAGE, PHOTO = "(float[n, 4, h, w] x) => (float[?, ?, ?, ?] y)", normal(1, 4, 224, 224)
ZEROS = np.zeros((2, 8), F)
RESIZE = 'y = Resize<mode="linear", coordinate_transformation_mode="{}">(c5, , s)'
FLAG = (
    "y = If(c) <then_branch = a () => (float[?, 8] p) {{ p = {}(x) }}, else_branch = e ()"
    " => (float[?, 8] q) {{ q = Neg(x) }}>"
)
RARE = (
    "n = Shape<end=1>(x) c = Greater(n, big) y = If(c) <then_branch = a () => (float[?, "
    "8] p) {{ {} }}, else_branch = e () => (float[?, 8] r) {{ r = Neg(x) }}>"
)

BROKEN = {
    # Strides leave one pixel of a small image
    "deep pooling changed": pair(
        ANY_IMAGE,
        strided("y = GlobalAveragePool(c5)"),
        strided("y = GlobalMaxPool(c5)"),
        PHOTO,
        k=K,
    ),
    "deep Resize mode changed": pair(
        ANY_IMAGE,
        strided(RESIZE.format("align_corners")),
        strided(RESIZE.format("half_pixel")),
        PHOTO,
        k=K,
        s=F([1, 1, 2, 2]),
    ),
    "dilation wider than the probe": pair(
        ANY_IMAGE,
        *[f"y = Conv<dilations=[{d}, {d}], pads=[{d}, {d}, {d}, {d}]>(x, k)" for d in (12, 24)],
        normal(1, 4, 64, 64),
        k=K,
    ),
    # Rows of a table that no probe reads
    "position table cut short": pair(
        TOKENS,
        *["t = Shape<start=1, end=2>(x) p = Slice(e, first, t) y = Add(x, p)"] * 2,
        normal(1, 200, 8),
        first=[0],
        e=TABLE[:512],
        changed={"e": TABLE[:128]},
    ),
    "position table wrong past row 64": pair(
        TOKENS,
        "t = Shape<start=1, end=2>(x) s = Slice(e, first, t) p = Mul(s, two) y = Add(x, p)",
        "t = Shape<start=1, end=2>(x) p = Slice(e, first, t) y = Add(x, p)",
        normal(1, 200, 8),
        first=[0],
        two=F(2),
        e=TABLE[:512],
        changed={"e": edited(TABLE[:512] * 2, slice(64, None), 0)},
    ),
    "one row wrong in a folded table": pair(
        IDS,
        "g = Gather(e, x) y = Mul(g, two)",
        "y = Gather(e, x)",
        INT([[500]]),
        two=F(2),
        e=TABLE,
        changed={"e": edited(TABLE * 2, 500, 0)},
    ),
    # Sizes that two ordinary ones do not stand for
    "guard for an empty axis folded": pair(
        ROWS,
        "n = Shape<end=1>(x) c = Equal(n, none) y = If(c) <"
        "then_branch = a () => (float[?, ?] p) { p = Identity(b) },"
        "else_branch = e () => (float[?, ?] q) { q = ReduceMax(x, none) }>",
        "y = ReduceMax(x, none)",
        np.zeros((0, 8), F),
        none=[0],
        b=B[None],
    ),
    "sliding window dropped": pair(
        "(float[n, t, t] x) => (float[n, t, t] y)",
        "c = Trilu<upper=0>(x) y = Trilu(c, k)",
        "y = Trilu<upper=0>(x)",
        normal(1, 200, 200),
        k=INT(-128),
    ),
    "NMS limit lowered": pair(
        "(float[1, n, 4] x, float[1, 1, n] s) => (int64[?, 3] y)",
        *["y = NonMaxSuppression(x, s, k, iou)"] * 2,
        {"x": np.arange(1200, dtype=F).reshape(1, 300, 4), "s": abs(normal(1, 1, 300))},
        k=[300],
        iou=F([0.5]),
        changed={"k": [100]},
    ),
    "count of chunks folded": pair(
        TOKENS,
        "t = Shape<start=1, end=2>(x) a = Add(t, most) c = Div(a, chunk) f = "
        "Cast<to=1>(c) y = Div(x, f)",
        "y = Identity(x)",
        normal(1, 100, 8),
        most=[63],
        chunk=[64],
    ),
    "length compared as a float": pair(
        TOKENS,
        "t = Shape<start=1, end=2>(x) f = Cast<to=1>(t) m = Max(f, top) y = Div(x, m)",
        "y = Div(x, top)",
        normal(1, 600, 8),
        top=F([512]),
    ),
    "same threshold, other comparison": pair(
        TOKENS,
        "t = Shape<start=1, end=2>(x) c = Greater(t, top) r = Neg(x) y = Where(c, r, x)",
        "t = Shape<start=1, end=2>(x) c = Equal(t, top) r = Neg(x) y = Where(c, r, x)",
        normal(1, 600, 8),
        top=[512],
    ),
    "size of a short slice folded": pair(
        TOKENS,
        "s = Slice(x, first, five, one) y = Relu(s)",
        "s = Slice(x, first, five, one) r = Reshape(s, shape) y = Relu(r)",
        normal(2, 3, 8),
        first=[0],
        five=[5],
        one=[1],
        shape=[0, 5, 8],
    ),
    # Relations between sizes
    "smaller of two sizes folded": pair(
        "(float[1, 3, h, w] x) => (float[1, 3, h, w] y)",
        "h = Shape<start=2, end=3>(x) w = Shape<start=3>(x) m = Min(h, w) f = "
        "Cast<to=1>(m) y = Div(x, f)",
        "h = Shape<start=2, end=3>(x) f = Cast<to=1>(h) y = Div(x, f)",
        normal(1, 3, 9, 4),
    ),
    "unnamed axes taken as equal": pair(
        "(float[?, 8] x, float[?, 8] z) => (float[?, ?] y)",
        "c = Concat<axis=0>(x, z) n = Shape<end=1>(x) y = Slice(c, first, n)",
        "c = Concat<axis=0>(x, z) n = Shape<end=1>(z) y = Slice(c, first, n)",
        {"x": normal(2, 8), "z": normal(5, 8)},
        first=[0],
    ),
    "broadcast of a dynamic one dropped": pair(
        "(float[?, 8] x, float[?, 8] z) => (float[?, ?] y)",
        "s = Shape(z) e = Expand(x, s) y = Concat<axis=1>(e, z)",
        "y = Concat<axis=1>(x, z)",
        {"x": normal(1, 8), "z": normal(5, 8)},
    ),
    # Guards against NaN and infinity
    "NaN guard dropped": pair(
        ROWS,
        "s = Softmax(x) bad = IsNaN(s) y = Where(bad, zero, s)",
        "y = Softmax(x)",
        np.full((2, 8), -np.inf, F),
        zero=F(0),
    ),
    "NaN guard dropped, finite input": pair(
        ROWS,
        "s = Log(x) bad = IsNaN(s) y = Where(bad, zero, s)",
        "y = Log(x)",
        normal(2, 8),
        zero=F(0),
    ),
    "infinity guard dropped": pair(
        ROWS,
        "s = Log(x) c = Max(s, low) y = Mul(c, x)",
        "s = Log(x) y = Mul(s, x)",
        np.zeros((2, 8), F),
        low=np.finfo(F).min,
    ),
    "Where turned into Mul": pair(
        "(float[n, 8] x, bool[n, 8] m) => (float[?, ?] y)",
        "l = Log(x) y = Where(m, l, zero)",
        "l = Log(x) c = Cast<to=1>(m) y = Mul(l, c)",
        {"x": ZEROS, "m": ZEROS > 0},
        zero=F(0),
    ),
    # Operand shapes that a runtime rejects
    "Conv bias left with four axes": pair(
        IMAGES,
        "c = Conv(x, k) y = Add(c, b)",
        "y = Conv(x, k, b)",
        normal(1, 4, 6, 6),
        k=K,
        b=normal(1, 4, 1, 1),
    ),
    "Conv bias of one value": pair(
        IMAGES,
        "c = Conv(x, k) y = Add(c, b)",
        "y = Conv(x, k, b)",
        normal(1, 4, 6, 6),
        k=K,
        b=F([2]),
    ),
    "Gemm bias that widens the result": pair(
        ROWS,
        "p = MatMul(x, w) y = Add(p, b)",
        "y = Gemm(x, w, b)",
        normal(1, 8),
        w=W,
        b=normal(3, 8),
    ),
    "scalar operand with an axis": pair(
        ROWS,
        "m = Max(x, b) y = Min(m, c)",
        "y = Clip(x, b, c)",
        normal(2, 8),
        b=F([[0]]),
        c=F([[6]]),
    ),
    "hidden_size dropped": pair(
        "(float[2, 3, 4] x) => (float[?, ?, ?, ?] y)",
        "y = GRU<hidden_size=5>(x, w, r)",
        "y = GRU(x, w, r)",
        normal(2, 3, 4),
        w=normal(1, 15, 4),
        r=normal(1, 15, 5),
    ),
    "hidden_size that is not the weight's": pair(
        "(float[2, 3, 4] x) => (float[?, ?, ?, ?] y)",
        "h = GRU<hidden_size=5>(x, w, r) y = Relu(h)",
        "h = GRU<hidden_size=-1>(x, w, r) y = Relu(h)",
        normal(2, 3, 4),
        w=normal(1, 15, 4),
        r=normal(1, 15, 5),
    ),
    "Max broadcast at opset 7": (
        *[model(f"{ROWS} {{ y = Max(x, b) }}", opset, b=B) for opset in (13, 7)],
        {"x": W},
    ),
    # Ranges that only the real weights reach
    "Clip dropped behind a large gain": pair(
        ROWS,
        "l = LayerNormalization(x, g) y = Clip(l, low, high)",
        "y = LayerNormalization(x, g)",
        normal(2, 8),
        g=B * 40,
        low=F(-20),
        high=F(20),
    ),
    "Clip dropped behind a table": pair(
        IDS,
        "g = Gather(e, x) y = Clip(g, low, high)",
        "y = Gather(e, x)",
        INT([[1, 2, 3]]),
        e=TABLE * 3,
        low=F(-1),
        high=F(1),
    ),
    "sampling grid replaced by small values": pair(
        "(float[1, 4, 6, 6] x) => (float[?, ?, ?, ?] y)",
        'y = GridSample<padding_mode="border">(x, grid)',
        "y = GridSample(x, grid)",
        normal(1, 4, 6, 6),
        grid=normal(1, 30, 30, 2),
    ),
    # Integer range
    "int64 narrowed to int32": pair(
        "(int64[n] x) => (int64[n] y)",
        "y = Mod(x, m)",
        "c = Cast<to=6>(x) r = Mod(c, m) y = Cast<to=7>(r)",
        INT([1_700_000_000_000]),
        m=INT(1000),
        changed={"m": np.int32(1000)},
    ),
    "int64 through float32": pair(
        "(int64[n] x) => (int64[n] y)",
        "y = Abs(x)",
        "c = Cast<to=1>(x) r = Abs(c) y = Cast<to=7>(r)",
        INT([2**24 + 1]),
    ),
    # Shapes that Loop and If change
    "shape of a growing loop state folded": pair(
        "(float[1, 8] x) => (float[?, 8] y)",
        LOOP.format("n = Shape<end=1>(v)"),
        LOOP.format("n = Identity(one)"),
        normal(1, 8),
        trips=INT(3),
        one=[1],
    ),
    "shape of one branch folded": pair(
        "(float[2, 8] x, bool c) => (float[?, 8] y)",
        BRANCH + "n = Shape<end=1>(r) f = Cast<to=1>(n) y = Div(r, f)",
        BRANCH + "y = Div(r, two)",
        {"x": normal(2, 8), "c": np.array(True)},
        two=F([2]),
    ),
    # Rare values
    "one of several special ids changed": pair(
        "(int64[n, 1] x) => (bool[n, 3] y)",
        *["y = Equal(x, ids)"] * 2,
        INT([[103]]),
        ids=[101, 102, 103],
        changed={"ids": [101, 102, 104]},
    ),
    "per-class threshold made inclusive": pair(
        "(float[n, 8] x) => (bool[n, 8] y)",
        "y = Greater(x, b)",
        "y = GreaterOrEqual(x, b)",
        B[None],
        b=B,
    ),
    "mask dropped behind arithmetic": pair(
        "(int64[n, t] x) => (int64[n, t] y)",
        "a = Sub(x, base) m = Equal(a, k) z = Neg(a) y = Where(m, x, z)",
        "a = Sub(x, base) m = Equal(a, k) y = Neg(a)",
        INT([[1077]]),
        base=INT(1000),
        k=INT(77),
    ),
    "large bound dropped": pair(
        ROWS, "y = Min(x, b)", "y = Identity(x)", ZEROS + F(1e6), b=np.full(8, 65504, F)
    ),
    "Relu dropped before ArgMax": pair(
        "(float[n, 80] x) => (int64[?, ?] y)",
        "s = Relu(x) y = ArgMax<axis=1>(s)",
        "y = ArgMax<axis=1>(x)",
        -abs(normal(2, 80)),
    ),
    # Small errors that the next node amplifies
    "floor raised before Log": pair(
        ROWS,
        "p = Mul(x, x) a = Clip(p, eps) y = Log(a)",
        "p = Mul(x, x) a = Max(p, eps) y = Log(a)",
        ZEROS,
        eps=F(1e-10),
        changed={"eps": F(1e-7)},
    ),
    "small error before Floor": pair(
        ROWS,
        "d = Div(x, three) y = Floor(d)",
        "d = Mul(x, third) y = Floor(d)",
        np.full((1, 8), 3, F),
        three=F(3),
        third=F(0.3333),
    ),
    "small error before Sin": pair(
        ROWS,
        "d = Div(x, three) y = Sin(d)",
        "d = Mul(x, third) y = Sin(d)",
        np.full((1, 8), 30000, F),
        three=F(3),
        third=F(0.3333),
    ),
    # The type of an integer parameter
    "zero point of another type": pair(
        ROWS,
        *["q = QuantizeLinear(x, s, z) p = MatMulInteger(q, w) c = Cast<to=1>(p) y = Mul(c, s)"]
        * 2,
        normal(2, 8),
        s=F(0.02),
        z=np.int8(0),
        w=(W * 30).astype(np.int8),
        changed={"z": np.uint8(0)},
    ),
    # Overridable inputs
    "branch behind an overridable flag": pair(
        "(float[n, 8] x, bool c) => (float[?, ?] y)",
        FLAG.format("Relu"),
        FLAG.format("Sin"),
        {"x": W, "c": np.array(True)},
        c=np.array(False),
    ),
    "rewrite valid for the default only": pair(
        "(float[n, 8] x, float c) => (float[?, ?] y)",
        "m = Mul(x, c) y = Add(m, c)",
        "m = Div(x, c) y = Add(m, c)",
        {"x": W, "c": np.array(3, F)},
        c=F(1),
    ),
    # Roundings
    "integer product cast through float16": pair(
        ROWS,
        DYNAMIC.format("c = Cast<to=1>(p)"),
        DYNAMIC.format("h = Cast<to=10>(p) c = Cast<to=1>(h)"),
        np.ones((2, 8), F),
        w=np.full((8, 8), 100, np.int8),
        ws=F(0.01),
    ),
    "per-axis quantizer moved across Transpose": pair(
        "(float[8, 8] x) => (float[8, 8] y)",
        "t = Transpose(x) q = QuantizeLinear(t, s) d = DequantizeLinear(q, s) u = "
        "Transpose(d) y = Add(u, u)",
        "q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = Mul(d, two)",
        abs(W),
        s=np.geomspace(1e-3, 1, 8, dtype=F),
        two=F(2),
    ),
    # Guards
    "hoisted out of its guard": pair(
        "(float[4] x, int64 i) => (float y)",
        "c = Less(i, four) y = If(c) <then_branch = a () => (float p) { p = Gather(x, i) },"
        "else_branch = e () => (float q) { q = Identity(zero) }>",
        "g = Gather(x, i) c = Less(i, four) y = If(c) <then_branch = a () => (float "
        "p) { p = Identity(g) },"
        "else_branch = e () => (float q) { q = Identity(zero) }>",
        {"x": normal(4), "i": np.array(9)},
        four=INT(4),
        zero=F(0),
    ),
}
MISSED_BY_A_RUN = {
    "LSTM clip dropped": pair(
        "(float[t, 1, 8] x) => (float[?, ?, ?, ?] y)",
        "y = LSTM<hidden_size=2, clip=3.0>(x, w, r)",
        "y = LSTM<hidden_size=2>(x, w, r)",
        normal(5, 1, 8) * 100,
        w=normal(1, 8, 8) * F(0.1),
        r=normal(1, 8, 2) * F(0.1),
    ),
    "NMS score threshold added": pair(
        "(float[1, n, 4] x, float[1, 1, n] s) => (int64[?, 3] y)",
        "y = NonMaxSuppression(x, s, k, iou)",
        "y = NonMaxSuppression(x, s, k, iou, low)",
        {"x": np.arange(1200, dtype=F).reshape(1, 300, 4), "s": -9 * abs(normal(1, 1, 300))},
        k=[300],
        iou=F([0.5]),
        low=F([-4]),
    ),
    "quantizer in a branch not taken": pair(
        ROWS,
        RARE.format("p = Sin(x)"),
        RARE.format("q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) p = Sin(d)"),
        normal(200, 8),
        big=[100],
        s=F(100),
    ),
    "row zeroed by its own scale": pair(
        IDS,
        "y = Gather(e, x)",
        "d = DequantizeLinear<axis=0>(q, s) y = Gather(d, x)",
        INT([[500]]),
        e=TABLE,
        q=edited(np.rint(TABLE / 0.04).astype(np.int8), 500, 0),
        s=edited(np.full(1000, 0.04, F), 500, 40),
    ),
}


def outputs(proto, feed):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return ort.InferenceSession(proto.SerializeToString(), options).run(None, feed)[0]


def harm(base, candidate, feed):
    """What onnxruntime shows on this feed, or None if both models agree."""
    old = outputs(base, feed)
    try:
        new = outputs(candidate, feed)
    except Exception as error:
        return f"fails: {str(error)[-90:]}"
    if old.shape != new.shape:
        return "another shape"
    is_float = old.dtype.kind == "f"
    same = np.allclose(old, new, 1e-2, 1e-3, equal_nan=True) if is_float else (old == new).all()
    return None if same else "other values"


@pytest.mark.parametrize("name", BROKEN | MISSED_BY_A_RUN)
def test_onnxruntime_shows_the_fault(name):
    assert harm(*(BROKEN | MISSED_BY_A_RUN)[name])


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_rewrite_does_not_pass(name):
    assert notices(onnxdiff.compare(*BROKEN[name][:2]))


@pytest.mark.parametrize("name", MISSED_BY_A_RUN)
def test_a_run_that_misses_the_fault_does_not_clear_it(name):
    assert notices(onnxdiff.compare(*MISSED_BY_A_RUN[name][:2], run=True))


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
