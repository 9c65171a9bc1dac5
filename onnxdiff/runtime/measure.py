"""The way into `--run`. It imports no more than it needs to check the options."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

from onnxdiff.errors import OnnxdiffError
from onnxdiff.progress import Progress
from onnxdiff.runtime.options import CPU, RunOptions, Tolerances, located
from onnxdiff.runtime.records import RunResult

if TYPE_CHECKING:
    from onnxdiff.differ.diff import Diff
    from onnxdiff.inspection.model import Model

_NEWEST_PYTHON = (3, 14)  # that onnxruntime has builds for


def require_runtime(options: RunOptions) -> None:
    """Refuses a run that cannot work, before any time goes into the static comparison."""
    _require_valid(options)
    if options.provider != CPU or options.provider_library:
        from onnxdiff.runtime.process.child import Child
        from onnxdiff.runtime.process.providers import provider_named

        with Child() as child:
            provider_named(options, child)


class Bench:
    """Measures any number of candidates against one base, whose work is done once."""

    def __init__(
        self, base: Model, options: RunOptions, tolerances: Tolerances, is_shared: bool
    ) -> None:
        """`is_shared` says that there are several candidates."""
        from onnxdiff.runtime.baseline import Baseline

        self._baseline, self._tolerances = Baseline(base, options, is_shared), tolerances

    def __enter__(self) -> Self:
        _ = self._baseline.session  # its worker starts while the first candidate is read
        return self

    def __exit__(self, *_: object) -> None:
        self._baseline.stop()

    @contextmanager
    def started(self, candidate: Model) -> Iterator[Callable[[Diff, Progress], RunResult]]:
        """Lets the workers load both models while the caller works out the diff."""
        from onnxdiff.runtime.process.child import Child
        from onnxdiff.runtime.process.session import Session

        with Child() as child:
            self._baseline.prepare()
            session = Session(child, candidate, self._baseline.options)
            session.start_loading()
            from onnxdiff.runtime.experiment import Experiment

            yield lambda diff, progress: Experiment(
                self._baseline, session, diff, self._tolerances, progress
            ).conduct()


def _require_valid(options: RunOptions) -> None:
    # Only what is missing is named: the plain package would overwrite onnxruntime-gpu.
    if missing := [name for name in ("onnxruntime", "psutil") if find_spec(name) is None]:
        advice = f"Install with `pip install {' '.join(missing)}`."
        if "onnxruntime" in missing and sys.version_info[:2] > _NEWEST_PYTHON:
            newest = "{}.{}".format(*_NEWEST_PYTHON)
            advice += (
                " If pip finds no build for this Python, install onnxdiff on Python "
                f'{newest}, as with `uv tool install --python {newest} ".[run]"` in a clone.'
            )
        raise OnnxdiffError(
            f"`--run` needs {' and '.join(missing)}, from the extra `onnxdiff[run]`. {advice}"
        )
    if not options.timeout > 0:
        raise OnnxdiffError("--timeout: must be more than 0 seconds")
    if options.threads is not None and options.threads < 1:
        raise OnnxdiffError("--threads: must be at least 1")
    if options.inputs and options.dims:
        raise OnnxdiffError("--dim sizes synthetic inputs, so it cannot go with --inputs")
    if options.processor and not Path(options.processor).is_dir():
        raise OnnxdiffError(f"{options.processor}: --processor needs a folder")
    for library in options.custom_ops:
        if not Path(library).is_file():
            raise OnnxdiffError(f"{library}: there is no such library of custom operators")
    if options.inputs:
        from onnxdiff.runtime.data import reading

        reading.require_valid(located(options.inputs))
    if options.metric:
        from onnxdiff.runtime.data.metric import Metric

        Metric(located(options.metric))
