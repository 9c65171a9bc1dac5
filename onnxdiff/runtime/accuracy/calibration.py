"""A calibration is a claim about real data, which noise can neither confirm nor refute."""

from msgspec.structs import replace

from onnxdiff.differ.diff import Diff
from onnxdiff.differ.records import Fault
from onnxdiff.evaluate.feeds import axes
from onnxdiff.evaluate.feeds.roles import Meaning, Role, roles
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.model import Model
from onnxdiff.runtime.records import Outcome, OutputDiff, Symptom

_WRONG_WEIGHTS = (Fault.NOT_FINITE, Fault.ZERO_SCALE, Fault.WRONG_AXIS, Fault.UNRELATED)
_NOT_BY_ERROR = (Symptom.SHAPE, Symptom.NOT_FINITE, Symptom.COLLAPSED)


def is_calibrated(diff: Diff) -> bool:
    return diff.graph is not None and diff.graph.is_calibrated


def needs_data(base: Model, diff: Diff) -> bool:
    """Any token id is a real one, but a random image is no photograph."""
    return is_calibrated(diff) and any(map(_is_signal, roles(base).values()))


def on_noise(output: OutputDiff, diff: Diff) -> OutputDiff:
    tensors = diff.weights.tensors if diff.weights else []
    is_wrong = any(tensor.fault in _WRONG_WEIGHTS for tensor in tensors)
    if output.symptom in _NOT_BY_ERROR or (is_wrong and output.outcome is Outcome.BROKEN):
        return output
    detail = output.detail or "is within tolerance"
    return replace(
        output, outcome=Outcome.INCONCLUSIVE, symptom=Symptom.UNCALIBRATED, detail=detail
    )


def _is_signal(role: Role) -> bool:
    """Floats, or bytes such as pixels. Not a mask, a cache or a single setting."""
    is_lone = role.port.shape is not None and set(role.port.shape) <= {1}
    is_measured = role.dtype.is_float or role.dtype is dtypes.UINT8
    return (
        role.kind is Meaning.DATA and is_measured and not axes.is_cache(role.port) and not is_lone
    )
