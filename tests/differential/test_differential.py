"""A short run of the campaign, and checks that its truth can be relied on."""

import numpy as np
import pytest
from models import model

from differential.campaign import outcomes, summary
from differential.generate import generate
from differential.truth import judge


def test_no_verdict_on_generated_pairs_contradicts_onnxruntime():
    found = list(outcomes(f"ci-{index}" for index in range(60)))
    faults = [o[:5] for o in found if o.miss in ("false pass", "false fail", "internal error")]
    assert not faults, summary(found)
    assert sum(o.truth == "wrong" and o.verdict == "fail" for o in found) >= 10, summary(found)
    assert sum(o.truth == "sound" and not o.miss for o in found) >= 15, summary(found)


def test_growth_stops_before_a_comparison_where_a_sequence_hides_the_type():
    (found,) = outcomes(["final58-109"])
    assert "reordered decoder_attention residual counted" in found.story
    assert "Mul mul55 operand 1: 0.25 became 0.275" in found.story
    assert (found.truth, found.verdict) == ("wrong", "fail")


@pytest.mark.parametrize(
    ("seed", "fault"),
    [("final92-723", "100.0 became 99.0"), ("final93-9", "100.0 became 101.0")],
)
def test_growth_stops_before_a_rounding_that_hides_a_changed_scalar(seed, fault):
    (found,) = outcomes([seed])
    assert fault in found.story and found.truth == "wrong"
    assert found.warnings[0].startswith(("weights.changed", "graph.wrong"))


def test_both_spellings_of_a_graph_compute_the_same():
    for seed in range(40):
        (base, blocks), (other, _) = generate(seed), generate(seed, respelled=True)
        assert judge(base, other, rounds_alike=False)[0] != "wrong", blocks


def test_the_truth_sees_a_fault_that_only_rare_inputs_show():
    def ending(node):
        return model(
            f"(float[batch, length, 4] x) => (float[?, ?, 4] y) {{ y = {node} }}", c=np.float32(30)
        )

    assert judge(ending("Identity(x)"), ending("Min(x, c)"), rounds_alike=True)[0] == "wrong"


def test_the_truth_does_not_blame_a_tie_that_rounding_breaks():
    """On rounded inputs the two sides of each comparison are equal, but for the last bit."""

    def comparing(tripled):
        return model(
            f"""(float[batch, length, 4] x) => (bool[?, ?, 4] y) {{ r = Round(x) a = Mul(r, c)
            {tripled} s = Mul(r, three) t = Mul(s, d) y = Greater(b, t) }}""",
            **dict.fromkeys("cd", np.float32(0.1)),
            three=np.float32(3),
        )

    base, other = comparing("b = Mul(a, three)"), comparing("u = Mul(r, three) b = Mul(u, c)")
    assert judge(base, other, rounds_alike=True)[0] == "wrong"
    assert judge(base, other, rounds_alike=False)[0] == "same"
