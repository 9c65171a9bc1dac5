"""Cuts and prunes tables."""

import sys
from collections.abc import Sequence

from msgspec.structs import replace

from onnxdiff.reporter.document import Grid

ALL = sys.maxsize - 1
CHANGES = ["Before", "After", "Change"]


def cut[Row](rows: Sequence[Row], most: int) -> tuple[Sequence[Row], Sequence[Row]]:
    """The rows to show and the rest. A remainder never stands in for a single row."""
    return (rows, []) if len(rows) <= most + 1 else (rows[:most], rows[most:])


def more(left_out: int, columns: Sequence[str]) -> list[list[str]]:
    """The footer of a table that was cut."""
    return [[f"and {left_out:,} more", *[""] * (len(columns) - 1)]] if left_out else []


def pruned(grid: Grid) -> Grid:
    """Without the columns in which no row has anything to say."""
    indices = range(len(grid.columns))
    return with_columns(grid, [index for index in indices if any(row[index] for row in grid.rows)])


def with_columns(grid: Grid, used: Sequence[int]) -> Grid:
    def kept(row: list[str]) -> list[str]:
        return [row[index] for index in used]

    return replace(
        grid,
        columns=kept(grid.columns),
        rows=list(map(kept, grid.rows)),
        numeric_from=sum(not grid.is_numeric(index) for index in used),
        footer=list(map(kept, grid.footer)),
    )
