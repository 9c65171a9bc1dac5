"""Runs the rules, applies the policy, and reaches the verdict."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from onnxdiff.differ.records import WeightsDiff
from onnxdiff.errors import OnnxdiffError
from onnxdiff.rules import evidence, selection, summary, waivers
from onnxdiff.rules.policy import Policy
from onnxdiff.rules.report import Finding, Report, Scope, Severity, Verdict
from onnxdiff.rules.rule import CATALOGUE, Facts, Hit, Rule
from onnxdiff.words import code, listing, suggestion

# In the order in which findings of one severity are reported. Any other group comes last.
_GROUPS = [
    "directory",
    "variants",
    "contract",
    "validity",
    "loading",
    "outputs",
    "graph",
    "weights",
    "precision",
    "storage",
    "portability",
    "metadata",
    "target",
    "budget",
    "evidence",
    "waivers",
]
_HARMS = ("outputs.broken", "outputs.drifted", "outputs.float16-overflow")


@cache
def all_rules() -> list[Rule]:
    """Those of every module in this package. A group's own module comes before any other."""
    for module in iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")

    def place(rule: Rule) -> tuple[int, str, str]:
        home = rule.check.__module__.rpartition(".")[2] if rule.check else rule.group
        rank = _GROUPS.index(rule.group) if rule.group in _GROUPS else len(_GROUPS)
        return rank, rule.group, "" if home == rule.group else home

    return sorted(CATALOGUE.values(), key=place)


def rules_named(name: str) -> list[Rule]:
    """One rule by its id, or every rule of a group."""
    if found := [rule for rule in all_rules() if name in (rule.id, rule.group)]:
        return found
    known = {each for rule in all_rules() for each in (rule.id, rule.group)}
    raise OnnxdiffError(f"there is no rule {code(name)}.{suggestion(name, sorted(known))}")


def rules_selected(policy: Policy) -> list[Rule]:
    """A budget never comes without the rule that says it was not measured."""
    named = {rule.id for name in policy.select for rule in rules_named(name)}
    if any(name.startswith("budget.") for name in named):
        named.add("budget.not-measured")
    return [rule for rule in all_rules() if not named or rule.id in named or not rule.check]


def judge(facts: Facts) -> Report:
    diff, policy = facts.diff, facts.policy
    rules, model = rules_selected(policy), diff.candidate.path
    measured = facts.run is not None and facts.run.within_tolerance
    findings = [
        finding(rule, hit, policy, model, measured)
        for rule in rules
        if rule.check
        for hit in rule.check(facts)
    ]
    _tell_once(findings)
    if verdict(findings) is Verdict.PASS:
        findings += [finding(evidence.MISSING, hit, policy, model) for hit in evidence.gaps(facts)]
    return Report(
        verdict=verdict(findings),
        scope=Scope.SELECTED if policy.select else facts.scope,
        selected=policy.select,
        policy=policy.path,
        evidence=evidence.evidence(facts, rules),
        findings=ordered(findings),
        base=diff.base,
        candidate=diff.candidate,
        contract=diff.ports,
        operators=diff.operators,
        dtypes=diff.dtypes,
        layout=diff.layout,
        graph=diff.graph,
        weights=diff.weights or WeightsDiff(),
        run=facts.run,
        targets=diff.targets,
    )


def finding(rule: Rule, hit: Hit, policy: Policy, model: str, measured: bool = False) -> Finding:
    """`model` is the candidate's path. `measured` says that its outputs are within tolerance."""
    cleared_by_run = rule.cleared_by_run and not hit.stays
    cleared = measured and cleared_by_run
    found = Finding(
        rule=rule.id,
        severity=Severity.INFO if cleared else _severity(rule, policy),
        subject=listing(hit.subjects),
        message=f"{hit.message} The outputs are within tolerance." if cleared else hit.message,
        fix=hit.fix or rule.fix,
        subjects=list(dict.fromkeys(hit.subjects)),
        table=hit.table,
        nodes=list(dict.fromkeys(hit.nodes)),
        cleared_by_run=cleared_by_run,
    )
    return waivers.waived(found, policy.waivers, model) if policy.waivers else found


def _tell_once(findings: list[Finding]) -> None:
    """A lossy change only asks for a measurement, so it joins the finding of the harm measured.

    This never changes the verdict.
    """
    counted = list(filter(summary.counts, findings))
    harm = next((found for found in counted if found.rule in _HARMS), None)
    lossy = next((found for found in counted if found.rule == "precision.lossy"), None)
    if harm and lossy and lossy.cleared_by_run and lossy.severity is Severity.WARNING:
        harm.message += f" {lossy.message}"
        findings.remove(lossy)


def _severity(rule: Rule, policy: Policy) -> Severity:
    """A group's setting spares its `info` rules, so `contract = "error"` lets an input widen."""
    by_group = None if rule.severity is Severity.INFO else policy.severity.get(rule.group)
    return policy.severity.get(rule.id) or by_group or rule.severity


def idle_waivers(
    policy: Policy, findings: Mapping[str, list[Finding]], reports: Collection[Report]
) -> list[Finding]:
    """Findings for the waivers that did nothing for any model that `findings` is keyed by.

    A waiver is not idle if `reports` lack the work that its rule needs, as with `--quick`.
    """
    has_contents, has_run = all(r.graph for r in reports), all(r.run for r in reports)
    applied = {
        rule.id
        for rule in rules_selected(policy)
        if (has_contents or not selection.needs_contents(rule))
        and (has_run or rule.group != "outputs")
    }
    in_play = [waiver for waiver in policy.waivers if waiver.rule in applied]
    return [finding(rule, hit, policy, "") for rule, hit in waivers.idle(in_play, findings)]


def ordered(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (f.waiver is not None, list(Severity).index(f.severity)))


def verdict(findings: Iterable[Finding]) -> Verdict:
    severities = {finding.severity for finding in findings if finding.waiver is None}
    if Severity.ERROR in severities:
        return Verdict.FAIL
    return Verdict.WARN if Severity.WARNING in severities else Verdict.PASS
