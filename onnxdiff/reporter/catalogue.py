"""What `onnxdiff rules` says."""

from onnxdiff.reporter.document import Document, Grid, Heading, Paragraph, Section
from onnxdiff.rules.report import Severity
from onnxdiff.rules.rule import Rule
from onnxdiff.words import code


def overview(rules: list[Rule]) -> Document:
    rows = [[code(rule.id), rule.severity, rule.explanation.split(". ")[0]] for rule in rules]
    return [Grid(["Rule", "Severity", "Finds"], rows)]


def explanations(rules: list[Rule]) -> Document:
    document: Document = []
    for rule in rules:
        cleared = ", cleared by a run within tolerance" if rule.cleared_by_run else ""
        document += [
            Heading(f"{code(rule.id)} ({rule.severity}{cleared})", rule.severity),
            Paragraph(rule.explanation),
            Paragraph(f"Fix: {rule.fix}"),
        ]
    if len(rules) == 1 and (rule := rules[0]).severity is not Severity.INFO:
        waiver = ["[[waivers]]", f'rule = "{rule.id}"', 'reason = "Why this is acceptable"']
        purpose = (
            "If it is intended, add this to `onnxdiff.toml`. A `subject` or `model` narrows it."
        )
        document.append(Section("Waiver", purpose, list(map(Paragraph, waiver))))
    return document
