import numpy as np
from models import finding
from runs import run, run_rules, unary


def both(body, **constants):
    """`body` goes from h to z, in float32 and in float16."""
    single = unary(
        f"h = Identity(x)  {body}  y = Identity(z)",
        **{k: np.float32(v) for k, v in constants.items()},
    )
    half = unary(
        f"h = Cast<to=10>(x)  {body}  y = Cast<to=1>(z)",
        **{k: np.float16(v) for k, v in constants.items()},
    )
    return single, half


def test_an_overflow_that_the_cpu_hides_is_named():
    report = run(*both("a = Mul(h, k)  square = Mul(a, a)  z = Sqrt(square)", k=1000))
    assert report.run.outputs[0].outcome == "within tolerance"
    assert finding(report, "outputs.float16-overflow").subjects == ["square"]
    assert not report.run.within_tolerance


def test_an_overflow_that_reaches_an_output_is_its_cause():
    report = run(
        *both(
            "a = Mul(h, k)  [squaring] square = Mul(a, a)  z = Transpose<perm=[0, 1]>(square)",
            k=1000,
        )
    )
    assert report.run.float16_overflow.tensors == ["square"]
    assert report.run.float16_overflow.nodes == ["squaring"]
    assert len(run_rules(report)) == 1


def test_the_converters_own_casts_are_not_listed():
    base, half = both("a = Mul(h, k)  [squaring] z = Mul(a, a)", k=1000)
    half.graph.node[-1].name = "graph_output_cast0"
    assert run(base, half).run.float16_overflow.nodes == ["squaring"]


def test_an_overflow_that_gives_a_finite_wrong_answer_counts():
    report = run(
        *both("a = Mul(h, k)  square = Mul(a, a)  b = Sqrt(square)  z = Div(a, b)", k=1000)
    )
    assert run_rules(report) == {"outputs.float16-overflow"}


def test_an_overflow_inside_a_branch_counts():
    steps = "{ a = Mul(h, k)  s = Mul(a, a)  b = Sqrt(s) }"
    branches = f"then_branch = t () => (b) {steps}, else_branch = e () => (b) {steps}"
    report = run(*both(f"yes = Greater(k, k)  z = If<{branches}>(yes)", k=1000))
    assert run_rules(report) == {"outputs.float16-overflow"}


def test_minus_infinity_into_softmax_is_harmless():
    body = "twice = Add(mask, mask)  bias = Mul(twice, one)  s = Add(h, bias)  z = Softmax(s)"
    report = run(*both(body, mask=[0] * 4 + [-60000] * 4, one=1))
    assert report.run.within_tolerance
