"""Fits text, in which code is marked, into a number of terminal cells."""

import re
from collections.abc import Iterable, Iterator

OPEN, CLOSE = "\x01", "\x02"  # around code: they take no room, and no name can hold them
_WORD = re.compile(f"(?:{OPEN}[^{CLOSE}]{{,40}}{CLOSE}|[^ ])+ *")  # short code is one word
_STEP = re.compile(r"[^ /.:]*[ /.:]*")
_NARROWEST_COLUMN = 12
_ROOMY_COLUMN = 24


def marked(spans: Iterable[tuple[str, bool]]) -> str:
    return "".join(OPEN + piece + CLOSE if is_code else piece for piece, is_code in spans)


def padded(text: str, width: int, right: bool) -> str:
    padding = " " * (width - _length(text))
    return padding + text if right else text + padding


def wrapped(text: str, width: int) -> list[str]:
    """Code that is split is marked again on the next line."""
    if _length(text) <= width:
        return [text]
    lines = [""]
    for piece in _pieces(text, width):
        if _length(lines[-1] + piece) > width:
            lines.append("")
        lines[-1] += piece
    for index in range(len(lines) - 1):
        if (line := lines[index]).count(OPEN) > line.count(CLOSE):
            lines[index], lines[index + 1] = line.rstrip() + CLOSE, OPEN + lines[index + 1]
    return [line.rstrip() for line in lines]


def fits(rows: list[list[str]], width: int) -> bool:
    """With no cell wrapped."""
    return sum(max(map(_length, cells)) + 2 for cells in zip(*rows, strict=True)) - 2 <= width


def column_widths(rows: list[list[str]], width: int) -> list[int] | None:
    """Wraps sentences before it splits a name. None if the table would be unreadable."""
    columns = list(zip(*rows, strict=True))
    widths, room = [max(map(_length, cells)) for cells in columns], width - 2 * (len(columns) - 1)
    if fits(rows, width):
        return widths
    words = [max(map(_length, _WORD.findall(" ".join(cells))), default=0) for cells in columns]
    for floors, narrowest in ((words, _ROOMY_COLUMN), ([0] * len(words), _NARROWEST_COLUMN)):
        for cap in range(room, narrowest - 1, -1):
            capped = [
                min(most, max(cap, least)) for most, least in zip(widths, floors, strict=True)
            ]
            if sum(capped) <= room:
                return capped
    return None


def _length(text: str) -> int:
    if (text := text.rstrip(" ").replace(OPEN, "").replace(CLOSE, "")).isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _pieces(text: str, width: int) -> Iterator[str]:
    """Words. One that is too long falls into the steps of its path, and those into letters."""
    from rich.cells import chop_cells

    for word in _WORD.findall(text):
        for step in [word] if _length(word) <= width else _STEP.findall(word):
            yield from [step] if _length(step) <= width else chop_cells(step, width)
