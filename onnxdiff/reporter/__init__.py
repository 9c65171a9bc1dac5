"""A Report or a Profile becomes text for a person or a program. No analysis happens here."""

from typing import TYPE_CHECKING

from onnxdiff.reporter.formats import Format

if TYPE_CHECKING:
    from onnxdiff.inspection.profile import Profile
    from onnxdiff.reporter.document import Document
    from onnxdiff.rules.report import Report


def render(
    result: "Report | Profile", format: str = "text", *, verbose: bool = False, color: bool = False
) -> str:
    """`format` is one of `Format`. `verbose` and `color` apply to text."""
    if Format(format) is Format.JSON:
        import msgspec

        return msgspec.json.format(msgspec.json.encode(result), indent=2).decode() + "\n"
    from onnxdiff.inspection.profile import Profile
    from onnxdiff.reporter import comparison, model

    document = model.outline(result) if isinstance(result, Profile) else comparison.outline(result)
    return render_document(document, format, verbose=verbose, color=color)


def render_document(
    document: "Document", format: str = "text", *, verbose: bool = False, color: bool = False
) -> str:
    if Format(format) is Format.MARKDOWN:
        from onnxdiff.reporter import markdown

        return markdown.render(document)
    from onnxdiff.reporter import terminal

    return terminal.render(document, verbose, color)
