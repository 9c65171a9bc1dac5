"""A Report or a Profile becomes text for a person or a program. No analysis happens here."""

from __future__ import annotations  # so that `inspect.signature` needs no late import

from typing import TYPE_CHECKING

from onnxdiff.errors import OnnxdiffError
from onnxdiff.reporter.formats import Format

if TYPE_CHECKING:
    from onnxdiff.inspection.profile import Profile
    from onnxdiff.reporter.document import Document
    from onnxdiff.rules.report import DirectoryReport, Report


def render(
    result: Report | DirectoryReport | Profile,
    format: str = "text",
    *,
    verbose: bool = False,
    color: bool = False,
    fail_on: str = "error",
) -> str:
    """`format` is one of `Format`. `verbose` and `color` apply to text.

    `fail_on` is the least severity that JUnit counts as a failure: "error", "warning" or "never".
    """
    from onnxdiff.inspection.profile import Profile

    if format == Format.JSON:
        return render_json(result)
    if isinstance(result, Profile):
        from onnxdiff.reporter import profile

        return render_document(profile.outline(result), format, verbose=verbose, color=color)
    match format:
        case Format.TEXT:
            from onnxdiff.reporter import comparison

            return comparison.as_text(result, verbose, color)
        case Format.MARKDOWN:
            from onnxdiff.reporter import comparison

            return comparison.as_markdown(result)
        case Format.HTML:
            from onnxdiff.reporter import html

            return html.render(result)
        case Format.JUNIT:
            from onnxdiff.reporter import junit

            return junit.render(result, fail_on)
        case Format.GITHUB:
            from onnxdiff.reporter import github

            return github.render(result)
    raise OnnxdiffError(f"there is no format {format!r}. Use one of {', '.join(Format)}")


def render_document(
    document: Document, format: str = "text", *, verbose: bool = False, color: bool = False
) -> str:
    match format:
        case Format.TEXT:
            from onnxdiff.reporter import terminal

            return terminal.render(document, verbose, color)
        case Format.MARKDOWN:
            from onnxdiff.reporter import markdown

            return markdown.render(document)
    raise OnnxdiffError(f"the format {format} needs two models. Use text, markdown or json")


def render_json(result: object) -> str:
    import msgspec

    text = msgspec.json.format(msgspec.json.encode(result), indent=2).decode()
    for command in ("##[", "##vso["):  # the same string, in a form that no CI runner obeys
        text = text.replace(command, f"{command[:-1]}\\u005b")
    return text + "\n"
