"""A comparison as JUnit XML: a suite for each model, and a test for each finding and check."""

from collections import Counter
from collections.abc import Container
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from onnxdiff.errors import OnnxdiffError
from onnxdiff.reporter.comparison import verdict
from onnxdiff.reporter.comparison.outline import outline, support
from onnxdiff.reporter.document import Document, Paragraph, log_safe, plain, visible
from onnxdiff.reporter.terminal import Screen
from onnxdiff.rules.report import Checked, DirectoryReport, Finding, Report, Severity

_ROWS = 20
_FAILING: dict[str, Container[str]] = {
    "error": {Severity.ERROR},
    "warning": {Severity.ERROR, Severity.WARNING},
    "never": (),
}


def render(result: verdict.Result, fail_on: str) -> str:
    """There is a failure exactly if the command, with this `--fail-on`, exits 1."""
    if (failing := _FAILING.get(fail_on)) is None:
        raise OnnxdiffError(f"`fail_on` must be one of {', '.join(_FAILING)}, not {fail_on!r}")
    root = Element("testsuites", name="onnxdiff")
    if isinstance(result, DirectoryReport):
        root.append(_suite(result.candidate, result, failing))
    root.extend([_suite(name, report, failing) for name, report in verdict.pairs(result).items()])
    _count(root)
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="unicode")
    return log_safe(f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n')


def _suite(model: str, result: verdict.Result, failing: Container[str]) -> Element:
    suite, seen = Element("testsuite", name=visible(model)), Counter[str]()

    def case(name: str) -> Element:
        seen[name] += 1  # GitLab drops a test whose name repeats
        name += f" ({seen[name]})" if seen[name] > 1 else ""
        return SubElement(suite, "testcase", classname=visible(model), name=visible(name), time="0")

    properties = SubElement(suite, "properties")
    for name, value in {"verdict": result.verdict, "policy": result.policy}.items():
        if value:
            SubElement(properties, "property", name=name, value=visible(value))
    for finding in result.findings:
        _describe(case(f"{finding.rule}: {finding.subject}"), finding, failing)
    if isinstance(result, Report):
        for name, state, extent in verdict.evidence(result):
            check = case(f"evidence: {name}")
            if state is not Checked.YES:
                text = verdict.CHECKED[state] + extent
                SubElement(check, "skipped", message=text).text = text
    else:  # a CI server rejects a file with no test, as when no model changed
        SubElement(case("models paired"), "system-out").text = plain(verdict.headline(result))
    SubElement(suite, "system-out").text = Screen().render(outline(result, _ROWS, findings=_ROWS))
    _count(suite)
    return suite


def _describe(case: Element, finding: Finding, failing: Container[str]) -> None:
    """What does not fail the command is skipped, as it has not passed either. A note passes."""
    blocks: Document = [Paragraph(finding.message), Paragraph(verdict.advice(finding))]
    blocks += support(finding, _ROWS)
    message = f"{verdict.tone(finding)}: {plain(finding.message)}"
    match verdict.tone(finding):
        case tone if tone in failing:
            note = SubElement(case, "failure", message=message, type=finding.rule)
        case Severity.INFO:
            note = SubElement(case, "system-out")
        case _:
            note = SubElement(case, "skipped", message=message)
    # GitLab reads the text, and other tools the attribute.
    note.text = Screen(verbose=True).render(blocks)


def _count(parent: Element) -> None:
    for total, tag in {"tests": "testcase", "failures": "failure", "skipped": "skipped"}.items():
        parent.set(total, str(len(parent.findall(f".//{tag}"))))
    parent.attrib |= {"errors": "0", "time": "0"}
