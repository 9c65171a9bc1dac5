"""Faults that show only on some values."""

import numpy as np
import pytest
from faults import IDS, IMAGES, INT, ROWS, TABLE, B, F, Fault
from models import normal

ZEROS = np.zeros((2, 8), F)

FAULTS = {
    # Guards against NaN and infinity
    "NaN guard dropped": Fault("graph.different", "NaN or infinity on one side").between(
        ROWS,
        "s = Softmax(x) bad = IsNaN(s) y = Where(bad, zero, s)",
        "y = Softmax(x)",
        np.full((2, 8), -np.inf, F),
        zero=F(0),
    ),
    "NaN guard dropped, finite input": Fault("graph.wrong", "`y` has NaN").between(
        ROWS,
        "s = Log(x) bad = IsNaN(s) y = Where(bad, zero, s)",
        "y = Log(x)",
        normal(2, 8),
        zero=F(0),
    ),
    "infinity guard dropped": Fault("graph.wrong", "`y` has NaN").between(
        ROWS,
        "s = Log(x) c = Max(s, low) y = Mul(c, x)",
        "s = Log(x) y = Mul(s, x)",
        np.zeros((2, 8), F),
        low=np.finfo(F).min,
    ),
    "Where turned into Mul": Fault("graph.wrong", "`y` has NaN").between(
        "(float[n, 8] x, bool[n, 8] m) => (float[?, ?] y)",
        "l = Log(x) y = Where(m, l, zero)",
        "l = Log(x) c = Cast<to=1>(m) y = Mul(l, c)",
        {"x": ZEROS, "m": ZEROS > 0},
        zero=F(0),
    ),
    # Ranges that only the real weights reach
    "Clip dropped behind a large gain": Fault("graph.wrong", "Clip -> nothing").between(
        ROWS,
        "l = LayerNormalization(x, g) y = Clip(l, low, high)",
        "y = LayerNormalization(x, g)",
        normal(2, 8),
        g=B * 40,
        low=F(-20),
        high=F(20),
    ),
    "Clip dropped behind a table": Fault("graph.wrong", "Clip -> nothing").between(
        IDS,
        "g = Gather(e, x) y = Clip(g, low, high)",
        "y = Gather(e, x)",
        INT([[1, 2, 3]]),
        e=TABLE * 3,
        low=F(-1),
        high=F(1),
    ),
    "sampling grid replaced by small values": Fault("graph.wrong", "`border` -> `zeros`").between(
        "(float[1, 4, 6, 6] x) => (float[?, ?, ?, ?] y)",
        'y = GridSample<padding_mode="border">(x, grid)',
        "y = GridSample(x, grid)",
        normal(1, 4, 6, 6),
        grid=normal(1, 30, 30, 2),
    ),
    # Integer range
    "int64 narrowed to int32": Fault("graph.different", "Mod -> Cast + Mod + Cast").between(
        "(int64[n] x) => (int64[n] y)",
        "y = Mod(x, m)",
        "c = Cast<to=6>(x) r = Mod(c, m) y = Cast<to=7>(r)",
        INT([1_700_000_000_000]),
        m=INT(1000),
        changed={"m": np.int32(1000)},
    ),
    "int64 through float32": Fault("graph.different", "Abs -> Cast + Abs + Cast").between(
        "(int64[n] x) => (int64[n] y)",
        "y = Abs(x)",
        "c = Cast<to=1>(x) r = Abs(c) y = Cast<to=7>(r)",
        INT([2**24 + 1]),
    ),
    # Rare values
    "one of several special ids changed": Fault("graph.wrong", "Equal changed").between(
        "(int64[n, 1] x) => (bool[n, 3] y)",
        *["y = Equal(x, ids)"] * 2,
        INT([[103]]),
        ids=[101, 102, 103],
        changed={"ids": [101, 102, 104]},
    ),
    "per-class threshold made inclusive": Fault(
        "graph.different", "Greater -> GreaterOrEqual"
    ).between(
        "(float[n, 8] x) => (bool[n, 8] y)",
        "y = Greater(x, b)",
        "y = GreaterOrEqual(x, b)",
        B[None],
        b=B,
    ),
    "mask dropped behind arithmetic": Fault("graph.different", "Equal + Where -> nothing").between(
        "(int64[n, t] x) => (int64[n, t] y)",
        "a = Sub(x, base) m = Equal(a, k) z = Neg(a) y = Where(m, x, z)",
        "a = Sub(x, base) m = Equal(a, k) y = Neg(a)",
        INT([[1077]]),
        base=INT(1000),
        k=INT(77),
    ),
    "large bound dropped": Fault("graph.different", "Min -> nothing").between(
        ROWS, "y = Min(x, b)", "y = Identity(x)", ZEROS + F(1e6), b=np.full(8, 65504, F)
    ),
    "Relu dropped before ArgMax": Fault("graph.wrong", "Relu + ArgMax -> ArgMax").between(
        "(float[n, 80] x) => (int64[?, ?] y)",
        "s = Relu(x) y = ArgMax<axis=1>(s)",
        "y = ArgMax<axis=1>(x)",
        -abs(normal(2, 80)),
    ),
    # Small errors that the next node amplifies
    "floor raised before Log": Fault("graph.wrong", "Clip -> Max").between(
        ROWS,
        "p = Mul(x, x) a = Clip(p, eps) y = Log(a)",
        "p = Mul(x, x) a = Max(p, eps) y = Log(a)",
        ZEROS,
        eps=F(1e-10),
        changed={"eps": F(1e-7)},
    ),
    "small error before Floor": Fault("graph.approximated", "Div -> Mul").between(
        ROWS,
        "d = Div(x, three) y = Floor(d)",
        "d = Mul(x, third) y = Floor(d)",
        np.full((1, 8), 3, F),
        three=F(3),
        third=F(0.3333),
    ),
    "small error before Sin": Fault("graph.approximated", "Div -> Mul").between(
        ROWS,
        "d = Div(x, three) y = Sin(d)",
        "d = Mul(x, third) y = Sin(d)",
        np.full((1, 8), 30000, F),
        three=F(3),
        third=F(0.3333),
    ),
    # Weights whose own size decides
    "epsilon beside small variances": Fault("graph.wrong", "`epsilon`").between(
        "(float[n, 32] x) => (float[n, 32] y)",
        "y = BatchNormalization<epsilon=1e-5>(x, w, w, w, variance)",
        "y = BatchNormalization<epsilon=1e-9>(x, w, w, w, variance)",
        normal(2, 32),
        w=normal(32),
        variance=abs(normal(32)) * F(1e-5),
    ),
    "one negative weight": Fault("graph.wrong", "Relu -> nothing at `y`").between(
        "(float[n, 8192] x) => (float[n, 8192] y)",
        "a = Mul(x, w) y = Relu(a)",
        "a = Relu(x) y = Mul(a, w)",
        np.ones((1, 8192), F),
        w=np.where(np.arange(8192) == 4001, F(-30), abs(normal(8192)) + F(0.1)),
    ),
    "two flags multiplied": Fault("graph.unverified", "no probe took `Mul` to true").between(
        "(int64[n] x, int64[n] z) => (float[n] y)",
        "e = Equal(x, a) f = Equal(z, b) g = Cast<to=1>(e) h = Cast<to=1>(f) both = Mul(g, h) "
        "t = Cast<to=1>(x) y = Add(t, both)",
        "y = Cast<to=1>(x)",
        {"x": np.array([17]), "z": np.array([4242])},
        a=np.int64(17),
        b=np.int64(4242),
    ),
    "clamp of an overridable gain": Fault("graph.different", "Min -> nothing").between(
        "(float[n, 8] x, float gain) => (float[n, 8] y)",
        "s = Sigmoid(x) m = Mul(s, gain) y = Min(m, top)",
        "s = Sigmoid(x) y = Mul(s, gain)",
        {"x": normal(2, 8), "gain": np.array(9, F)},
        gain=F(0.5),
        top=F(1),
    ),
    "cap on a long sum": Fault("graph.wrong", "nothing -> Min").between(
        "(float[64, 8192] x) => (float[64, 1] y)",
        "s = Sigmoid(x) y = ReduceSum(s, axis)",
        "s = Sigmoid(x) all = ReduceSum(s, axis) y = Min(all, top)",
        normal(64, 8192),
        axis=[1],
        top=F(255),
    ),
    "indices from the end mirrored": Fault("graph.wrong", "Abs + Gather").between(
        "(float[n, 4] x, int64[m] i) => (float[m, 4] y)",
        "y = Gather(x, i)",
        "a = Abs(i) y = Gather(x, a)",
        {"x": normal(5, 4), "i": np.array([-1, -2])},
    ),
    "finite fill ahead of a maximum": Fault("graph.different", "Pad + MaxPool").between(
        IMAGES,
        "y = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x)",
        "p = Pad(x, pads, fill) y = MaxPool<kernel_shape=[3, 3]>(p)",
        np.full((1, 4, 6, 6), -1e6, F),
        pads=[0, 0, 1, 1, 0, 0, 1, 1],
        fill=F(-60000),
    ),
    "zeros that seldom win a maximum": Fault("graph.wrong", "Pad + MaxPool").between(
        IMAGES,
        "a = Mul(x, x) s = Add(a, x) p = Pad(s, pads) y = MaxPool<kernel_shape=[3, 3]>(p)",
        "a = Mul(x, x) s = Add(a, x) y = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(s)",
        np.full((1, 4, 6, 6), -0.5, F),
        pads=[0, 0, 1, 1, 0, 0, 1, 1],
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_onnxruntime_confirms_is_found_with_its_cause(name):
    FAULTS[name].check()
