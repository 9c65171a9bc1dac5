"""What a comparison's report says, and in which order."""

from onnxdiff.reporter.document import Details, Document, Grid, Heading, Paragraph
from onnxdiff.rules.report import Finding, Report, Scope, Severity
from onnxdiff.words import code, size

_VERDICTS = {"pass": "Ready to ship", "warn": "Needs review", "fail": "Do not ship"}


def outline(report: Report) -> Document:
    before, after = report.base.total_size_bytes, report.candidate.total_size_bytes
    scope = "" if report.scope is Scope.FULL else ", graph and weights not checked"
    headline = f"{_VERDICTS[report.verdict]}: {size(before)} -> {size(after)}{scope}"
    document: Document = [Heading(headline, report.verdict)]
    for finding in report.findings:
        document += _finding(finding)
    evidence = report.evidence
    checked = (f"{name} {getattr(evidence, name)}" for name in evidence.__struct_fields__)
    ports = [
        [code(port.name), *(code(p.type_text) if p else "" for p in (port.base, port.candidate))]
        for port in report.contract
        if port.changes
    ]
    sizes = [
        [row.name, size(row.before), size(row.after), size(row.change)] for row in report.dtypes
    ]
    counts = [
        [code(row.name), str(row.before), str(row.after), f"{row.change:+}"]
        for row in report.operators
        if row.change
    ]
    grids = [
        Grid(["Port", "Before", "After"], ports),
        Grid(["Weights", "Before", "After", "Change"], sizes, 1),
        Grid(["Operator", "Before", "After", "Change"], counts, 1),
    ]
    document.append(Paragraph(f"Evidence: {', '.join(checked).replace('_', ' ')}"))
    return document + [grid for grid in grids if grid.rows]


def _finding(finding: Finding) -> Document:
    text = f"{finding.severity} {code(finding.rule)}: {finding.message}"
    fix = "" if finding.severity is Severity.INFO else f" {finding.fix}"
    document: Document = [Paragraph(text + fix, finding.severity)]
    if finding.table:
        document.append(Details(finding.rule, [Grid(finding.table.columns, finding.table.rows)]))
    return document
