"""`onnxdiff BASE CANDIDATE`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from onnxdiff import api
from onnxdiff.cli import output
from onnxdiff.cli import run_flags as flags
from onnxdiff.cli.progress import progress_bar
from onnxdiff.reporter import render
from onnxdiff.reporter.formats import Format


class FailOn(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NEVER = "never"


_FAILING = {FailOn.ERROR: ["fail"], FailOn.WARNING: ["fail", "warn"], FailOn.NEVER: []}


def diff(
    base: Annotated[str, Argument(metavar="BASE", help="The model that callers use today.")],
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help="The model to ship.")],
    format: Annotated[Format, Option(help="The format on standard output.")] = Format.TEXT,
    outputs: Annotated[
        list[Path] | None,
        Option("--output", "-o", help="Also write a report, in the format of its extension."),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Skip the graph and weight values.")] = False,
    run: flags.Run = False,
    dims: flags.Dims = None,
    inputs: flags.Inputs = None,
    save_inputs: flags.SaveInputs = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    timing: flags.Timing = True,
    timeout: flags.Timeout = None,
    fail_on: Annotated[FailOn, Option(help="The least severity that exits 1.")] = FailOn.ERROR,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show every detail.")] = False,
) -> None:
    """Compare two models. Exits 0 on pass or warn, 1 on fail, and 2 if it cannot compare."""
    formats = {path: output.format_of(path) for path in outputs or []}
    options = flags.run_options(run, dims, inputs, save_inputs, provider, threads, timing, timeout)
    with progress_bar() as progress:
        report = api.compare(base, candidate, quick=quick, run=options or False, progress=progress)
    files = {path: render(report, kind, verbose=verbose) for path, kind in formats.items()}
    output.write_files(files, [*report.base.files, *report.candidate.files])
    output.write_stdout(render(report, format, verbose=verbose, color=output.wants_color()))
    raise typer.Exit(report.verdict in _FAILING[fail_on])
