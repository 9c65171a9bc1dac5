"""Rows and numbers of a CSV file, as programs and spreadsheets write them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice
from math import nan
from pathlib import Path
from typing import NamedTuple

from onnxdiff.errors import OnnxdiffError
from onnxdiff.runtime.data.folders import lines

_DELIMITERS = "\t;|,"  # the comma comes last, since it may be a decimal mark
_PROBED_ROWS = 50
_WORDS = {
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none", "?"), nan),
    "true": 1.0,
    "false": 0.0,
    "inf": float("inf"),
    "-inf": float("-inf"),
}
_TYPOGRAPHY = str.maketrans("\u2212\u00a0\u202f\u2019", "-  '")
_NUMBERS = {
    mark: re.compile(rf"[-+]?([1-9]\d{{0,2}}([{other} ']\d{{3}})+|\d*)([{mark}]\d*)?(e[-+]?\d+)?")
    for mark, other in (".,", ",.")
}


class Row(NamedTuple):
    line: int
    cells: list[str]


def rows(path: Path) -> Iterator[Row]:
    """Without empty rows, and without a title above the table."""
    widths = ((delimiter, _usual_width(path, delimiter)) for delimiter in _DELIMITERS)
    delimiter, width = next((found for found in widths if found[1] > 1), (",", 1))

    def is_title(row: Row) -> bool:
        filled = [cell for cell in row.cells if cell]
        return 2 * len(filled) <= width and not is_numeric(filled[0]) and bool(row.cells[0])

    return dropwhile(is_title, _split(path, delimiter))


def number(cell: str, mark: str) -> float | None:
    """Its value with this decimal mark, and NaN if it says that the value is missing."""
    if (cell := cell.lower().translate(_TYPOGRAPHY)) in _WORDS:
        return _WORDS[cell]
    if not _NUMBERS[mark].fullmatch(cell):
        return None
    try:
        return float(re.sub(rf"[^-+\de{mark}]", "", cell).replace(",", "."))
    except ValueError:
        return None


def is_numeric(cell: str) -> bool:
    return any(number(cell, mark) is not None for mark in _NUMBERS)


def decimal_mark(cells: Iterable[tuple[int, str]], path: Path) -> str:
    """That of the first number which can be read in only one way. `cells` come with their lines."""
    ambiguous = None
    for line, cell in cells:
        marks = [mark for mark in _NUMBERS if number(cell, mark) is not None]
        if len(marks) == 1:
            return marks[0]
        if marks and "," in cell:
            ambiguous = ambiguous or (line, cell)
    if ambiguous:
        raise OnnxdiffError(
            f"{path}, line {ambiguous[0]}: the comma in {ambiguous[1]!r} may mark decimals or "
            "thousands. Save the numbers with a decimal point, and with no other mark."
        )
    return "."


def _usual_width(path: Path, delimiter: str) -> int:
    widths = Counter(len(row.cells) for row in islice(_split(path, delimiter), _PROBED_ROWS))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _split(path: Path, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines(path), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise OnnxdiffError(f"{path}, line {reader.line_num}: is not CSV: {error}") from None
