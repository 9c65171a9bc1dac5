"""A calibration is a claim about real data, which noise can neither confirm nor refute."""

from msgspec.structs import replace

from onnxdiff.differ.diff import Diff
from onnxdiff.differ.records import Fault, GraphDiff
from onnxdiff.evaluate.feeds import axes
from onnxdiff.evaluate.feeds.roles import element_type
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.ports import Port
from onnxdiff.inspection.profile import Profile
from onnxdiff.runtime.records import Outcome, OutputDiff, Symptom

_WRONG_WEIGHTS = (Fault.NOT_FINITE, Fault.ZERO_SCALE, Fault.WRONG_AXIS, Fault.UNRELATED)
_NOT_BY_ERROR = (Symptom.SHAPE, Symptom.NOT_FINITE, Symptom.COLLAPSED)


def needs_data(base: Profile, graph: GraphDiff | None) -> bool:
    """Any token id is a real one, but a random image is no photograph."""
    return graph is not None and graph.is_calibrated and any(map(_is_signal, base.inputs))


def on_noise(output: OutputDiff, diff: Diff) -> OutputDiff:
    is_wrong = output.outcome is Outcome.BROKEN and has_wrong_weights(diff)
    if output.symptom in _NOT_BY_ERROR or is_wrong:
        return output
    detail = output.detail or "is within tolerance"
    return replace(
        output, outcome=Outcome.INCONCLUSIVE, symptom=Symptom.UNCALIBRATED, detail=detail
    )


def has_wrong_weights(diff: Diff) -> bool:
    """Noise may exaggerate a rounding, but that does not excuse the error of these."""
    return any(t.fault in _WRONG_WEIGHTS for t in (diff.weights.tensors if diff.weights else []))


def _is_signal(port: Port) -> bool:
    """Floats, or bytes such as pixels. Not a mask, a model's own cache or a single setting."""
    kind, shape = element_type(port.dtype), port.shape
    is_lone = shape is not None and set(shape) <= {1}
    is_mask = axes.is_mask(port) and (len(shape or ()) < 4 or "att" in port.name.lower())
    is_own = axes.is_cache(port) and not axes.is_cross_attention(port)
    is_measured = kind.is_float or kind is dtypes.UINT8
    return is_measured and not (port.is_optional or is_lone or is_mask or is_own)
