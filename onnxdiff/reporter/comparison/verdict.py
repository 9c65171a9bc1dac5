"""The verdict in words: the headline, and what it rests on."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from onnxdiff.reporter import figures
from onnxdiff.rules import summary
from onnxdiff.rules.report import (
    Checked,
    DirectoryReport,
    Finding,
    Report,
    Scope,
    VariantsReport,
    Verdict,
)
from onnxdiff.rules.summary import counts, group
from onnxdiff.words import code, listing, names, plural

type Result = Report | DirectoryReport

_TITLES = {Verdict.PASS: "Ready to ship", Verdict.WARN: "Needs review", Verdict.FAIL: "Do not ship"}
CHECKED = {Checked.YES: "checked", Checked.PARTLY: "partly checked", Checked.NO: "not checked"}
_LOSSY = "precision.lossy"


def pairs(result: Result) -> dict[str, Report]:
    """The compared models by name, those with the worst verdict first."""
    if isinstance(result, Report):
        return {result.candidate.path: result}
    return dict(sorted(result.models.items(), key=lambda m: -list(Verdict).index(m[1].verdict)))


def sides(result: Result) -> tuple[str, str]:
    if isinstance(result, Report):
        return result.base.path, result.candidate.path
    return result.base, result.candidate


def arguments(result: Result) -> list[str]:
    """The models, as a command would name them."""
    return (
        [result.base, *result.arguments] if isinstance(result, VariantsReport) else [*sides(result)]
    )


def all_findings(result: Result) -> list[Finding]:
    own = [] if isinstance(result, Report) else result.findings
    return own + [finding for report in pairs(result).values() for finding in report.findings]


def tone(finding: Finding) -> str:
    return "waived" if finding.waiver else finding.severity


def tones(findings: Iterable[Finding]) -> Counter[str]:
    return Counter(map(tone, findings))


def tally(findings: Iterable[Finding]) -> str:
    found = tones(findings)
    nouns = {"error": "error", "warning": "warning", "info": "note", "waived": "waived finding"}
    return ", ".join(plural(found[t], n) for t, n in nouns.items() if found[t]) or "no findings"


def without_repeats(finding: Finding, among: Sequence[Finding]) -> Finding:
    """A fix for a list of nodes is given once, by the first of the findings that share it."""
    first = next(other for other in among if other.fix == finding.fix)
    if first is finding or not (first.nodes and finding.nodes and counts(finding)):
        return finding
    if first.nodes == finding.nodes:
        return replace(finding, fix=f"As for {code(first.rule)}.", nodes=[])
    return replace(finding, fix=f"As for {code(first.rule)}, with these nodes too.")


def advice(finding: Finding) -> str:
    if waiver := finding.waiver:
        until = f" until {waiver.expires}" if waiver.expires else ""
        return f"This {finding.severity} is waived{until}: {waiver.reason}"
    return f"Fix: {finding.fix}" if counts(finding) else ""


def title(result: Result) -> str:
    """A narrower check cannot say that a model is ready."""
    if isinstance(result, VariantsReport):
        from onnxdiff.reporter.comparison import variants

        return variants.title(result)
    is_whole = {report.scope for report in pairs(result).values()} == {Scope.FULL}
    is_modest = result.verdict is Verdict.PASS and not is_whole
    return "No problem found" if is_modest else _TITLES[result.verdict]


def colour(result: Result) -> str:
    """The tone of the headline. A choice among variants is neither good news nor bad."""
    is_choice = isinstance(result, VariantsReport) and result.smallest
    return "plain" if is_choice and result.verdict is not Verdict.PASS else result.verdict


def headline(result: Result) -> str:
    return ": ".join(filter(None, [title(result), ", ".join(clauses(result))]))


def clauses(result: Result) -> list[str]:
    reports = list(pairs(result).values())
    if isinstance(result, Report):
        contract = summary.contract(result)
        found = [size_change(reports), f"contract {contract}" if contract else "", _values(result)]
        found += [_other_reasons(result)]
    elif isinstance(result, VariantsReport):
        from onnxdiff.reporter.comparison import variants

        found = variants.clauses(result)
    else:
        verdicts = Counter(report.verdict for report in reports)
        split = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items())
        found = [f"{plural(len(reports), 'model')} ({split})", size_change(reports)]
        found = found if reports else ["no models compared"]
        found += [_reasons(summary.decisive(result.findings))]
    return list(filter(None, [*found, *dict.fromkeys(map(_scope, reports))]))


def size_change(reports: list[Report]) -> str:
    before = sum(report.base.total_size_bytes for report in reports)
    after = sum(report.candidate.total_size_bytes for report in reports)
    missing = sum(summary.missing_bytes(m) for r in reports for m in (r.base, r.candidate))
    return figures.total_change(before, after, missing)


def precision(report: Report) -> str:
    """As people name it, for whom "int8" covers both signs."""
    return (summary.new_precision(report) or "").replace("uint", "int")


def _values(report: Report) -> str:
    if report.run:
        from onnxdiff.reporter.comparison import measured

        return measured.clause(report.run)
    if report.verdict is Verdict.FAIL:
        return ""
    if any(finding.rule == _LOSSY for finding in report.findings):
        return f"{precision(report)} outputs not measured".lstrip()
    return "lossless" if summary.is_lossless(report) else ""


def _other_reasons(report: Report) -> str:
    """The findings behind the verdict that no other clause speaks of."""
    told = {"contract"}
    if report.run and not report.run.within_tolerance:
        told |= {"outputs", _LOSSY}
    elif not report.run and report.verdict is not Verdict.FAIL:
        told.add(_LOSSY)
    reasons = summary.decisive(report.findings)
    others = [finding for finding in reasons if not told & {finding.rule, group(finding)}]
    return _reasons(others, "more " * (len(others) < len(reasons)))


def _reasons(findings: list[Finding], more: str = "") -> str:
    """Such as "2 errors (graph, weights)". They are all of one severity."""
    groups = listing(map(group, findings))
    return f"{plural(len(findings), more + findings[0].severity)} ({groups})" if findings else ""


def _scope(report: Report) -> str:
    skipped = {Scope.QUICK: "quick check", Scope.SNAPSHOT: "snapshot baseline"}
    parts = [f"only {names(report.selected)} checked"] if report.selected else []
    if report.scope in skipped:
        parts.append(f"graph and weights not checked ({skipped[report.scope]})")
    elif report.graph is None and report.selected == ["contract"]:
        parts.append("as declared (a size frozen inside the graph is not seen)")
    elif report.graph is None and report.selected:
        parts.append("graph and weights not checked")
    return ", ".join(parts)


def evidence(report: Report) -> list[tuple[str, Checked, str]]:
    """Each kind of evidence, how far it was checked, and its extent, to follow a word."""
    rows = []
    for name in report.evidence.__struct_fields__:
        state, extent = getattr(report.evidence, name), ""
        if name == "weights" and state is not Checked.NO and report.base.weight_bytes:
            extent = f" ({figures.share(report.weights.compared_fraction)} of bytes)"
        rows.append((name, state, extent))
    return rows


def byline(result: Result) -> str:
    base, candidate = map(code, sides(result))
    policy = f", under the policy {code(result.policy)}" if result.policy else ""
    found = tally(all_findings(result))
    if isinstance(result, VariantsReport):
        return f"The worst verdict is {result.verdict} ({found}), against {base}{policy}"
    return f"Verdict {result.verdict} ({found}) for {base} -> {candidate}{policy}"
