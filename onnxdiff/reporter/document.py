"""A report's content, before it takes the form of terminal text or Markdown.

Every string is plain text, in which only `backticks` have a meaning. Renderers escape the rest.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Self

import msgspec


class Heading(msgspec.Struct, frozen=True):
    text: str
    tone: str | None = None  # a verdict or a severity


class Paragraph(msgspec.Struct, frozen=True):
    text: str
    tone: str | None = None


class State(str):
    """A cell that tells a verdict, an outcome or a status, and is marked as that `tone` is."""

    tone: str

    def __new__(cls, text: str, tone: str | None = None) -> Self:
        state = super().__new__(cls, text)
        state.tone = tone or text
        return state


class Grid(msgspec.Struct, frozen=True):
    columns: list[str]
    rows: list[list[str]]
    numeric_from: int | None = None  # this column and those after it are aligned right
    footer: Sequence[list[str]] = ()  # remainders and totals
    aliases: Sequence[str] = ()  # another name for each row, which a page's search also finds
    unlisted: Sequence[str] = ()  # the names in the rows that were cut, for that search

    def is_numeric(self, column: int) -> bool:
        return self.numeric_from is not None and column >= self.numeric_from


class Details(msgspec.Struct, frozen=True):
    """Folded away in Markdown. A terminal shows it with --verbose, or if it is `brief`."""

    summary: str
    blocks: Document
    brief: bool = False


class Section(msgspec.Struct, frozen=True):
    """A labelled line, and the blocks that bear it out."""

    label: str
    text: str
    blocks: Sequence[Block] = ()
    tone: str | None = None
    aside: str = ""  # a second line
    folded: bool = False  # in Markdown
    gist: str = ""  # the blocks in a few words, for a screen that has no room for them


class Command(msgspec.Struct, frozen=True):
    """A line to copy, so it is never wrapped."""

    label: str
    purpose: str
    line: str


class Listing(msgspec.Struct, frozen=True):
    """Names as a Python list to paste, so it is never wrapped or cut."""

    purpose: str
    names: Sequence[str]

    @property
    def line(self) -> str:
        """Escapes what a code fence or a CI runner would act on, and keeps the list's value."""
        return repr(list(self.names)).replace("`", "\\x60").replace("##", "#\\x23")


type Block = Heading | Paragraph | Grid | Details | Section | Command | Listing
type Document = list[Block]

_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_CODE = re.compile("`([^`]+)`")
_LOG_COMMAND = re.compile(r"^[^\S\n]*(?=::)|##(?:vso)?(?=\[)", re.MULTILINE)


def visible(text: str) -> str:
    """Spells out line breaks and other control characters."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def log_safe(text: str) -> str:
    """CI runners obey `::` at the start of a line and `##[` anywhere. A backslash stops both."""
    return _LOG_COMMAND.sub(r"\g<0>\\", text)


def one_line(text: str) -> str:
    return log_safe(visible(text))


def spans(text: str) -> Iterator[tuple[str, bool]]:
    """Each piece of `text` on one line with no control character, and whether it is code."""
    for index, piece in enumerate(_CODE.split(visible(text))):
        if piece:
            yield piece, index % 2 == 1


def plain(text: str) -> str:
    return "".join(piece for piece, _ in spans(text))


def clipped(text: str, longest: int) -> str:
    """Cuts out the middle, since names differ most at their ends."""
    keep = max(1, (longest - 1) // 2)
    return text if len(text) <= max(longest, 3) else f"{text[:keep]}\u2026{text[-keep:]}"


def short_spans(text: str, longest_name: int = 200) -> Iterator[tuple[str, bool]]:
    """`spans` for a report of limited size. Only an absurd name or message loses anything."""
    room = 2000
    for piece, is_code in spans(text):
        if room <= 0:
            yield "\u2026", False
            return
        yield (shown := clipped(piece, longest_name if is_code else 1000)), is_code
        room -= len(shown)
