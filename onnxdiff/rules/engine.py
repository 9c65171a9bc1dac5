"""Runs every rule and reaches the verdict."""

from importlib import import_module

from onnxdiff.differ.records import Status, WeightsDiff
from onnxdiff.errors import OnnxdiffError
from onnxdiff.rules.report import Checked, Evidence, Finding, Report, Severity, Verdict
from onnxdiff.rules.rule import CATALOGUE, Facts, Hit, Rule
from onnxdiff.words import code, listing, suggestion

# In the order in which findings of one severity are reported.
GROUPS = [
    "contract",
    "validity",
    "outputs",
    "graph",
    "weights",
    "precision",
    "storage",
    "portability",
    "metadata",
]


def all_rules() -> list[Rule]:
    for group in GROUPS:
        import_module(f"onnxdiff.rules.{group}")
    return sorted(CATALOGUE.values(), key=lambda rule: GROUPS.index(rule.group))


def rules_named(name: str) -> list[Rule]:
    """One rule by its id, or every rule of a group."""
    if found := [rule for rule in all_rules() if name in (rule.id, rule.group)]:
        return found
    raise OnnxdiffError(f"there is no rule {code(name)}.{suggestion(name, [*CATALOGUE, *GROUPS])}")


def judge(facts: Facts) -> Report:
    findings = [_finding(rule, hit, facts) for rule in all_rules() for hit in rule.check(facts)]
    findings.sort(key=lambda finding: list(Severity).index(finding.severity))
    diff = facts.diff
    return Report(
        verdict=_verdict(findings),
        scope=facts.scope,
        evidence=_evidence(facts),
        findings=findings,
        base=diff.base,
        candidate=diff.candidate,
        contract=diff.ports,
        operators=diff.operators,
        dtypes=diff.dtypes,
        layout=diff.layout,
        graph=diff.graph,
        weights=diff.weights or WeightsDiff(),
        run=facts.run,
    )


def _finding(rule: Rule, hit: Hit, facts: Facts) -> Finding:
    measured = facts.run is not None and facts.run.within_tolerance
    cleared = measured and rule.cleared_by_run and not hit.stays
    return Finding(
        rule=rule.id,
        severity=Severity.INFO if cleared else rule.severity,
        subject=listing(hit.subjects),
        message=f"{hit.message} The outputs are within tolerance." if cleared else hit.message,
        fix=rule.fix,
        subjects=list(dict.fromkeys(hit.subjects)),
        table=hit.table,
    )


def _verdict(findings: list[Finding]) -> Verdict:
    severities = {finding.severity for finding in findings}
    if Severity.ERROR in severities:
        return Verdict.FAIL
    return Verdict.WARN if Severity.WARNING in severities else Verdict.PASS


def _evidence(facts: Facts) -> Evidence:
    graph, weights, run = facts.diff.graph, facts.diff.weights, facts.run
    unverified = graph and any(r.status is Status.UNVERIFIED for r in graph.rewrites)
    return Evidence(
        contract=Checked.YES,
        validity=Checked.YES,
        graph=_checked(graph is not None, not unverified),
        weights=_checked(
            weights is not None and weights.compared_fraction > 0,
            weights is not None and weights.compared_fraction == 1,
        ),
        outputs=_checked(
            run is not None and bool(run.outputs),
            run is not None and len(run.outputs) == len(facts.diff.base.outputs),
        ),
    )


def _checked(at_all: bool, wholly: bool) -> Checked:
    return Checked.NO if not at_all else Checked.YES if wholly else Checked.PARTLY
