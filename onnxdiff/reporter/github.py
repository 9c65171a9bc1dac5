"""A comparison as GitHub Actions annotations: one for the verdict, and one for each finding."""

from collections.abc import Iterator
from pathlib import PurePath

from onnxdiff.reporter.comparison import variants, verdict
from onnxdiff.reporter.comparison.outline import facts
from onnxdiff.reporter.comparison.tables import models
from onnxdiff.reporter.document import Document, Paragraph, clipped, log_safe, plain, visible
from onnxdiff.reporter.terminal import Screen
from onnxdiff.rules.report import Finding, Report, VariantsReport
from onnxdiff.rules.summary import counts
from onnxdiff.sources.names import is_on_hub

# GitHub shows ten annotations of each level for a step, and 4,096 characters of each.
_ROOM = {"error": 10, "warning": 10, "notice": 9}
_LONGEST = 4000
_ROWS = 4
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render(result: verdict.Result) -> str:
    lines = [_command("notice", _summary(result), title=f"onnxdiff: {verdict.title(result)}")]
    found = sorted(_located(result), key=lambda pair: pair[1].waiver is None)  # waived stay visible
    for level, room in _ROOM.items():
        own = [(file, finding) for file, finding in found if _level(finding) == level]
        shown = own if len(own) <= room else own[: room - 1]
        for file, finding in shown:
            text = f"{plain(finding.message)}\n{plain(verdict.advice(finding))}"
            lines.append(_command(level, text, file=file, title=finding.rule))
        if rest := [finding for _, finding in own[len(shown) :]]:
            rules = ", ".join(dict.fromkeys(finding.rule for finding in rest))
            text = f"Not shown: {verdict.tally(rest)} ({rules})."
            lines.append(_command(level, text, title="onnxdiff"))
    return "".join(lines)


def _summary(result: verdict.Result) -> str:
    """With fewer rows, if need be, so that every table keeps its remainder."""
    for rows in range(_ROWS, -1, -1):
        blocks: Document = [Paragraph(verdict.headline(result)), Paragraph(verdict.byline(result))]
        if isinstance(result, Report):
            blocks += facts(result, rows)
        elif isinstance(result, VariantsReport):
            blocks.append(variants.table(result, rows * 5))
        else:
            blocks.append(models(result, rows * 5))
        if len(text := Screen().render(blocks)) <= _LONGEST:
            break
    return text


def _located(result: verdict.Result) -> Iterator[tuple[str, Finding]]:
    if not isinstance(result, Report):
        yield from (("", finding) for finding in result.findings)
    for report in verdict.pairs(result).values():
        path = report.candidate.path
        file = "" if is_on_hub(path) else PurePath(path).as_posix()
        yield from ((file, finding) for finding in report.findings)


def _level(finding: Finding) -> str:
    return finding.severity if counts(finding) else "notice"


def _command(level: str, message: str, **properties: str) -> str:
    settings = ",".join(
        f"{key}={log_safe(visible(value)).translate(_IN_PROPERTY)}"
        for key, value in properties.items()
        if value
    )
    text = clipped(log_safe(message.strip()), _LONGEST).translate(_IN_MESSAGE)
    return f"::{level} {settings}::{text}\n"
