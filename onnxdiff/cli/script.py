"""`onnxdiff script [BASE] MODEL`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from onnxdiff.cli import output
from onnxdiff.errors import OnnxdiffError
from onnxdiff.pipeline.explore import script_plan


def script(
    models: Annotated[
        list[str], Argument(metavar="[BASE] MODEL", help="The model to edit comes last.")
    ],
    target: Annotated[
        Path | None, Option("--output", "-o", help="Write this .py file, not standard output.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing script.")] = False,
) -> None:
    """Write an ONNX-GraphSurgeon script that edits MODEL, or gives it BASE's contract back."""
    if len(models) > 2:
        raise OnnxdiffError(f"`script` takes one model or two, not {len(models)}")
    if target and target.suffix.lower() != ".py":
        raise OnnxdiffError(f"{target}: the extension must be .py")
    if target and target.exists() and not force:
        raise OnnxdiffError(f"{target}: exists, and may hold edits. Pass --force to replace it.")
    from onnxdiff.reporter.script import render

    plan = script_plan(*reversed(models))
    if target:
        output.write_files({target: render(plan)}, plan.files_read)
    else:
        output.write_stdout(render(plan))
