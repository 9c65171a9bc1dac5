"""Faults behind an If, a Loop or a default that callers can override."""

import numpy as np
import pytest
from faults import INT, F, Fault, W, pair
from models import normal

import onnxdiff

LOOP = (
    "y = Loop(trips, , x) <body = b (int64 i, bool c, float[?, 8] v) => (bool d, float[?, 8] o) "
    "{{ d = Identity(c) {} f = Cast<to=1>(n) s = Mul(v, f) o = Concat<axis=0>(s, x) }}>"
)

BRANCH = (
    "r = If(c) <then_branch = a () => (float[?, 8] p) { p = Concat<axis=0>(x, x) },"
    "else_branch = e () => (float[?, 8] q) { q = Neg(x) }> "
)

FLAG = (
    "y = If(c) <then_branch = a () => (float[?, 8] p) {{ p = {}(x) }}, else_branch = e ()"
    " => (float[?, 8] q) {{ q = Neg(x) }}>"
)

TWO_LENGTHS = "(float[n] x, float[m] z) => (float[?] y)"
IF_EQUALLY_LONG = (
    "n = Size(x) m = Size(z) c = Equal(n, m) y = If(c) <then_branch = a () => (float[?] p)"
    " {{ p = {} }}, else_branch = e () => (float[?] q) {{ q = Neg(x) }}>"
)

FAULTS = {
    # Shapes that Loop and If change
    "shape of a growing loop state folded": Fault(
        "graph.unverified", "from one iteration to the next"
    ).between(
        "(float[1, 8] x) => (float[?, 8] y)",
        LOOP.format("n = Shape<end=1>(v)"),
        LOOP.format("n = Identity(one)"),
        normal(1, 8),
        trips=INT(3),
        one=[1],
    ),
    "shape of one branch folded": Fault("graph.wrong", "Cast -> a constant").between(
        "(float[2, 8] x, bool c) => (float[?, 8] y)",
        BRANCH + "n = Shape<end=1>(r) f = Cast<to=1>(n) y = Div(r, f)",
        BRANCH + "y = Div(r, two)",
        {"x": normal(2, 8), "c": np.array(True)},
        two=F([2]),
    ),
    # Overridable inputs
    "branch behind an overridable flag": Fault("graph.different", "Relu -> Sin").between(
        "(float[n, 8] x, bool c) => (float[?, ?] y)",
        FLAG.format("Relu"),
        FLAG.format("Sin"),
        {"x": W, "c": np.array(True)},
        c=np.array(False),
    ),
    "rewrite valid for the default only": Fault(
        "graph.unverified", "only for the default of `c`"
    ).between(
        "(float[n, 8] x, float c) => (float[?, ?] y)",
        "m = Mul(x, c) y = Add(m, c)",
        "m = Div(x, c) y = Add(m, c)",
        {"x": W, "c": np.array(3, F)},
        c=F(1),
    ),
    # Guards
    "hoisted out of its guard": Fault("graph.unverified", "no longer guarded by its If").between(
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
    "a broadcast hoisted out of its guard": Fault("graph.wrong", "taken out of an If").between(
        TWO_LENGTHS,
        IF_EQUALLY_LONG.format("Add(x, z)"),
        "s = Add(x, z) " + IF_EQUALLY_LONG.format("Identity(s)"),
        {"x": normal(4), "z": normal(3)},
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_onnxruntime_confirms_is_found_with_its_cause(name):
    FAULTS[name].check()


def test_an_op_that_takes_any_size_may_be_hoisted():
    hoisted = "s = Add(x, x) " + IF_EQUALLY_LONG.format("Identity(s)")
    base, candidate, _ = pair(TWO_LENGTHS, IF_EQUALLY_LONG.format("Add(x, x)"), hoisted, {})
    assert onnxdiff.compare(base, candidate).verdict == "pass"
