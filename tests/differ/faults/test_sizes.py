"""Faults that show only at some sizes."""

import numpy as np
import pytest
from faults import IDS, INT, ROWS, TABLE, TOKENS, B, F, Fault, K
from models import normal


def edited(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def strided(tail):
    """Five strided convolutions, as in any backbone, and then `tail`."""
    layers = (f"c{i + 1} = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(c{i}, k)" for i in range(5))
    return f"c0 = Relu(x) {' '.join(layers)} {tail}"


def attention(mask):
    """`mask` says which keys are `ok` for each query."""
    return (
        f"{POSITIONS} causal = LessOrEqual(key, query) {mask} "
        "keys = Transpose<perm=[0, 2, 1]>(x) scores = MatMul(x, keys) "
        "masked = Where(ok, scores, low) p = Softmax(masked) y = MatMul(p, x)"
    )


def branches(otherwise):
    return (
        "y = If<then_branch = a() => (float[?, ?] t) { t = Relu(x) }, "
        f"else_branch = b() => (float[?, ?] e) {{ {otherwise} }}>(flag)"
    )


POSITIONS = "s = Shape(x) t = Gather(s, one) key = Range(zero, t, one) query = Unsqueeze(key, axes)"
WINDOWED = {"zero": INT(0), "one": INT(1), "axes": [1], "window": INT(100), "low": F(-1e9)}
IS_ONE_ROW = "n = Shape<end=1>(x) flag = Equal(n, one)"
CAPPED = "n = Shape<start=1, end=2>(x) capped = Min(n, most)"
SELECTED = (
    "up = Greater(x, zero) down = Less(x, zero) above = Compress(x, up) below = Compress(x, down)"
)
JOINED = "y = Concat<axis=0>(m, below)"
LONG = normal(1, 300, 8) / 3
ANY_IMAGE, PHOTO = "(float[n, 4, h, w] x) => (float[?, ?, ?, ?] y)", normal(1, 4, 224, 224)

RESIZE = 'y = Resize<mode="linear", coordinate_transformation_mode="{}">(c5, , s)'

BUCKETS = (  # as T5 sorts the distances between tokens
    "t = Size(x) steps = Range(zero, t, one) column = Unsqueeze(steps, axis) d = Sub(steps, column)"
    " a = Abs(d) f = Cast<to=1>(a) l = Log(f) m = Mul(l, three) far = Cast<to=7>(m)"
    " near = Less(a, one) {} b = Where(near, zero, c) y = Gather(table, b)"
)

FAULTS = {
    "a cap on a logarithm dropped": Fault("graph.wrong", "Gather").between(
        "(float[t] x) => (float[?, ?, ?] y)",
        BUCKETS.format("s = Shape(far) cap = Expand(last, s) c = Min(far, cap)"),
        BUCKETS.format("c = Identity(far)"),
        normal(400),
        zero=0,
        one=1,
        last=15,
        three=F(3),
        table=normal(16, 4),
        axis=[1],
    ),
    # Strides leave one pixel of a small image
    "deep pooling changed": Fault("graph.wrong", "GlobalAveragePool -> GlobalMaxPool").between(
        ANY_IMAGE,
        strided("y = GlobalAveragePool(c5)"),
        strided("y = GlobalMaxPool(c5)"),
        PHOTO,
        k=K,
    ),
    "deep Resize mode changed": Fault("graph.wrong", "`align_corners` -> `half_pixel`").between(
        ANY_IMAGE,
        strided(RESIZE.format("align_corners")),
        strided(RESIZE.format("half_pixel")),
        PHOTO,
        k=K,
        s=F([1, 1, 2, 2]),
    ),
    "dilation wider than the probe": Fault(
        "graph.wrong", "`dilations` (12, 12) -> (24, 24)"
    ).between(
        ANY_IMAGE,
        *[f"y = Conv<dilations=[{d}, {d}], pads=[{d}, {d}, {d}, {d}]>(x, k)" for d in (12, 24)],
        normal(1, 4, 64, 64),
        k=K,
    ),
    # Rows of a table that no probe reads
    "position table cut short": Fault("graph.wrong", "[128, 8] do not broadcast").between(
        TOKENS,
        *["t = Shape<start=1, end=2>(x) p = Slice(e, first, t) y = Add(x, p)"] * 2,
        normal(1, 200, 8),
        first=[0],
        e=TABLE[:512],
        changed={"e": TABLE[:128]},
    ),
    "position table wrong past row 64": Fault("graph.different", "at a length of 512").between(
        TOKENS,
        "t = Shape<start=1, end=2>(x) s = Slice(e, first, t) p = Mul(s, two) y = Add(x, p)",
        "t = Shape<start=1, end=2>(x) p = Slice(e, first, t) y = Add(x, p)",
        normal(1, 200, 8),
        first=[0],
        two=F(2),
        e=TABLE[:512],
        changed={"e": edited(TABLE[:512] * 2, slice(64, None), 0)},
    ),
    "one row wrong in a folded table": Fault("weights.changed", "8 of 8,000 values").between(
        IDS,
        "g = Gather(e, x) y = Mul(g, two)",
        "y = Gather(e, x)",
        INT([[500]]),
        two=F(2),
        e=TABLE,
        changed={"e": edited(TABLE * 2, 500, 0)},
    ),
    # Sizes that two ordinary ones do not stand for
    "guard for an empty axis folded": Fault("graph.wrong", "n=0").between(
        ROWS,
        "n = Shape<end=1>(x) c = Equal(n, none) y = If(c) <"
        "then_branch = a () => (float[?, ?] p) { p = Identity(b) },"
        "else_branch = e () => (float[?, ?] q) { q = ReduceMax(x, none) }>",
        "y = ReduceMax(x, none)",
        np.zeros((0, 8), F),
        none=[0],
        b=B[None],
    ),
    "sliding window dropped": Fault("graph.wrong", "beyond a length of 128").between(
        "(float[n, t, t] x) => (float[n, t, t] y)",
        "c = Trilu<upper=0>(x) y = Trilu(c, k)",
        "y = Trilu<upper=0>(x)",
        normal(1, 200, 200),
        k=INT(-128),
    ),
    "NMS limit lowered": Fault("graph.wrong", "[100, 3], not [300, 3]").between(
        "(float[1, n, 4] x, float[1, 1, n] s) => (int64[?, 3] y)",
        *["y = NonMaxSuppression(x, s, k, iou)"] * 2,
        {"x": np.arange(1200, dtype=F).reshape(1, 300, 4), "s": abs(normal(1, 1, 300))},
        k=[300],
        iou=F([0.5]),
        changed={"k": [100]},
    ),
    "count of chunks folded": Fault("graph.wrong", "Div -> nothing").between(
        TOKENS,
        "t = Shape<start=1, end=2>(x) a = Add(t, most) c = Div(a, chunk) f = "
        "Cast<to=1>(c) y = Div(x, f)",
        "y = Identity(x)",
        normal(1, 100, 8),
        most=[63],
        chunk=[64],
    ),
    "length compared as a float": Fault("graph.wrong", "beyond a length of 512").between(
        TOKENS,
        "t = Shape<start=1, end=2>(x) f = Cast<to=1>(t) m = Max(f, top) y = Div(x, m)",
        "y = Div(x, top)",
        normal(1, 600, 8),
        top=F([512]),
    ),
    "same threshold, other comparison": Fault("graph.wrong", "beyond a length of 512").between(
        TOKENS,
        "t = Shape<start=1, end=2>(x) c = Greater(t, top) r = Neg(x) y = Where(c, r, x)",
        "t = Shape<start=1, end=2>(x) c = Equal(t, top) r = Neg(x) y = Where(c, r, x)",
        normal(1, 600, 8),
        top=[512],
    ),
    "size of a short slice folded": Fault("contract.axis-frozen", "cannot become").between(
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
    "smaller of two sizes folded": Fault("graph.wrong", "`h=9`, `w=7`").between(
        "(float[1, 3, h, w] x) => (float[1, 3, h, w] y)",
        "h = Shape<start=2, end=3>(x) w = Shape<start=3>(x) m = Min(h, w) f = "
        "Cast<to=1>(m) y = Div(x, f)",
        "h = Shape<start=2, end=3>(x) f = Cast<to=1>(h) y = Div(x, f)",
        normal(1, 3, 9, 4),
    ),
    "unnamed axes taken as equal": Fault("graph.wrong", "[3, 8], not [2, 8]").between(
        "(float[?, 8] x, float[?, 8] z) => (float[?, ?] y)",
        "c = Concat<axis=0>(x, z) n = Shape<end=1>(x) y = Slice(c, first, n)",
        "c = Concat<axis=0>(x, z) n = Shape<end=1>(z) y = Slice(c, first, n)",
        {"x": normal(2, 8), "z": normal(5, 8)},
        first=[0],
    ),
    "broadcast of a dynamic one dropped": Fault("graph.wrong", "cannot be joined").between(
        "(float[?, 8] x, float[?, 8] z) => (float[?, ?] y)",
        "s = Shape(z) e = Expand(x, s) y = Concat<axis=1>(e, z)",
        "y = Concat<axis=1>(x, z)",
        {"x": normal(1, 8), "z": normal(5, 8)},
    ),
    # Limits that no comparison spells out
    "window by subtraction dropped": Fault("graph.wrong", "beyond a length of 100").between(
        TOKENS,
        attention("old = Sub(query, window) near = Greater(key, old) ok = And(causal, near)"),
        attention("ok = Identity(causal)"),
        LONG,
        **WINDOWED,
    ),
    "window turned around": Fault("graph.wrong", "beyond a length of 100").between(
        TOKENS,
        attention("apart = Sub(query, key) ok = Less(apart, window)"),
        attention("apart = Sub(key, query) ok = Less(apart, window)"),
        LONG,
        **WINDOWED,
    ),
    "the other end is cut off": Fault("graph.wrong", "beyond a length of 100").between(
        TOKENS,
        "y = Slice(x, first, last, axis)",
        "y = Slice(x, back, end, axis)",
        LONG,
        first=[0],
        last=[100],
        back=[-100],
        end=[2**62],
        axis=[1],
    ),
    "block number dropped": Fault("graph.wrong", "beyond a length of 128").between(
        TOKENS,
        f"{POSITIONS} f = Cast<to=1>(query) m = Mul(f, part) block = Floor(m) y = Add(x, block)",
        "y = Identity(x)",
        LONG,
        part=F(1 / 128),
        **WINDOWED,
    ),
    "positions held in a byte": Fault("graph.wrong", "beyond a length of 255").between(
        TOKENS,
        f"{POSITIONS} f = Cast<to=1>(query) y = Add(x, f)",
        f"{POSITIONS} byte = Cast<to=2>(query) f = Cast<to=1>(byte) y = Add(x, f)",
        LONG,
        **WINDOWED,
    ),
    "frames capped": Fault("graph.wrong", "[1, 100, 7], not [1, 101, 7]").between(
        "(float[n, t] x) => (float[?, ?, ?] y)",
        "frames = Reshape(x, shape) y = Tanh(frames)",
        "frames = Reshape(x, shape) few = Slice(frames, first, last, axis) y = Tanh(few)",
        normal(1, 2100),
        shape=[0, -1, 7],
        first=[0],
        last=[100],
        axis=[1],
    ),
    "one branch capped": Fault("graph.wrong", "beyond a length of 32").between(
        "(float[n, 8] x, bool flag) => (float[?, ?] y)",
        branches("e = Neg(x)"),
        branches("all = Neg(x) e = Slice(all, first, last)"),
        {"x": normal(40, 8), "flag": np.array(False)},
        first=[0],
        last=[32],
    ),
    "a share of the length taken as all but one": Fault("graph.wrong", "has shape").between(
        TOKENS,
        "n = Shape<start=1, end=2>(x) f = Cast<to=1>(n) m = Mul(f, share) end = Cast<to=7>(m) "
        "y = Slice(x, first, end, axis)",
        "y = Slice(x, first, back, axis)",
        LONG,
        share=F(0.98),
        first=[0],
        back=[-1],
        axis=[1],
    ),
    "a single detection squeezed away": Fault("graph.wrong", "[1] becomes []").between(
        "(float[n] x) => (int64[?] y)",
        "up = Greater(x, zero) at = NonZero(up) y = Squeeze(at, axes)",
        "up = Greater(x, zero) at = NonZero(up) y = Squeeze(at)",
        F([-1, 2, -3]),
        zero=F(0),
        axes=[0],
    ),
    "Squeeze taken out of its If": Fault("graph.unverified", "no longer guarded").between(
        "(float[n, 1, 8] x) => (float[?, ?] y)",
        f"{IS_ONE_ROW} y = If<then_branch = a() => (float[?, ?] t) {{ t = Squeeze(x, first) }}, "
        "else_branch = b() => (float[?, ?] e) { e = Flatten(x) }>(flag)",
        f"{IS_ONE_ROW} s = Squeeze(x, first) "
        "y = If<then_branch = a() => (float[?, ?] t) { t = Identity(s) }, "
        "else_branch = b() => (float[?, ?] e) { e = Flatten(x) }>(flag)",
        normal(3, 1, 8),
        first=[0],
        one=[1],
    ),
    "a kept limit read another way": Fault("graph.wrong", "`t=").between(
        TOKENS,
        f"{CAPPED} f = Cast<to=1>(capped) y = Div(x, f)",
        f"{CAPPED} both = Add(capped, n) f = Cast<to=1>(both) twice = Add(x, x) y = Div(twice, f)",
        LONG,
        most=[100],
    ),
    "length taken before a cut": Fault("graph.wrong", "`t=").between(
        TOKENS,
        "c = Slice(x, first, most, axis) n = Shape<start=1, end=2>(c) f = Cast<to=1>(n) "
        "y = Div(c, f)",
        "c = Slice(x, first, most, axis) n = Shape<start=1, end=2>(x) f = Cast<to=1>(n) "
        "y = Div(c, f)",
        LONG,
        first=[0],
        most=[100],
        axis=[1],
    ),
    "one count taken for another": Fault("graph.wrong", "Cast changed at `f`").between(
        "(float[n] x) => (float[?] y)",
        f"{SELECTED} n = Shape(above) f = Cast<to=1>(n) m = Div(above, f) {JOINED}",
        f"{SELECTED} n = Shape(below) f = Cast<to=1>(n) m = Div(above, f) {JOINED}",
        F([1, 2, 3, -1]),
        zero=F(0),
    ),
    "lengths of sequences dropped": Fault("graph.wrong", "LSTM changed").between(
        "(float[t, n, 4] x, int32[n] lengths) => (float[1, n, 4] y)",
        "all, y = LSTM<hidden_size=4>(x, w, w, , lengths)",
        "all, y = LSTM<hidden_size=4>(x, w, w)",
        {"x": normal(5, 2, 4), "lengths": np.array([5, 2], np.int32)},
        w=normal(1, 16, 4),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_onnxruntime_confirms_is_found_with_its_cause(name):
    FAULTS[name].check()
