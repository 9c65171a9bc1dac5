"""`onnxdiff inspect MODEL`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from onnxdiff import api
from onnxdiff.cli import output
from onnxdiff.reporter import render
from onnxdiff.reporter.formats import Format


def inspect(
    model: Annotated[str, Argument(metavar="MODEL")],
    format: Annotated[Format, Option(help="The format on standard output.")] = Format.TEXT,
    outputs: Annotated[
        list[Path] | None,
        Option("--output", "-o", help="Also write a file, in the format of its extension."),
    ] = None,
) -> None:
    """Describe one model without reading its weights."""
    formats = {path: output.format_of(path) for path in outputs or []}
    profile = api.inspect(model)
    output.write_files(
        {path: render(profile, kind) for path, kind in formats.items()}, profile.files
    )
    output.write_stdout(render(profile, format, color=output.wants_color()))
