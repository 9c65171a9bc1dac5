"""Runs both models on the same inputs."""

from onnxdiff.differ.diff import Diff
from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.model import Model
from onnxdiff.progress import Progress
from onnxdiff.runtime.options import RunOptions
from onnxdiff.runtime.records import RunResult


def measure(
    base: Model, candidate: Model, diff: Diff, options: RunOptions, progress: Progress
) -> RunResult:
    raise OnnxdiffError("`--run` is not available yet")
