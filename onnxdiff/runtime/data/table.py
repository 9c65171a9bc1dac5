"""A table: one sample a row, with the columns given to the base's inputs by name or in order."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from math import isfinite, prod
from pathlib import Path

import numpy as np

from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.feeds.roles import Role
from onnxdiff.inspection import dtypes
from onnxdiff.runtime.data import cells
from onnxdiff.runtime.data.cells import Row
from onnxdiff.runtime.data.feeds import fitted
from onnxdiff.runtime.data.intake import Intake
from onnxdiff.runtime.data.sample import Sample
from onnxdiff.runtime.process.requests import Values
from onnxdiff.words import code, names, plural

SUFFIXES = {".csv", ".tsv"}
_BATCH = 32
_NOT_FEATURES = re.compile(r"|unnamed\d+|id|index|label|target|class|y")


def samples(path: Path, intake: Intake) -> Iterator[Sample]:
    table = _Table(path, intake)
    rows = table.rows()
    while batch := list(islice(rows, table.batch or _BATCH)):
        first, last = batch[0].line, batch[-1].line
        name = f"lines {first} to {last}" if last > first else f"line {first}"
        yield Sample(name, partial(table.feed, batch), tuple(f"line {row.line}" for row in batch))


class _Table:
    def __init__(self, path: Path, intake: Intake) -> None:
        self._path, self._intake, self.batch = path, intake, intake.fixed_size(0)
        first = next(cells.rows(path), Row(0, [])).cells
        self._header = first if _is_header(first, intake.roles) else []
        self._width = len(first)
        if next(self.rows(), None) is None:
            raise OnnxdiffError(f"{path}: holds no row of data")
        self._columns = self._by_name() or self._in_order()
        numeric = [i for role, own in self._columns if role.dtype is not dtypes.STRING for i in own]
        numbers = ((row.line, row.cells[i]) for row in self.rows() for i in numeric)
        self._mark = cells.decimal_mark(numbers, path)

    def rows(self) -> Iterator[Row]:
        for row in islice(cells.rows(self._path), bool(self._header), None):
            named = self._header[len(row.cells) :]
            is_short = any(named) if self._header else len(row.cells) < self._width
            if is_short or any(row.cells[self._width :]):
                raise OnnxdiffError(
                    f"{self._path}, line {row.line}: has {plural(len(row.cells), 'cell')}, "
                    f"but the first row has {self._width}"
                )
            if row.cells != self._header:  # files that were joined repeat it
                yield Row(row.line, row.cells + [""] * len(named))

    def feed(self, batch: list[Row]) -> Values:
        filled = batch + batch[-1:] * ((self.batch or 0) - len(batch))
        arrays = {}
        for role, columns in self._columns:
            values = [[self._value(row, column, role) for column in columns] for row in filled]
            shape = (-1,) if role.port.shape is None else role.port.shape[1:]
            sizes = [size if isinstance(size, int) else 1 for size in shape]
            if _width(role) is None:
                sizes[-1] = -1
            arrays[role.port.name] = np.array(values).reshape(len(filled), *sizes)
        label = f"{self._path}, line {batch[0].line}"
        return fitted(arrays, self._intake.base, label, self._intake.carried)

    def _value(self, row: Row, column: int, role: Role) -> str | float:
        cell = row.cells[column]
        if role.dtype is dtypes.STRING:
            return cell
        value = cells.number(cell, self._mark)
        if value is not None and role.dtype.is_float:
            return value
        if value is not None and isfinite(value) and value.is_integer():
            return int(cell) if cell.isdecimal() else int(value)
        title = code(self._header[column]) if self._header else column + 1
        wanted = "a number" if role.dtype.is_float else "a whole number"
        mark = f" with the file's decimal mark, {self._mark!r}" if cells.is_numeric(cell) else ""
        raise OnnxdiffError(
            f"{self._path}, line {row.line}: {cell!r:.60} in column {title} is not {wanted}"
            + mark * (value is None)
        )

    def _by_name(self) -> list[tuple[Role, list[int]]] | None:
        """Where each input is one column, as in a converted pipeline of a data frame."""
        roles, keys = self._intake.roles, [_key(title) for title in self._header]
        missing = [role.port.name for role in roles if _key(role.port.name) not in keys]
        if not keys or any(_width(role) != 1 for role in roles) or (missing and len(roles) == 1):
            return None
        if missing:
            raise OnnxdiffError(
                f"{self._path}: has no column for the base's input {names(missing)}, "
                f"only {names(self._header)}"
            )
        if twice := [role.port.name for role in roles if keys.count(_key(role.port.name)) > 1]:
            raise OnnxdiffError(f"{self._path}: has more than one column for {names(twice)}")
        return [(role, [keys.index(_key(role.port.name))]) for role in roles]

    def _in_order(self) -> list[tuple[Role, list[int]]]:
        """With too many columns, those that are titled as an index or a label are left out."""
        roles, widths = self._intake.roles, [_width(role) for role in self._intake.roles]
        columns = [i for i in range(self._width) if not self._is_padding(i)]
        if self._header and (None in widths or len(columns) > sum(filter(None, widths))):
            columns = [i for i in columns if not _NOT_FEATURES.fullmatch(_key(self._header[i]))]
        sizes = [len(columns)] if widths == [None] else [width or 1 for width in widths]
        if sum(sizes) != len(columns):
            takes = ", ".join(f"{code(r.port.name)} {r.port.shape_text}" for r in roles[:4])
            raise OnnxdiffError(
                f"{self._path}: has {plural(len(columns), 'column')} of features, but the base "
                f"takes {sum(sizes):,} ({takes}). Keep only its features, in its order."
            )
        remaining = iter(columns)
        return [(role, list(islice(remaining, n))) for role, n in zip(roles, sizes, strict=True)]

    def _is_padding(self, column: int) -> bool:
        """A column with no title and no value, as a delimiter at each line's end makes."""
        title = self._header[column : column + 1]
        return not any(chain(title, (row.cells[column] for row in self.rows())))


def _width(role: Role) -> int | None:
    """How many columns an input takes, or None for any number."""
    shape = role.port.shape
    if shape is None or (len(shape) > 1 and not isinstance(shape[-1], int)):
        return None
    return prod(size for size in shape[1:] if isinstance(size, int))


def _key(title: str) -> str:
    """Converters turn the spaces and signs in a column's name into underscores."""
    return re.sub(r"[\W_]", "", title.casefold())


def _is_header(row: list[str], roles: list[Role]) -> bool:
    titles = [cell for cell in row if cell]
    if len(titles) > 1 and titles == [str(i) for i in range(len(titles))]:  # pandas' default
        return True
    words = sum(not cells.is_numeric(title) for title in titles)
    strings = sum(_width(role) or 1 for role in roles if role.dtype is dtypes.STRING)
    return words == len(titles) or words > strings + 1  # a row of data may end in its label
