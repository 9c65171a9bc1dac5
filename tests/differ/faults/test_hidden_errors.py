"""Errors that larger elements, or a NaN in the base, could hide."""

import numpy as np
import pytest
from faults import ROWS, B, F, Fault, pair
from models import model, normal, notices

import onnxdiff

IS_SEEN = np.arange(8) < 2


def another_activation(rule, rest, **weights):
    sides = (f"s = {op}(x) {rest}" for op in ("Tanh", "Softsign"))
    return Fault(rule, "Tanh -> Softsign").between(ROWS, *sides, normal(3, 8), **weights)


def without_nan(rest):
    sides = f"l = Log(x) {rest}", f"a = Abs(x) l = Log(a) {rest}"
    return pair(ROWS, *sides, normal(3, 8) * 3, zero=F(0), b=B)


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo(F).min])
def test_a_fill_in_most_elements_does_not_hide_an_error_in_the_others(fill):
    mask = np.where(IS_SEEN, 0, fill).astype(F)
    another_activation("graph.wrong", "a = Add(s, mask) y = Softmax(a)", mask=mask).check()


def test_growth_does_not_drown_an_error_in_columns_that_stay_the_same():
    gain, offset = np.where(IS_SEEN, 0.1, 0).astype(F), np.where(IS_SEEN, 0, 4000).astype(F)
    rest = "t = Mul(s, gain) y = Add(t, offset)"
    another_activation("graph.different", rest, gain=gain, offset=offset).check()


@pytest.mark.parametrize(
    "rest",
    [
        "bad = IsNaN(l) y = Where(bad, zero, l)",
        "t = Tanh(l) r = Mul(t, b) bad = IsNaN(r) y = Where(bad, zero, r)",
        "c = Greater(l, zero) y = Where(c, x, zero)",
    ],
)
def test_a_nan_that_the_base_tests_for_is_a_result(rest):
    Fault("graph.wrong", "Log -> Abs + Log").of(*without_nan(rest)).check()


def test_a_nan_that_is_never_chosen_may_become_a_number():
    base, candidate, _ = without_nan("c = Greater(x, zero) y = Where(c, l, zero)")
    assert notices(onnxdiff.compare(base, candidate)) == set()


def test_an_infinity_at_a_padded_token_counts():
    base, candidate = (
        model(
            f"""(float[2, 6, 4] x, int64[2, 6] mask) => (float[2, 6, 4] y) {{
                c = Clip(x, low, high)  s = Softmax(c)
                m = Cast<to=1>(mask)  u = Unsqueeze(m, last)  y = {op}(s, u)
            }}""",
            low=F(0.5),
            high=F(100),
            last=np.array([-1]),
        )
        for op in ("Mul", "Div")
    )
    (found,) = (f for f in onnxdiff.compare(base, candidate).findings if f.severity != "info")
    assert "Mul -> Div" in found.message
