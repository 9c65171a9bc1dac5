"""`onnxdiff ops DIR`"""

import shutil
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from onnxdiff.cli import output
from onnxdiff.cli.progress import progress_bar
from onnxdiff.errors import OnnxdiffError
from onnxdiff.reporter import render_document

_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not read the file as UTF-8


class TableFormat(StrEnum):
    TEXT = "text"
    CSV = "csv"


def ops(
    folder: Annotated[Path, Argument(metavar="DIR", help="Searched for .onnx files.")],
    format: Annotated[
        TableFormat, Option(help="The format on standard output.")
    ] = TableFormat.TEXT,
    target: Annotated[
        Path | None, Option("--output", "-o", help="Write the table to this .csv file.")
    ] = None,
) -> None:
    """Count the operators of every model in a folder. Exits 1 if a file cannot be read."""
    if target and target.suffix.lower() != ".csv":
        raise OnnxdiffError(f"{target}: the extension must be .csv")
    from onnxdiff.inspection.survey import survey
    from onnxdiff.reporter import survey as table

    with progress_bar() as progress:
        found = survey(folder, progress)
    for failure in found.failures:
        output.remark(failure)
    if target:
        output.write_files({target: _BYTE_ORDER_MARK + table.as_csv(found)}, found.files)
    if format is TableFormat.CSV:
        output.write_stdout(table.as_csv(found))
    else:
        width = shutil.get_terminal_size((0, 0)).columns or sys.maxsize
        document = table.summary(found) if target else table.outline(found, width)
        output.write_stdout(render_document(document, color=output.wants_color()))
    raise typer.Exit(bool(found.failures))
