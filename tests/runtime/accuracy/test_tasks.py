import numpy as np
import pytest
from models import finding, model, normal, notices
from runs import judged, run, run_rules, scaled, unary

from onnxdiff.runtime.accuracy.means import Mean
from onnxdiff.runtime.accuracy.tolerance import INTEGER, LOSSLESS
from onnxdiff.runtime.options import OwnLevels, Tolerances
from onnxdiff.runtime.records import InputKind, Measure


def classified(old, new, tolerance=INTEGER):
    feeds = [
        (np.eye(5, dtype=np.float32)[[a]] * 9, np.eye(5, dtype=np.float32)[[b]] * 8)
        for a, b in zip(old, new, strict=True)
    ]
    return judged(tolerance, feeds, "logits", inputs=InputKind.DATA)


@pytest.mark.parametrize(
    ("count", "wrong", "outcome", "symptom"),
    [
        (100, 1, "within tolerance", None),
        (100, 4, "drifted", "top class"),
        (100, 55, "broken", "top class"),
        (10, 0, "inconclusive", "too few samples"),
        (10, 1, "inconclusive", "too few samples"),
        (10, 6, "drifted", "top class"),
        (10, 10, "broken", "top class"),
    ],
)
def test_classes_are_judged_by_agreement(count, wrong, outcome, symptom):
    labels = np.arange(count) % 5
    output = classified(labels, (labels + (np.arange(count) < wrong)) % 5)
    assert (output.outcome, output.symptom, output.count) == (outcome, symptom, count)
    assert output.value == output.top1_agreement == pytest.approx(1 - wrong / count)
    assert [sample.name for sample in output.worst_samples] == [f"{i}.jpg" for i in range(wrong)][
        :5
    ]


def test_the_interval_is_wilsons():
    labels = np.arange(48) % 5
    output = classified(labels, (labels + (np.arange(48) < 7)) % 5)
    assert output.interval == pytest.approx((0.7283, 0.9275), abs=1e-4)


def test_always_giving_the_common_class_is_no_better_than_chance():
    labels = (np.arange(1000) < 18).astype(int)
    output = classified(labels, labels * 0)
    assert (output.outcome, output.value) == ("broken", pytest.approx(0.982))
    assert "no better than chance" in output.detail


def test_a_few_samples_suffice_if_the_scores_hardly_move():
    x = normal(4, 10)
    output = judged(INTEGER, [(x, x * np.float32(1.001))], "logits", inputs=InputKind.DATA)
    assert output.outcome == "within tolerance"


def test_own_levels_replace_the_defaults():
    labels, lenient = np.arange(100) % 5, Tolerances(top1_agreement=OwnLevels(0.9))
    output = classified(labels, (labels + (np.arange(100) < 4)) % 5, INTEGER._replace(own=lenient))
    assert (output.outcome, output.levels.fails) == ("within tolerance", 0.5)


@pytest.mark.parametrize(
    ("noise", "gain", "outcome"),
    [(0.12, 1, "within tolerance"), (0.3, 1, "drifted"), (1, 1, "broken"), (0, 2, "drifted")],
)
def test_embeddings_are_judged_by_cosine_and_keep_their_scale(noise, gain, outcome):
    x = normal(40, 64)
    output = judged(INTEGER, [(x, gain * x + noise * normal(40, 64, seed=1))], "embedding")
    assert (output.measure, output.outcome) == ("cosine", outcome)
    assert output.value == pytest.approx((1 + noise**2) ** -0.5, abs=0.03)


def test_embeddings_that_all_point_one_way_must_keep_their_neighbours():
    old, new = normal(60, 64) + 30, normal(60, 64, seed=1) + 30
    output = judged(INTEGER, [(old, new)], "embedding", inputs=InputKind.DATA)
    assert output.value > 0.99
    assert "lose their nearest neighbour" in output.detail


def test_divergence_is_that_of_the_definition():
    old, new = normal(2, 9, 50) * 3, normal(2, 9, 50, seed=1)
    p, q = (
        np.exp(x.astype(float)) / np.exp(x.astype(float)).sum(-1, keepdims=True) for x in (old, new)
    )
    output = judged(INTEGER, [(old, new)], "logits", scores_tokens=True)
    assert output.kl_divergence == pytest.approx((p * np.log(p / q)).sum(-1).mean(), rel=1e-5)


def test_a_large_column_does_not_hide_a_small_one():
    old = np.abs(normal(200, 3)) * np.float32([500, 500, 0.2]) + np.float32(0.01)
    output = judged(INTEGER, [(old, np.round(old * 2) / 2)])
    assert output.relative_error < 0.001
    assert "in channel 2 of axis 1, which larger values hide" in output.detail


def test_an_output_with_infinities_has_no_error_figure():
    x = normal(4, 8)
    output = judged(INTEGER, [(x, np.where(x > 1, np.inf, x))])
    assert (output.relative_error, output.cosine, output.max_error) == (None, None, None)


@pytest.mark.parametrize(
    ("is_verified", "outcome"), [(True, "within tolerance"), (False, "inconclusive")]
)
def test_an_output_that_is_zero_up_to_rounding_fails_nothing(is_verified, outcome):
    x = normal(40, 6) * np.float32(1e-8)
    output = judged(LOSSLESS._replace(is_verified=is_verified), [(x, 2 * x)])
    assert (output.outcome, output.detail) == (outcome, "is zero up to rounding")


def test_a_verified_change_is_not_held_up_by_the_bases_own_noise():
    x = normal(40, 6)
    feeds = [(x, x * np.float32(1.05))]
    assert (
        judged(LOSSLESS._replace(is_verified=True), feeds, own=feeds).outcome == "within tolerance"
    )
    assert judged(LOSSLESS, feeds, own=feeds).outcome == "inconclusive"


def test_an_unsorted_top_k_may_come_in_any_order():
    def top(ordered):
        ports = "(float[n, 64] x) => (float[n, 8] y, int64[n, 8] i)"
        text = f"{ports} {{ y, i = TopK<sorted={ordered}>(x, k) }}"
        return model(text, k=[8])

    assert run(top(0), top(1)).run.within_tolerance


def calibrated(scale):
    body = "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = MatMul(d, w)"
    return unary(body, w=normal(8, 8), s=np.float32(scale), z=np.int8(0))


def test_data_names_the_range_that_was_calibrated_wrongly(tmp_path):
    assert notices(run(scaled(1), calibrated(0.001))) == {"precision.lossy", "outputs.needs-data"}
    np.savez(path := tmp_path / "feed.npz", x=(x := normal(50, 8)))
    report = run(scaled(1), calibrated(0.001), inputs=path)
    (clipped,) = report.run.clipping
    assert (clipped.tensor, clipped.seen) == ("x", pytest.approx((x.min(), x.max())))
    assert clipped.share == pytest.approx(((x < -0.128) | (x > 0.127)).mean())
    assert finding(report, "outputs.broken").fix.startswith("Calibrate again")


def test_a_lossless_change_is_not_told_to_keep_nodes_in_full_precision():
    found = finding(run(scaled(1), scaled(1.5)), "outputs.broken")
    assert found.fix.startswith("No change of precision explains this")
    assert not found.nodes


@pytest.mark.parametrize(
    ("metric", "rules"),
    [
        (lambda old, new: (np.sign(old["y"]) == np.sign(new["y"])).mean(), set()),
        (lambda old, new: (np.sign(old["y"]) != np.sign(new["y"])).mean(), set()),
        (lambda old, new: np.allclose(old["y"], new["y"]), {"outputs.broken"}),
    ],
)
def test_a_metric_takes_over_and_may_count_either_way(metric, rules):
    def feeds():
        return ((f"{seed}.jpg", {"x": normal(2, 8, seed=seed)}) for seed in range(4))

    report = run(scaled(1), scaled(np.arange(2, 10)), inputs=feeds, metric=metric)
    assert (run_rules(report), report.run.outputs[0].measure) == (rules, "metric")
    assert len(report.run.outputs[0].worst_samples) == 4 * len(rules)


@pytest.mark.parametrize("count", [7, 100, 333])
def test_full_agreement_lies_within_its_interval(count):
    (mean := Mean(Measure.TOP1_AGREEMENT)).add(np.ones((count, 1)))
    assert mean.interval[0] < mean.interval[1] == 1
