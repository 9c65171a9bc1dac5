"""A report's content, before it takes the form of terminal text or Markdown.

Every string is plain text, in which only `backticks` have a meaning. Renderers escape the rest.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple


class Heading(NamedTuple):
    text: str
    tone: str | None = None  # a verdict or a severity


class Paragraph(NamedTuple):
    text: str
    tone: str | None = None


class Grid(NamedTuple):
    columns: list[str]
    rows: list[list[str]]
    numeric_from: int | None = None  # this column and those after it are aligned right


class Details(NamedTuple):
    """Folded away in Markdown, and shown on a terminal with --verbose."""

    summary: str
    blocks: "Document"


Document = list[Heading | Paragraph | Grid | Details]

_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def one_line(text: str) -> str:
    """Spells out line breaks and other control characters."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def spans(text: str) -> Iterator[tuple[str, bool]]:
    """Each piece of `text` on one line with no control character, and whether it is code."""
    for index, piece in enumerate(re.split("`([^`]+)`", one_line(text))):
        if piece:
            yield piece, index % 2 == 1
