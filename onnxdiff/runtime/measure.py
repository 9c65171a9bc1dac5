"""The way into `--run`. It imports no more than it needs to check the options."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

from onnxdiff.errors import OnnxdiffError
from onnxdiff.progress import Progress
from onnxdiff.runtime.options import CPU, RunOptions, Tolerances
from onnxdiff.runtime.records import RunResult
from onnxdiff.words import code

if TYPE_CHECKING:
    from onnxdiff.differ.diff import Diff
    from onnxdiff.inspection.model import Model


def require_runtime(options: RunOptions) -> None:
    """Refuses a run that cannot work, before any time goes into the static comparison."""
    _require_valid(options)
    if options.provider != CPU:
        from onnxdiff.runtime.process.child import Child
        from onnxdiff.runtime.process.session import provider_named

        with Child() as child:
            provider_named(options.provider, child)


class Bench:
    """Measures any number of candidates against one base, whose work is done once."""

    def __init__(
        self, base: "Model", options: RunOptions, tolerances: Tolerances | None = None
    ) -> None:
        self._base, self._options, self._tolerances = base, options, tolerances or Tolerances()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    @contextmanager
    def started(self, candidate: "Model") -> Iterator[Callable[["Diff", Progress], RunResult]]:
        """Lets the workers load both models while the caller works out the diff."""
        with started(self._base, candidate, self._options) as finish:
            yield finish


@contextmanager
def started(
    base: "Model", candidate: "Model", options: RunOptions
) -> Iterator[Callable[["Diff", Progress], RunResult]]:
    """Lets the workers load both models while the caller works out the diff."""
    from onnxdiff.runtime.process.session import sessions

    with sessions(base, candidate, options) as loading:
        for session in loading:
            session.start_loading()
        from onnxdiff.runtime.experiment import Experiment

        yield lambda diff, progress: Experiment(*loading, diff, progress).conduct()


def _require_valid(options: RunOptions) -> None:
    for package in ("onnxruntime", "psutil"):
        if find_spec(package) is None:
            raise OnnxdiffError(
                f"`--run` needs {package}, from the extra `onnxdiff[run]`. Install it with "
                '`pip install ".[run]"` in a clone, or with `pip install onnxruntime psutil`.'
            )
    if not options.timeout > 0:
        raise OnnxdiffError("--timeout: must be more than 0 seconds")
    if options.threads is not None and options.threads < 1:
        raise OnnxdiffError("--threads: must be at least 1")
    for name, size in options.dims.items():
        if size < 0:
            raise OnnxdiffError(f"--dim: the size of {code(name)} cannot be negative")
    if options.inputs and options.dims:
        raise OnnxdiffError("--dim sizes synthetic inputs, so it cannot go with --inputs")
    if options.inputs and not Path(options.inputs).exists():
        raise OnnxdiffError(f"{options.inputs}: there is no such file or folder of inputs")
    if options.save_inputs and Path(options.save_inputs).suffix != ".npz":
        raise OnnxdiffError(f"{options.save_inputs}: --save-inputs needs a name that ends in .npz")
    if options.save_inputs and not Path(options.save_inputs).parent.is_dir():
        raise OnnxdiffError(f"{options.save_inputs}: cannot be written: there is no such folder")
