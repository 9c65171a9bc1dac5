"""The Python API."""

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeAlias

from onnxdiff.errors import OnnxdiffError
from onnxdiff.progress import Progress, silent
from onnxdiff.sources.file import ModelFile
from onnxdiff.sources.memory import spooled

if TYPE_CHECKING:
    from onnx import ModelProto

    from onnxdiff.inspection.profile import Profile
    from onnxdiff.rules.report import Report
    from onnxdiff.runtime.options import RunOptions

Source: TypeAlias = "str | os.PathLike[str] | ModelProto"


def inspect(model: Source) -> "Profile":
    """Describes one model without reading its weights. Raises OnnxdiffError on a bad file."""
    with _opened(model) as (file,):
        from onnxdiff.inspection.model import Model
        from onnxdiff.inspection.profile import characterize

        return characterize(Model(file))


def compare(
    base: Source,
    candidate: Source,
    *,
    quick: bool = False,
    run: "bool | RunOptions" = False,
    progress: Progress = silent,
) -> "Report":
    """Tells whether `candidate` can replace `base`. Raises OnnxdiffError if it cannot tell.

    `quick` skips graph alignment and weight values. `run` also measures both models' outputs.
    """
    if quick and run:
        raise OnnxdiffError("a comparison is either quick or has a run, not both")
    with _opened(base, candidate) as (base_file, candidate_file):
        from onnxdiff.differ import diff as differ
        from onnxdiff.inspection.model import Model
        from onnxdiff.inspection.profile import characterize
        from onnxdiff.rules.engine import judge
        from onnxdiff.rules.report import Scope
        from onnxdiff.rules.rule import Facts

        old, new = Model(base_file), Model(candidate_file)
        after = characterize(new)
        # The base's conflicts matter only as an excuse for the candidate's.
        diff = differ.compare_profiles(characterize(old, infer=bool(after.problems)), after)
        differ.compare_storage(diff, old, new)
        if not quick:
            differ.compare_contents(diff, old, new, progress)
        measured = None
        if run:
            from onnxdiff.runtime.measure import measure
            from onnxdiff.runtime.options import RunOptions

            measured = measure(old, new, diff, RunOptions() if run is True else run, progress)
        return judge(Facts(diff, Scope.QUICK if quick else Scope.FULL, measured))


@contextmanager
def _opened(*sources: Source) -> Iterator[list[ModelFile]]:
    """Starts hashing before onnx is imported, which is why the callers import so late."""
    with ExitStack() as stack:
        if gc.isenabled():  # a large graph is millions of objects, and none of them is garbage
            gc.disable()
            stack.callback(gc.enable)
        files = [
            ModelFile(s) if isinstance(s, str | os.PathLike) else stack.enter_context(spooled(s))
            for s in sources
        ]
        for file in files:
            file.start_hashing()
        yield files
