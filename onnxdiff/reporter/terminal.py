"""A Document as text for a terminal or a log. Importing rich's tables would double its time."""

import shutil
import sys
from collections.abc import Iterator, Sequence

from onnxdiff.reporter.document import (
    Block,
    Command,
    Details,
    Document,
    Grid,
    Heading,
    Listing,
    Paragraph,
    Section,
    State,
    log_safe,
    short_spans,
    spans,
    visible,
)
from onnxdiff.reporter.grids import with_columns
from onnxdiff.reporter.wrapping import CLOSE, OPEN, column_widths, fits, marked, padded, wrapped

_BOLD, _DIM, _RED, _GREEN, _YELLOW = "1", "2", "1;31", "1;32", "1;33"
_TONES = {"fail": _RED, "error": _RED, "warn": _YELLOW, "warning": _YELLOW, "pass": _GREEN}
_TONES |= {"info": _DIM, "waived": _DIM, "broken": _RED, "drifted": _YELLOW}
_GUTTER = 10
_LONGEST_NAME = 120  # without --verbose, as is the next
_LONGEST_LIST = 300
_ROOMY = 60  # from this width, labels get a column of their own


def render(document: Document, verbose: bool = False, color: bool = False) -> str:
    """Nothing is wrapped for a pipe, unless COLUMNS is set, so that a log can be searched."""
    width = shutil.get_terminal_size((0, 0)).columns
    return Screen(max(width, 20) if width else sys.maxsize, verbose, color).render(document)


class Screen:
    def __init__(self, width: int = sys.maxsize, verbose: bool = False, color: bool = False):
        self._width, self._verbose, self._color = width, verbose, color

    def render(self, document: Document) -> str:
        text = "".join(f"{line.rstrip()}\n" for line in self._blocks(document, self._width))
        on, off = ("\x1b[36m", "\x1b[39m") if self._color else ("", "")
        return log_safe(text.replace(OPEN, on).replace(CLOSE, off))

    def _shown(self, blocks: Sequence[Block]) -> Iterator[Block]:
        for block in blocks:
            if not isinstance(block, Details):
                yield block
            elif block.brief:
                yield from self._shown(block.blocks)
            elif self._verbose:
                yield from self._shown([Heading(block.summary), *block.blocks])

    def _blocks(self, blocks: Sequence[Block], width: int) -> Iterator[str]:
        previous = None
        for block in self._shown(blocks):
            if previous and self._stand_apart(previous, block):
                yield ""
            yield from self._block(previous := block, width)

    def _stand_apart(self, above: Block, below: Block) -> bool:
        if isinstance(above, Section) and isinstance(below, Section):
            has_blocks = any(self._shown([*above.blocks, *below.blocks]))
            return has_blocks or bool(above.tone) != bool(below.tone)
        if isinstance(above, Heading | Paragraph):
            return isinstance(below, Heading | Section | Command)
        return True

    def _block(self, block: Block, width: int) -> Iterator[str]:
        match block:
            case Heading(text, tone):
                yield from self._prose(text, width, _TONES.get(tone or "", _BOLD))
            case Paragraph(text, tone):
                yield from self._prose(text, width, _TONES.get(tone or "", ""))
            case Grid():
                yield from self._grid(block, width)
            case Section():
                yield from self._section(block, width)
            case Command(label, purpose, line):
                yield from self._section(Section(label, purpose), width)
                yield " " * (_GUTTER if width >= _ROOMY else 2) + OPEN + visible(line) + CLOSE
            case Listing(purpose) if self._verbose or len(block.line) <= _LONGEST_LIST:
                yield from self._prose(f"{purpose}:", width, _DIM)
                yield OPEN + block.line + CLOSE
            case Listing(purpose):
                yield from self._prose(f"`--verbose` prints the {purpose}, to paste.", width, _DIM)

    def _section(self, section: Section, width: int) -> Iterator[str]:
        label, indent = visible(section.label), _GUTTER if width >= _ROOMY else 2
        lines = self._prose(section.text, width - indent)
        lines += self._prose(section.aside, width - indent, _DIM)
        first = " " * (indent - len(label)) + lines.pop(0) if lines and len(label) < indent else ""
        yield self._paint(label, _TONES.get(section.tone or "", _BOLD)) + first
        yield from (" " * indent + line for line in lines)
        is_list = isinstance(next(self._shown(section.blocks), None), Listing) and not self._verbose
        indent = indent if is_list else 2  # a list belongs to the advice above it
        yield from (" " * indent + line for line in self._blocks(section.blocks, width - indent))

    def _marked(self, text: str) -> str:
        return marked(spans(text) if self._verbose else short_spans(text, _LONGEST_NAME))

    def _prose(self, text: str, width: int, style: str = "") -> list[str]:
        return [self._paint(line, style) for line in wrapped(self._marked(text), width) if line]

    def _grid(self, grid: Grid, width: int) -> Iterator[str]:
        source = [grid.columns, *grid.rows, *grid.footer]
        rows = [list(map(self._marked, row)) for row in source]
        if (halves := _halves(grid)) and not fits(rows, width):
            yield from self._blocks(halves, width)
            return
        widths = column_widths(rows, width)
        if widths is None:
            yield from _records(rows, width)
            return
        for index, row in enumerate(rows):
            cells = list(map(wrapped, row, widths, strict=False))
            for line in range(max(map(len, cells))):
                parts = (
                    padded(cell[line] if line < len(cell) else "", room, grid.is_numeric(column))
                    for column, (cell, room) in enumerate(zip(cells, widths, strict=True))
                )
                text = "  ".join(map(self._toned, parts, source[index], strict=False))
                yield self._paint(text.rstrip(), "" if index else _DIM)

    def _toned(self, text: str, cell: str) -> str:
        style = _TONES.get(cell.tone, "") if isinstance(cell, State) else ""
        return text.replace(word, self._paint(word, style)) if (word := text.strip()) else text

    def _paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._color and style else text


def _halves(grid: Grid) -> list[Grid]:
    """A table of many columns reads better as its words, then its figures, than wrapped."""
    split, end = grid.numeric_from or 0, len(grid.columns)
    if split < 3 or end - split < 3:
        return []
    return [with_columns(grid, range(split)), with_columns(grid, [0, *range(split, end)])]


def _records(rows: list[list[str]], width: int) -> Iterator[str]:
    """A table that cannot fit: each row's first cell, then the others with their column's name."""
    for first, *rest in rows[1:]:
        yield from wrapped(first, width)
        cells = zip(rows[0][1:], rest, strict=True)
        text = ", ".join(f"{column.lower()} {cell}" for column, cell in cells if cell)
        yield from ("  " + line for line in wrapped(text, width - 2) if line)
