"""A Document as Markdown for a pull request."""

import html
import re

from onnxdiff.reporter.document import Details, Document, Grid, Heading, Paragraph, spans


def render(document: Document) -> str:
    return "\n\n".join(map(_block, document)) + "\n"


def _block(block: Heading | Paragraph | Grid | Details) -> str:
    match block:
        case Heading(text):
            return f"### {_inline(text)}"
        case Paragraph(text):
            return _inline(text)
        case Grid(columns, rows, numeric_from):
            first = len(columns) if numeric_from is None else numeric_from
            rule = "|" + "---|" * first + "--:|" * (len(columns) - first)
            return "\n".join([_row(columns), rule, *map(_row, rows)])
        case Details(summary, blocks):
            title = html.escape("".join(piece for piece, _ in spans(summary)))
            return f"<details><summary>{title}</summary>\n\n{render(blocks)}\n</details>"


def _row(cells: list[str]) -> str:
    return "| " + " | ".join(_inline(cell).replace("|", "\\|") for cell in cells) + " |"


def _inline(text: str) -> str:
    return "".join(f"`{piece}`" if is_code else _escaped(piece) for piece, is_code in spans(text))


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<&~$]|^[/#>+-])", r"\\\1", text).replace("@", "@\u200b")
