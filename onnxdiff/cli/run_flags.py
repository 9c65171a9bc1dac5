"""The options of `--run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from onnxdiff.errors import OnnxdiffError

if TYPE_CHECKING:
    from onnxdiff.runtime.options import RunOptions

Run = Annotated[bool, Option("--run", help="Also run both models and compare their outputs.")]
Dims = Annotated[list[str] | None, Option("--dim", help="The size of an axis, as NAME=SIZE.")]
Inputs = Annotated[Path | None, Option(help="Real inputs: an .npz file or a folder.")]
SaveInputs = Annotated[Path | None, Option(help="Keep the worst feed in this .npz file.")]
Provider = Annotated[str | None, Option(help="The onnxruntime execution provider.")]
Threads = Annotated[int | None, Option(min=1, help="The number of threads for each model.")]
Timing = Annotated[bool, Option(help="Measure latency and memory.")]
Timeout = Annotated[float | None, Option(min=0, help="The time limit per model, in seconds.")]


def run_options(
    run: bool,
    dims: list[str] | None,
    inputs: Path | None,
    save_inputs: Path | None,
    provider: str | None,
    threads: int | None,
    timing: bool,
    timeout: float | None,
) -> "RunOptions | None":
    if run:
        raise OnnxdiffError("`--run` is not available yet")
    return None
