import numpy as np
import pytest
from models import model, normal
from runs import judged, run, run_rules, tallied

from onnxdiff.runtime.accuracy.decisions import Decisions
from onnxdiff.runtime.accuracy.judge import Judge
from onnxdiff.runtime.accuracy.tolerance import FLOAT16, INTEGER, LOSSLESS

X = normal(40, 6)


def off_by(*errors):
    return [(X, X * np.float32(1 + error)) for error in errors]


@pytest.mark.parametrize(
    ("tolerance", "errors", "outcome"),
    [
        (LOSSLESS, [0, 0, 5e-5], "within tolerance"),
        (LOSSLESS, [0, 0, 2e-4], "drifted"),
        (LOSSLESS, [0, 0, 0.02], "broken"),
        (FLOAT16, [0, 0.009, 0.05], "within tolerance"),
        (FLOAT16, [0, 0, 0.2], "drifted"),
        (FLOAT16, [0, 0.2, 0.2], "broken"),
        (INTEGER, [0.09, 0.09, 0.3], "within tolerance"),
        (INTEGER, [0.2, 0.4, 0.9], "drifted"),
        (INTEGER, [0.2, 0.5, 0.5], "broken"),
    ],
)
def test_levels(tolerance, errors, outcome):
    assert judged(tolerance, off_by(*errors)).outcome == outcome


@pytest.mark.parametrize(("noise", "outcome"), [(0.3, "inconclusive"), (0.01, "broken")])
def test_noise_excuses_only_an_error_of_its_own_size(noise, outcome):
    assert judged(INTEGER, off_by(0.6), own=off_by(noise)).outcome == outcome


def test_a_lone_value_near_zero_is_held_against_the_usual_size():
    feeds = [(np.float32([1e-6]), np.float32([2e-6])), (np.float32([1]), np.float32([1]))]
    assert judged(LOSSLESS, feeds).outcome == "within tolerance"


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(("kept", "outcome"), [(1, "within tolerance"), (0, "inconclusive")])
def test_a_small_error_does_not_clear_a_candidate_that_ignores_its_input(rows, kept, outcome):
    signals = [normal(rows, 300, seed=seed) * 0.4 for seed in range(5)]
    noises = [normal(rows, 300, seed=seed) * 0.3 for seed in range(5, 10)]
    feeds = [(x - 10, kept * x + noise - 10) for x, noise in zip(signals, noises, strict=True)]
    assert judged(INTEGER, feeds).outcome == outcome


def test_a_faint_or_constant_response_is_not_cleared():
    assert judged(INTEGER, [(X + 30, X / 10 + 30)]).symptom == "unrelated"
    scores = [(np.float32([[score]]), np.float32([[0.5]])) for score in (0.47, 0.5, 0.52, 0.54)]
    assert judged(INTEGER, scores).symptom == "unrelated"


@pytest.mark.parametrize(("level", "outcome"), [(1.62, "within tolerance"), (9, "drifted")])
def test_background_does_not_hide_a_lost_mask(level, outcome):
    image = normal(40, 40)
    assert judged(INTEGER, [(image > 1.6, image > level)]).outcome == outcome


@pytest.mark.parametrize(("bias", "rules"), [(0, set()), (99, {"outputs.inconclusive"})])
def test_a_label_that_never_varies_clears_no_lossy_change(bias, rules):
    def classifier(head, **weights):
        body = "h = MatMul(x, w)  g = Add(h, b)  y = ArgMax<axis=1, keepdims=0>(g)"
        text = f"(float[n, 8] x) => (int64[n] y) {{ {head} {body} }}"
        return model(text, b=np.float32([bias, 0, 0]), **weights)

    w = normal(8, 3)
    rounded = classifier("w = Cast<to=1>(half)", half=w.astype(np.float16))
    assert run_rules(run(classifier("", w=w), rounded)) == rules


def test_a_predicted_size_does_not_excuse_a_nan():
    def outcome(value):
        judge = Judge(FLOAT16, Decisions({"y"}, {"y"}, {"y"}))
        return judge.output("y", tallied([(X, X[1:] * value)])).outcome

    assert (outcome(1), outcome(np.nan)) == ("drifted", "broken")


def test_masked_scores_do_not_drown_the_rest():
    old, new = X.copy(), X * 2
    old[:, 0], new[:, 0] = np.finfo(np.float32).min, -65504
    assert judged(FLOAT16, [(old, new)]).relative_error == pytest.approx(1)


def test_a_fill_of_minus_ten_thousand_does_not_drown_the_rest():
    old, new = X.copy(), X * 2
    old[:, 0] = new[:, 0] = -1e4
    assert judged(FLOAT16, [(old, new)]).relative_error == pytest.approx(1)


def test_low_values_that_are_no_fill_still_count():
    old, new = X.copy(), X.copy()
    old[:, 0], new[:, 0] = -1e4, -2e4
    assert judged(FLOAT16, [(old, new)]).relative_error == pytest.approx(1, 0.01)


def test_an_infinity_counts_when_it_comes_or_goes():
    infinite = X.copy()
    infinite[0, 0] = np.inf
    assert judged(LOSSLESS, [(infinite, infinite)]).outcome == "within tolerance"
    assert judged(LOSSLESS, [(X, infinite)]).detail == "has 1 new infinite value"
    assert judged(LOSSLESS, [(infinite, X)]).outcome == "broken"


@pytest.mark.parametrize("blank", [np.zeros((0, 4)), np.zeros(9), np.full(9, np.nan)])
def test_a_blank_output_shows_nothing(blank):
    assert judged(INTEGER, [(blank, blank)]).outcome == "inconclusive"


def test_collapsed_scores_are_flagged_beside_large_boxes():
    old = np.abs(X) * [200, 200, 200, 200, 0.01, 0.01]
    output = judged(INTEGER, [(old, np.round(old / 2.5) * 2.5)])
    assert output.relative_error < 0.01
    assert (output.outcome, output.symptom) == ("drifted", "collapsed channel")
    assert "channels 4, 5 of axis 1" in output.detail


def test_faint_probabilities_may_round_to_zero():
    odds = np.exp(X + np.array([0, 0, 0, 0, -12, -12]))
    old = odds / odds.sum(1, keepdims=True)
    output = judged(INTEGER, [(old, np.round(old * 255) / 255)])
    assert output.outcome == "within tolerance"
    assert output.top1_agreement > 0.9


def test_a_shared_offset_does_not_hide_reordered_logits():
    output = judged(INTEGER, [(X - 100, -X - 100)], name="logits")
    assert (output.outcome, output.top1_agreement) == ("drifted", 0)
    assert judged(INTEGER, [(X, X)], name="embedding").top1_agreement is None


@pytest.mark.parametrize(
    ("wrong", "outcome"), [(0, "within tolerance"), (1, "drifted"), (20, "broken")]
)
def test_labels_are_counted(wrong, outcome):
    labels = np.arange(40)
    output = judged(LOSSLESS, [(labels, labels + (labels < wrong))])
    assert (output.outcome, output.relative_error) == (outcome, wrong / 40)


def test_class_maps_are_compared_by_key():
    feeds = [([{"a": 0.2, "b": 0.8}], [{"b": 0.8, "a": 0.2}])]
    assert judged(LOSSLESS, feeds).relative_error == 0


def test_another_shape_fails_unless_the_model_predicts_it():
    def kept(body, level):
        return model(f"(float[n] x) => (float[m] y) {{ {body} }}", level=level, start=[0])

    above = "keep = Greater(x, level)  y = Compress(x, keep)"
    assert run_rules(run(kept(above, np.float32(0)), kept(above, np.float32(1)))) == {
        "outputs.drifted"
    }
    first = "y = Slice(x, start, level)"
    assert run_rules(run(kept(first, [3]), kept(first, [4]))) == {"outputs.broken"}
