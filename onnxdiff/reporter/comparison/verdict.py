"""The verdict in words: the headline, and what it rests on."""

from collections import Counter
from collections.abc import Iterable

from onnxdiff.differ.contract import Change
from onnxdiff.differ.records import Status
from onnxdiff.reporter.comparison import figures
from onnxdiff.rules.report import (
    Checked,
    DirectoryReport,
    Finding,
    Report,
    Scope,
    Severity,
    Verdict,
)
from onnxdiff.runtime.records import Outcome, RunResult
from onnxdiff.words import code, listing, names, plural

Result = Report | DirectoryReport

_TITLES = {Verdict.PASS: "Ready to ship", Verdict.WARN: "Needs review", Verdict.FAIL: "Do not ship"}
_CHECKED = {Checked.YES: "checked", Checked.PARTLY: "partly checked", Checked.NO: "not checked"}
_UNFELT = {Change.WIDENED, Change.STATED, Change.RELABELLED, Change.OPTIONAL}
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


def all_findings(result: Result) -> list[Finding]:
    own = [] if isinstance(result, Report) else result.findings
    return own + [finding for report in pairs(result).values() for finding in report.findings]


def tone(finding: Finding) -> str:
    return "waived" if finding.waiver else finding.severity


def tones(findings: Iterable[Finding]) -> Counter[str]:
    return Counter(map(tone, findings))


def counts(finding: Finding) -> bool:
    """Whether it bears on the verdict."""
    return tone(finding) in (Severity.ERROR, Severity.WARNING)


def tally(findings: Iterable[Finding]) -> str:
    found = tones(findings)
    nouns = {"error": "error", "warning": "warning", "info": "note", "waived": "waived finding"}
    return ", ".join(plural(found[t], n) for t, n in nouns.items() if found[t]) or "no findings"


def advice(finding: Finding) -> str:
    if waiver := finding.waiver:
        until = f" until {waiver.expires}" if waiver.expires else ""
        return f"This {finding.severity} is waived{until}: {waiver.reason}"
    return f"Fix: {finding.fix}" if counts(finding) else ""


def title(result: Result) -> str:
    """A narrower check cannot say that a model is ready."""
    is_whole = {report.scope for report in pairs(result).values()} == {Scope.FULL}
    is_modest = result.verdict is Verdict.PASS and not is_whole
    return "No problem found" if is_modest else _TITLES[result.verdict]


def headline(result: Result) -> str:
    return f"{title(result)}: {', '.join(clauses(result))}"


def clauses(result: Result) -> list[str]:
    reports = list(pairs(result).values())
    before = sum(report.base.total_size_bytes for report in reports)
    after = sum(report.candidate.total_size_bytes for report in reports)
    size = figures.total_change(before, after)
    if isinstance(result, Report):
        found = [size, _contract(result), _values(result), _other_reasons(result)]
    else:
        verdicts = Counter(report.verdict for report in reports)
        split = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items())
        found = [f"{plural(len(reports), 'model')} ({split})", size] if reports else []
        found = found or ["no models compared"]
        found += [_reasons([finding for finding in result.findings if counts(finding)])]
    return list(filter(None, [*found, *dict.fromkeys(map(_scope, reports))]))


def _contract(report: Report) -> str:
    if report.evidence.contract is Checked.NO:
        return ""
    found = tones(finding for finding in report.findings if group(finding) == "contract")
    if found[Severity.ERROR]:
        return "contract broken"
    is_felt = any(change not in _UNFELT for port in report.contract for change in port.changes)
    return "contract changed" if is_felt or set(found) - {Severity.INFO} else "contract kept"


def _values(report: Report) -> str:
    if report.run:
        return outcome(report.run)
    if report.verdict is Verdict.FAIL:
        return ""
    if any(finding.rule == _LOSSY for finding in report.findings):
        return f"{_new_precision(report)} outputs not measured".lstrip()
    return "lossless" if _is_lossless(report) else ""


def outcome(run: RunResult) -> str:
    if run.base_failure or run.candidate_failure:
        return f"{'base' if run.base_failure else 'candidate'} did not run"
    if not run.outputs:
        return "outputs not measured"
    worst = max((output.outcome for output in run.outputs), key=list(Outcome).index)
    if worst is Outcome.WITHIN and not run.within_tolerance:
        if not (overflow := run.float16_overflow):
            return f"{plural(len(run.unmeasured), 'output')} not measured"
        return (
            "float16 overflow not ruled out" if overflow.failure else "outputs overflow in float16"
        )
    return "outputs wrong" if worst is Outcome.BROKEN else f"outputs {worst}"


def _new_precision(report: Report) -> str:
    """The type that most of the re-encoded bytes have now, or else most of the activations."""
    weights: Counter[str] = Counter()
    for tensor in report.weights.tensors:
        if tensor.base_encoding != tensor.candidate_encoding:
            weights[tensor.candidate_encoding] += tensor.base_bytes
    changes = report.graph.precision if report.graph else []
    # Narrower indices do not make a model an integer one.
    activations = Counter({p.after: p.count for p in changes if p.before != "int64"})
    for encoding, _ in (weights or activations).most_common(1):
        kind = encoding.split()[0].replace("uint", "int")
        return kind if "int" in kind or "float" in kind else ""
    return ""


def _is_lossless(report: Report) -> bool:
    graph = report.graph
    doubts = {group(f) for f in report.findings if f.severity is not Severity.INFO}
    return (
        graph is not None
        and report.scope is Scope.FULL
        and report.evidence.weights is Checked.YES
        and doubts <= {"portability"}
        and not graph.precision
        and all(rewrite.status is Status.EQUIVALENT for rewrite in graph.rewrites)
        and all(tensor.agreement.is_exact for tensor in report.weights.tensors)
    )


def _other_reasons(report: Report) -> str:
    """The findings behind the verdict that no other clause speaks of."""
    decisive = Severity.ERROR if report.verdict is Verdict.FAIL else Severity.WARNING
    told = {"contract"}
    if report.run and not report.run.within_tolerance:
        told.add("outputs")
    elif not report.run and report.verdict is not Verdict.FAIL:
        told.add(_LOSSY)
    reasons = [finding for finding in report.findings if tone(finding) == decisive]
    others = [finding for finding in reasons if not told & {finding.rule, group(finding)}]
    return _reasons(others, "more " * (len(others) < len(reasons)))


def _reasons(findings: list[Finding], more: str = "") -> str:
    """Such as "2 errors (graph, weights)". The most severe finding comes first."""
    worst = [finding for finding in findings if finding.severity is findings[0].severity]
    groups = listing(map(group, worst))
    return f"{plural(len(worst), more + worst[0].severity)} ({groups})" if worst else ""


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


def group(finding: Finding) -> str:
    return finding.rule.partition(".")[0]


def evidence(report: Report) -> list[tuple[str, Checked, str]]:
    """Each kind of evidence, how far it was checked, and the same in words."""
    rows = []
    for name in report.evidence.__struct_fields__:
        text = _CHECKED[state := getattr(report.evidence, name)]
        if name == "weights" and state is not Checked.NO:
            text += f" ({figures.share(report.weights.compared_fraction)} of bytes)"
        rows.append((name, state, text))
    return rows


def byline(result: Result) -> str:
    base, candidate = map(code, sides(result))
    policy = f", under the policy {code(result.policy)}" if result.policy else ""
    found = tally(all_findings(result))
    return f"Verdict {result.verdict} ({found}) for {base} -> {candidate}{policy}"
