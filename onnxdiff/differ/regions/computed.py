"""A weight that the base computes and the candidate stores, compared like any other weight."""

import numpy as np

from onnxdiff.differ.normalize.form import Role
from onnxdiff.differ.records import WeightsDiff
from onnxdiff.differ.regions.growth import dependents
from onnxdiff.differ.regions.region import Region
from onnxdiff.differ.regions.trace import Trace
from onnxdiff.differ.weights import summary
from onnxdiff.differ.weights.pairs import Part, WeightPair
from onnxdiff.differ.weights.views import Derived
from onnxdiff.inspection.payloads import UnreadableError

_FOLDING_ERROR = 1e-5  # relative to the typical value: an optimizer may have summed in any order


def as_weight(region: Region, trace: Trace) -> WeightPair | None:
    """The compared pair, or None if the region is not of this kind. `trace` is an empty one."""
    (old, new), *others = region.cuts
    view, runner = new.constant, trace.tracer.runner
    if others or not view or not view.dtype.is_float or old.role is not Role.CONSTANTS:
        return None
    parts = [value.constant for value in region.reads()[0] if value.constant]
    if len(parts) < len(region.reads()[0]) or not region.base:
        return None
    trace.follow(region.base)
    if not all(map(runner.can_run, region.base)) or not runner.afford(trace.work(region.base)):
        return None
    try:
        (values,) = runner.evaluate(region.base, {}, [old])
    except UnreadableError:
        return None
    if not isinstance(values, np.ndarray) or values.shape != view.shape:
        return None
    ordinary = np.abs(values[np.abs(values) < 1e4])
    parts.sort(key=lambda part: (not part.dtype.is_float, -part.size))
    computed = Derived(
        values, parts, _FOLDING_ERROR * float(ordinary.sum()) / max(ordinary.size, 1)
    )
    user = dependents(region.cuts[0])[0]
    pair = WeightPair(Part(old, computed), Part(new, view), user, user.partner or user)
    summary.compare_pairs([pair], WeightsDiff())
    pair.base = Part(old, parts[0])  # or memory would grow with the folded weights
    return pair if pair.result else None
