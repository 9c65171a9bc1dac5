"""The budgets that need weights or a run, on given measurements."""

import pytest
from samples import dense

import onnxdiff
from onnxdiff.differ.diff import compare_profiles
from onnxdiff.differ.records import TensorDiff, TensorNote, WeightsDiff
from onnxdiff.rules.engine import judge
from onnxdiff.rules.policy import Budgets, Policy
from onnxdiff.rules.rule import Facts
from onnxdiff.runtime.records import Outcome, OutputDiff, Performance, RunResult, Timing


def judged(budgets, weights=None, **run):
    profile = onnxdiff.inspect(dense())
    diff = compare_profiles(profile, profile)
    diff.weights = weights
    result = RunResult(onnxruntime="1", provider="CPU", synthetic_inputs=True, **run)
    report = judge(Facts(diff, run=result, policy=Policy(select=["budget"], budgets=budgets)))
    return {f.rule.removeprefix("budget."): f for f in report.findings if f.severity == "error"}


def test_sqnr():
    levels = {"same": None, "at": 20.0, "near": 19.9996, "low": 8.0}
    tensors = [
        TensorDiff(name, name, "", "MatMul", (1,), "", "", 4, 1, sqnr_db=level)
        for name, level in levels.items()
    ]
    found = judged(Budgets(min_sqnr_db=20), WeightsDiff(1.0, tensors))
    assert list(found) == ["sqnr"]
    assert found["sqnr"].message.endswith("20 dB: `low` (8 dB), `near` (19.9996 dB).")
    assert judged(Budgets(min_sqnr_db=8), WeightsDiff(1.0, tensors)) == {}
    found = judged(Budgets(min_sqnr_db=8), WeightsDiff(0.99999, tensors, [TensorNote("w", 4, "")]))
    assert found["not-measured"].subjects == ["w"]


@pytest.mark.parametrize(
    ("outcome", "error", "expected"),
    [
        (Outcome.WITHIN, 0.05, []),
        (Outcome.WITHIN, 0.06, ["output-error"]),
        (Outcome.WITHIN, None, []),
        (Outcome.INCONCLUSIVE, 0.01, []),
        (Outcome.INCONCLUSIVE, 0.5, ["not-measured"]),
        (Outcome.BROKEN, None, ["not-measured"]),
        (Outcome.BROKEN, float("nan"), ["not-measured"]),
    ],
)
def test_output_error(outcome, error, expected):
    outputs = [OutputDiff(name="y", outcome=outcome, relative_error=error)]
    assert list(judged(Budgets(max_output_error=0.05), outputs=outputs)) == expected


def test_a_base_that_cannot_run_measures_nothing():
    assert list(judged(Budgets(max_output_error=1), base_failure="no kernel")) == ["not-measured"]


@pytest.mark.parametrize(
    ("budgets", "after", "within_noise", "expected"),
    [
        (Budgets(max_latency_ms=12), 12, False, []),
        (Budgets(max_latency_ms=12), 12.5, False, ["latency"]),
        (Budgets(max_latency_ratio=1.1), 12, False, ["latency"]),
        (Budgets(max_latency_ratio=1.1), 12, True, []),
        (Budgets(max_latency_ratio=0.8), 7, False, []),
        (Budgets(max_latency_ratio=0.8), 7, True, ["latency"]),
    ],
)
def test_latency(budgets, after, within_noise, expected):
    base, new = (Timing(load_ms=1, median_ms=ms, p95_ms=ms, peak_bytes=1) for ms in (10, after))
    timed = Performance(base=base, candidate=new, within_noise=within_noise)
    assert list(judged(budgets, performance=timed)) == expected


def test_latency_needs_timing():
    assert "timing on" in judged(Budgets(max_latency_ratio=2))["not-measured"].message
