"""Rewrites that differ only on inputs which no caller sends, or where the base is less exact."""

import numpy as np
import pytest
from faults import IDS, ROWS, TABLE, TOKENS, B, F, harm, pair
from models import finding, normal, notices

import onnxdiff

NINE_STEPS = "t = Transpose<perm=[1, 0, 2]>(x) r = Reshape(t, nine)"
CAUSAL = (
    "k = Transpose<perm=[0, 2, 1]>(x) s = MatMul(x, k) shape = Shape(s)"
    " m = Unsqueeze(attention_mask, axis) e = Expand(m, shape) low = Trilu<upper=0>(e)"
    " seen = Cast<to=9>(low) fill = Where(seen, zero, {}) a = Add(s, fill) p = Softmax(a)"
)

SOUND = {
    "Sigmoid moved behind TopK": pair(
        ROWS,
        "s = Sigmoid(x) y, i = TopK(s, k)",
        "top, i = TopK(x, k) y = Sigmoid(top)",
        normal(3, 8),
        k=[3],
    ),
    "Softmax dropped before ArgMax": pair(
        "(float[n, 8] x) => (int64[n, 1] y)",
        "s = Softmax(x) y = ArgMax<axis=1>(s)",
        "y = ArgMax<axis=1>(x)",
        normal(3, 8),
    ),
    "one-pass variance fused": pair(
        ROWS,
        "mean = ReduceMean(x, last) squares = Mul(x, x) second = ReduceMean(squares, last) "
        "first = Mul(mean, mean) variance = Sub(second, first) safe = Add(variance, tiny) "
        "spread = Sqrt(safe) centred = Sub(x, mean) n = Div(centred, spread) y = Mul(n, gain)",
        "y = LayerNormalization(x, gain)",
        normal(3, 8),
        last=[-1],
        tiny=F(1e-5),
        gain=B,
    ),
    "Softplus fused": pair(
        ROWS, "e = Exp(x) s = Add(e, one) y = Log(s)", "y = Softplus(x)", normal(3, 8), one=F(1)
    ),
    "a bound that no value reaches, changed": pair(
        ROWS,
        *["s = Sigmoid(x) y = Clip(s, low, high)"] * 2,
        normal(3, 8),
        low=F(-1),
        high=F(0.7),
        changed={"low": F(0)},
    ),
    "another fill for masked scores": pair(
        "(float[n, t] x, int64[n, t] attention_mask) => (float[?, ?] y)",
        *[
            "f = Cast<to=1>(attention_mask) d = Sub(one, f) b = Mul(d, low) s = Add(x, b)"
            " y = Softmax(s)"
        ]
        * 2,
        {"x": normal(1, 3), "attention_mask": np.array([[1, 1, 0]])},
        one=F(1),
        low=np.finfo(F).min,
        changed={"low": F(-65504)},
    ),
    "a band that is wider than its fixed axes": pair(
        "(float[n, 6, 6] x) => (float[?, ?, ?] y)",
        "y = Trilu<upper=0>(x, k)",
        "y = Identity(x)",
        normal(2, 6, 6),
        k=20,
    ),
    "a Clip with one bound made a Relu": pair(
        ROWS, "y = Clip(x, low)", "y = Relu(x)", normal(3, 8), low=F(0)
    ),
    "a threshold moved before its Sigmoid": pair(
        "(float[n, 8] x) => (bool[n, 8] y)",
        "s = Sigmoid(x) y = Greater(s, half)",
        "y = Greater(x, nil)",
        normal(3, 8),
        half=F(0.5),
        nil=F(0),
    ),
    "a mean folded into the next bias": pair(
        ROWS,
        "d = Sub(x, mean) y = MatMul(d, w)",
        "p = MatMul(x, w) y = Add(p, shift)",
        normal(3, 8),
        mean=B,
        w=normal(8, 8),
        shift=-B @ normal(8, 8),
    ),
    "a spectrum of a signal without its last axis": pair(
        "(float[n, samples] x) => (float[?, ?, ?, ?] y)",
        "s = STFT(x, hop, window) y = Pow(s, two)",
        "s = STFT(x, hop, window) y = Mul(s, s)",
        normal(2, 200),
        opset=17,
        hop=16,
        window=normal(64),
        two=F(2),
    ),
    "one of few classes held in a byte": pair(
        "(float[n, 21] x) => (int64[n, 1] y)",
        "y = ArgMax<axis=1>(x)",
        "a = ArgMax<axis=1>(x) b = Cast<to=2>(a) y = Cast<to=7>(b)",
        normal(3, 21),
    ),
    "one-hot product made a lookup": pair(
        IDS.replace(" x)", " input_ids)"),
        "hot = OneHot(input_ids, depth, values) y = MatMul(hot, table)",
        "y = Gather(table, input_ids)",
        {"input_ids": np.array([[0, 5, 999]])},
        depth=np.int64(1000),
        values=F([0, 1]),
        table=TABLE,
    ),
    "a lookup that is measured, and repeated on narrower ids": pair(
        IDS,
        "g = Gather(table, x) s = Shape(g) t = Tanh(g) y = Reshape(t, s)",
        "g = Gather(table, x) s = Shape(g) i = Cast<to=6>(x) h = Gather(table, i) t = Tanh(h)"
        " y = Reshape(t, s)",
        np.array([[0, 5, 999]]),
        table=TABLE,
    ),
    "a first state of zeros dropped, where the base takes only one length": pair(
        TOKENS,
        f"{NINE_STEPS} n = Shape<end=1>(x) s = Concat<axis=0>(one, n, eight) h = Expand(zero, s)"
        " all, y = RNN<hidden_size=8>(r, w, w, , , h)",
        f"{NINE_STEPS} all, y = RNN<hidden_size=8>(r, w, w)",
        normal(2, 9, 8),
        w=normal(1, 8, 8) / 4,
        nine=[9, -1, 8],
        one=[1],
        eight=[8],
        zero=F(0),
    ),
    "a size of zero that no convolution lets by": pair(
        "(float[n, 4, h, w] x) => (float[?, ?, ?] y)",
        "c = Conv<strides=[8, 8]>(x, patch) y = Reshape(c, flat)",
        "c = Conv<strides=[8, 8]>(x, patch) n = Shape<end=1>(x) hw = Shape<start=2>(x)"
        " cells = Div(hw, eight) count = ReduceProd(cells) s = Concat<axis=0>(n, four, count)"
        " y = Reshape<allowzero=1>(c, s)",
        normal(2, 4, 16, 24),
        patch=normal(4, 4, 8, 8),
        flat=[0, 4, -1],
        eight=[8],
        four=[4],
    ),
    "another fill for rows that are wholly masked, with unnamed output axes": pair(
        "(float[n, t, 8] x, int64[n, t] attention_mask) => (float[?, ?, 8] y)",
        CAUSAL.format("infinite") + " bad = IsNaN(p) q = Where(bad, zero, p) y = MatMul(q, x)",
        CAUSAL.format("lowest") + " y = MatMul(p, x)",
        {"x": normal(1, 3, 8), "attention_mask": np.ones((1, 3), np.int64)},
        axis=[1],
        zero=F(0),
        infinite=F(-np.inf),
        lowest=np.finfo(F).min,
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_rewrite_has_no_finding(name):
    base, candidate, feed = SOUND[name]
    assert harm(base, candidate, feed) is None
    assert notices(onnxdiff.compare(base, candidate)) == set()


def fused_embedding(casts):
    """As in DistilBERT, the positions are cut to the shape of the looked-up words."""
    positions = "g = Gather(words, x) n = Shape<start=1, end=2>(g) p = Slice(steps, zero, n, one)"
    return pair(
        IDS,
        f"{positions} h = Gather(places, p) s = Add(g, h) y = LayerNormalization(s, gain, bias)",
        f"{positions} {casts} q = Cast<to=6>(p) y, count = com.microsoft.EmbedLayerNormalization"
        '<epsilon=1e-5>(i, "", words, places, "", gain, bias, "", q)',
        np.array([[0, 5, 999]]),
        words=TABLE,
        places=normal(64, 8, seed=1),
        gain=B,
        bias=normal(8, seed=2),
        steps=np.arange(64)[None],
        zero=[0],
        one=[1],
    )


def test_a_fused_embedding_reads_the_same_rows_by_int32():
    base, candidate, feed = fused_embedding("i = Cast<to=6>(x)")
    assert harm(base, candidate, feed) is None
    assert notices(onnxdiff.compare(base, candidate)) == {"portability.vendor-operator"}


def test_a_fused_embedding_reads_other_rows_by_way_of_a_byte():
    base, candidate, feed = fused_embedding("byte = Cast<to=2>(x) i = Cast<to=6>(byte)")
    assert harm(base, candidate, feed) == "other values"
    assert "Cast" in finding(onnxdiff.compare(base, candidate), "graph.wrong").message


def test_a_clamped_fill_is_not_blamed_on_a_rewrite_that_reads_it():
    spread = "wide = Cast<to=1>(fill) s = Shape(x) c = Expand(wide, s)"
    base, candidate, _ = pair(
        "(float[n, 16] x) => (float[?, ?, ?] y)",
        f"{spread} u = Unsqueeze(c, axis) m = Neg(u) y = Add(x, m)",
        f"{spread} u = Neg(c) m = Unsqueeze(u, axis) y = Add(x, m)",
        {},
        axis=[0],
        fill=np.arange(16, dtype=F) % 2 * 1e30,
        changed={"fill": np.arange(16, dtype=np.float16) % 2 * 65504},
    )
    assert notices(onnxdiff.compare(base, candidate)) == {"precision.clamped"}


def test_a_repeated_operator_of_onnxruntime_is_one_value():
    norm = "SimplifiedLayerNormalization(x, gain)"
    base, candidate, _ = pair(
        ROWS, f"a = {norm} b = {norm} y = Mul(a, b)", f"a = {norm} y = Mul(a, a)", {}, gain=B
    )
    (rewrite,) = onnxdiff.compare(base, candidate).graph.rewrites
    assert "duplicate" in rewrite.label


def test_an_order_may_be_settled_but_not_left_open():
    ordered, unordered, _ = pair(
        ROWS, "y, i = TopK(x, k)", "y, i = TopK<sorted=0>(x, k)", {}, k=[3]
    )
    assert notices(onnxdiff.compare(unordered, ordered)) == set()
    assert "left open" in finding(onnxdiff.compare(ordered, unordered), "graph.unverified").message


def test_ties_of_a_saturated_sigmoid_are_no_witness():
    base, candidate, feed = pair(
        "(float[n, 5, 8] x) => (int64[?, ?] y)",
        "s = Sigmoid(x) f = Flatten(s) top, y = TopK(f, k)",
        "f = Flatten(x) top, y = TopK(f, k)",
        normal(3, 5, 8),
        k=[3],
    )
    assert harm(base, candidate, feed) is None
    assert onnxdiff.compare(base, candidate).verdict != "fail"
