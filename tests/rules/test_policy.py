"""Severities, waivers, budgets, targets and selection, through the API."""

import sys
from datetime import date

import numpy as np
import pytest
from models import finding, model, notices
from samples import dense, save

import onnxdiff
from onnxdiff import OnnxdiffError
from onnxdiff.differ import diff as differ
from onnxdiff.rules import waivers


@pytest.fixture
def under(tmp_path):
    def compare(policy, base, candidate=None, **options):
        (tmp_path / "policy.toml").write_text(policy)
        options = {"quick": True, "policy": tmp_path / "policy.toml", **options}
        return onnxdiff.compare(base, candidate or base, **options)

    return compare


def outputs(*names):
    ports = ", ".join(f'float[2] "{name}"' for name in names)
    nodes = " ".join(f'"{name}" = Relu(x)' for name in names)
    return model(f"(float[2] x) => ({ports}) {{ {nodes} }}")


def waiver(rule="contract.output-removed", reason="Unused.", **more):
    keys = {"rule": rule, "reason": reason, **more}
    return "[[waivers]]\n" + "".join(f"{key} = '{value}'\n" for key, value in keys.items())


def test_a_rule_outranks_its_group(under):
    pair = dense(), dense("float[1, 32] x", "z")
    report = under('[severity]\ncontract = "warning"\n"contract.renamed" = "info"', *pair)
    assert report.verdict == "warn"
    assert report.policy.endswith("policy.toml")
    assert finding(report, "contract.input-narrowed").severity == "warning"
    assert finding(report, "contract.renamed").severity == "info"


def test_a_group_spares_its_notes(under):
    pair = dense("float[1, 32] x"), dense()
    assert under('[severity]\ncontract = "error"', *pair).verdict == "pass"
    assert under('[severity]\ncontract.widened = "error"', *pair).verdict == "fail"


def test_a_waived_finding_stays_and_does_not_count(under):
    report = under(waiver(subject="b", expires="2999-01-01"), outputs("a", "b"), outputs("a"))
    (found,) = report.findings
    assert (report.verdict, found.severity) == ("pass", "error")
    assert (found.waiver.reason, found.waiver.expires) == ("Unused.", date(2999, 1, 1))


def test_every_subject_needs_a_waiver(under):
    pair = outputs("a", "b[0]", "c"), outputs("a")
    report = under(waiver(subject="b[0]"), *pair)
    assert report.verdict == "fail"
    assert [f.message.split(". ")[-1] for f in report.findings] == ["No waiver covers `c`."]
    report = under(waiver(subject="b*") + waiver(subject="c", reason="Old."), *pair)
    assert (report.verdict, report.findings[0].waiver.reason) == ("pass", "Unused. Old.")
    assert under(waiver(), *pair).verdict == "pass"


def test_a_waiver_ends_after_its_last_day(under, monkeypatch):
    arguments = waiver(expires="2030-05-06"), outputs("a", "b"), outputs("a")
    monkeypatch.setattr(waivers, "today", lambda: date(2030, 5, 6))
    assert under(*arguments).verdict == "pass"
    monkeypatch.setattr(waivers, "today", lambda: date(2030, 5, 7))
    report = under(*arguments)
    assert report.verdict == "fail"
    assert [f.rule for f in report.findings] == ["contract.output-removed", "waivers.expired"]
    assert "expired on 2030-05-06" in report.findings[0].message


def test_an_unused_waiver_is_reported(under):
    report = under(waiver(subject="scors"), outputs("a", "scores"), outputs("a"))
    assert report.verdict == "fail"
    assert "Did you mean `scores`?" in finding(report, "waivers.unused").message
    assert under(waiver(), dense()).verdict == "pass"
    assert under('severity.waivers.unused = "error"\n' + waiver(), dense()).verdict == "fail"
    assert under(waiver(model="other.onnx"), dense()).findings == []
    assert under(waiver("metadata.lost"), dense(), select=["contract"]).findings == []


def test_size_budgets_are_exact(under):
    size = dense().ByteSize()
    assert under(f"budgets = {{max-size = {size}, max-size-ratio = 1}}", dense()).findings == []
    report = under(f"budgets = {{max-size = {size - 1}, max-size-ratio = 0.9999}}", dense())
    assert [f.subject for f in report.findings] == ["max-size", "max-size-ratio"]
    assert "1 B over" in report.findings[0].message
    assert report.verdict == "fail"


@pytest.mark.parametrize("key", ["min-sqnr-db", "max-output-error", "max-latency-ms"])
def test_a_budget_that_was_not_measured_fails(under, key):
    report = under(f"budgets.{key} = 1", dense())
    assert (report.verdict, finding(report, "budget.not-measured").subject) == ("fail", key)
    assert under(f"budgets.{key} = 1", dense(), select=["contract"]).verdict == "pass"


def test_the_option_replaces_the_policys_targets(under):
    def targets(policy, **options):
        return [each.target for each in under(policy, dense(), **options).targets]

    both = ["onnxruntime 1.17", "onnxruntime 1.20"]
    assert targets(f"target = {both}") == both and targets("") == []
    assert targets(f"target = {both}", target="onnxruntime 1.18") == ["onnxruntime 1.18"]
    with pytest.raises(OnnxdiffError, match='the target "onxruntime" is not'):
        targets("", target=["onxruntime"])


def test_a_selection_does_not_drop_the_options_target(under):
    report = under("select = ['contract']", dense(), target=["onnxruntime 1.10"])
    assert (report.verdict, report.selected) == ("fail", ["contract", "target"])


@pytest.mark.parametrize(
    ("rule", "key"),
    [("sqnr", "min-sqnr-db"), ("output-error", "max-output-error"), ("latency", "max-latency-ms")],
)
def test_a_budget_that_is_selected_alone_must_be_measured(under, rule, key):
    policy = "[budgets]\nmin-sqnr-db = 1\nmax-output-error = 1\nmax-latency-ms = 1"
    report = under(policy, dense(), select=[f"budget.{rule}"])
    assert (report.verdict, finding(report, "budget.not-measured").subject) == ("fail", key)
    assert under(policy, dense(), select=["budget.size"]).verdict == "pass"


@pytest.mark.parametrize(
    ("operand", "verdict"), [([1, 2] * 40, "warn"), (0.5, "warn"), ([0.5, 2] * 40, "fail")]
)
def test_an_sqnr_budget_is_not_about_indices_or_single_numbers(under, operand, verdict):
    value = np.asarray(operand)
    node = "Gather(x, w)" if value.dtype.kind == "i" else "Mul(x, w)"
    ports = "(double[80] x) => (double[80] y)"
    base = model(f"{ports} {{ y = {node} }}", w=value)
    fused = model(f"{ports} {{ y = own.Fused(x) }}", imports={"own": 1})
    assert under("budgets.min-sqnr-db = 20", base, fused, quick=False).verdict == verdict


def test_a_size_without_the_external_data_is_not_measured(under, tmp_path):
    path = save(dense(), tmp_path / "m.onnx", "w.data")
    (tmp_path / "w.data").unlink()
    report = under("budgets.max-size = 1000", dense(), path, select=["budget"])
    assert (report.verdict, finding(report, "budget.not-measured").subject) == ("fail", "max-size")


def test_selecting_weights_does_not_pass_those_that_were_not_compared():
    text = "(float[n, 32] x) => (float[n, 32] y) { y = own.Fused(x) }"
    report = onnxdiff.compare(dense(), model(text, imports={"own": 1}), select=["weights"])
    assert (report.verdict, finding(report, "evidence.missing").subjects) == ("warn", ["w"])
    assert onnxdiff.compare(dense(), dense(), select=["weights"]).verdict == "pass"


def test_a_waiver_is_not_unused_when_its_rule_could_not_run(under):
    policy = "severity.'waivers.unused' = 'error'\n" + waiver("graph.unverified")
    assert under(policy, dense()).verdict == "pass"
    assert under(policy, dense(), quick=False).verdict == "fail"


def test_selecting_the_contract_leaves_out_the_rest_and_says_so():
    report = onnxdiff.compare(dense(), dense(seed=1), select=["contract"])
    assert (report.verdict, report.scope, report.selected) == ("pass", "selected", ["contract"])
    evidence = report.evidence
    assert evidence.contract == "checked"
    assert {evidence.validity, evidence.graph, evidence.weights} == {"not_checked"}
    assert onnxdiff.compare(dense(), dense(output="z"), select=["contract"]).verdict == "fail"


def test_part_of_a_group_is_partial_evidence():
    report = onnxdiff.compare(dense(), dense(output="z"), select=["contract.reordered"])
    assert (report.verdict, report.evidence.contract) == ("pass", "partial")


def test_the_option_replaces_the_policys_selection(under):
    pair = dense(), dense(output="z")
    assert under("select = ['metadata']", *pair).verdict == "pass"
    assert under("select = ['metadata']", *pair, select=["contract"]).verdict == "fail"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"select": ["contrat"]}, "Did you mean `contract`"),
        ({"select": [""]}, "there is no rule"),
        ({"select": ["graph"], "quick": True}, "cannot be checked with `--quick`"),
        ({"select": ["contract.axis-frozen"], "quick": True}, "cannot be checked with `--quick`"),
        ({"select": ["budget"]}, "`budget` is selected, and no policy is in force"),
        ({"select": ["contract", "target.domain"]}, "`target` is selected, and no policy"),
        ({"select": ["outputs"]}, "without `--run`"),
        ({"select": ["contract"], "run": True}, "no selected rule looks at `--run`"),
        ({"select": ["waivers"]}, "checks no model"),
    ],
)
def test_a_selection_that_would_check_nothing_is_refused(options, said):
    with pytest.raises(OnnxdiffError, match=said):
        onnxdiff.compare(dense(), dense(), **options)


def test_a_policy_cannot_turn_an_uncompared_graph_into_a_pass(under, monkeypatch):
    monkeypatch.setattr(differ, "compare_contents", lambda *_: None)
    report = under("severity.graph = 'info'", dense(), quick=False)
    assert (report.verdict, notices(report)) == ("warn", {"evidence.missing"})


def test_the_contract_includes_an_axis_that_is_frozen_inside_the_graph():
    def reshaped(size):
        text = "(float[n, 2, 2] x) => (float[n, 4] y) { y = Reshape(x, shape) }"
        return model(text, shape=[size, 4])

    pair = reshaped(-1), reshaped(1)
    assert notices(onnxdiff.compare(*pair, select=["contract"])) == {"contract.axis-frozen"}
    assert onnxdiff.compare(*pair, select=["contract"], quick=True).verdict == "pass"


def test_budgets_on_a_real_quantization(under, fixtures):
    def exceeded(budgets):
        pair = fixtures / "sound.onnx", fixtures / "quantized.onnx"
        report = under(f"budgets = {{{budgets}}}", *pair, quick=False, run=True)
        return {f.rule for f in report.findings if f.severity == "error"}

    assert exceeded("min-sqnr-db = 20, max-output-error = 0.1, max-latency-ms = 60000") == set()
    assert exceeded("min-sqnr-db = 60, max-output-error = 1e-6, max-latency-ms = 1e-9") == {
        "budget.sqnr",
        "budget.output-error",
        "budget.latency",
    }


def test_a_run_without_onnxruntime_is_refused_before_any_model_is_read(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (tmp_path / "empty.onnx").touch()
    with pytest.raises(OnnxdiffError, match="needs onnxruntime"):
        onnxdiff.compare(tmp_path / "empty.onnx", tmp_path / "empty.onnx", run=True)
