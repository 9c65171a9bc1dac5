"""A Document as text for a terminal or a log."""

import io
import shutil

from rich.console import Console
from rich.table import Table
from rich.text import Text

from onnxdiff.reporter.document import Details, Document, Grid, Heading, Paragraph, spans

_TONES = {"fail": "red", "error": "red", "warn": "yellow", "warning": "yellow", "pass": "green"}


def render(document: Document, verbose: bool, color: bool) -> str:
    output, width = io.StringIO(), shutil.get_terminal_size((100, 24)).columns
    _print(Console(file=output, width=width, force_terminal=color), document, verbose)
    return "".join(f"{line.rstrip()}\n" for line in output.getvalue().strip("\n").splitlines())


def _print(console: Console, document: Document, verbose: bool) -> None:
    for block in document:
        match block:
            case Heading(text, tone):
                console.print()
                console.print(_text(text, f"bold {_TONES.get(tone or '', '')}"))
            case Paragraph(text, tone):
                console.print(_text(text, _TONES.get(tone or "", "")))
            case Grid():
                console.print(_table(block))
            case Details(summary, blocks) if verbose:
                _print(console, [Heading(summary), *blocks], verbose)


def _text(text: str, style: str = "") -> Text:
    pieces = [(piece, "cyan" if is_code else "") for piece, is_code in spans(text)]
    return Text.assemble(*pieces, style=style)


def _table(grid: Grid) -> Table:
    table = Table(box=None, header_style="dim")
    for index, column in enumerate(grid.columns):
        is_numeric = grid.numeric_from is not None and index >= grid.numeric_from
        table.add_column(_text(column), justify="right" if is_numeric else "left", overflow="fold")
    for row in grid.rows:
        table.add_row(*map(_text, row))
    return table
