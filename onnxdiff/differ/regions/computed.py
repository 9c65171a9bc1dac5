"""A weight that the base computes and the candidate stores, compared like any other weight."""

import numpy as np

from onnxdiff.differ.records import WeightsDiff
from onnxdiff.differ.regions import blind_spots, limits
from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.growth import dependents
from onnxdiff.differ.regions.region import Region
from onnxdiff.differ.regions.sides import TracedOps
from onnxdiff.differ.weights import summary
from onnxdiff.differ.weights.pairs import Part, WeightPair
from onnxdiff.evaluate.feeds import HIDDEN
from onnxdiff.evaluate.shapes.trace import MADE_UP, Trace
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.graph import Origin, Value
from onnxdiff.ir.views.basic import Derived

_FOLDING_ERROR = 1e-5  # relative to the typical value: an optimizer may have summed in any order


def as_weight(region: Region, checker: Checker) -> WeightPair | None:
    """The compared pair, or None if the region is not of this kind."""
    (old, new), *others = region.cuts
    view, model = new.constant, checker.match.base.model
    if others or not view or not view.dtype.is_float or old.origin is Origin.DATA:
        return None
    reads = region.reads(0)
    parts = [value.constant for value in reads if value.constant]
    if not region.base or not parts or not all(map(checker.runner.can_run, region.base)):
        return None
    if len(parts) == len(reads):
        traces = [Trace(checker.sizings.tracer, model, MADE_UP, {})]
        traces[0].follow(region.base)
    else:  # it follows from shapes, and must not vary with them
        traces = checker.sizings.many
    values, *at_other_sizes = (_evaluated(region, old, trace) for trace in traces)
    if values is None or values.shape != view.shape:
        return None
    side = TracedOps(region.base, traces)
    if blind_spots.of(side, model.overridable_inputs, _never) or limits.limits(
        side, side.ops, _never
    ):
        return None
    if not all(other is not None and np.array_equal(other, values) for other in at_other_sizes):
        return None
    ordinary = np.abs(values[np.abs(values) < -HIDDEN])
    parts.sort(key=lambda part: (not part.dtype.is_float, -part.size))
    error = _FOLDING_ERROR * float(ordinary.sum()) / max(ordinary.size, 1)
    reader = dependents(checker.match, region.cuts[0])[0]
    counterpart = checker.match.ops.get(reader, reader)
    pair = WeightPair(
        Part(old, Derived(values, parts, error)), Part(new, view), reader, counterpart
    )
    summary.compare_pairs([pair], WeightsDiff())
    pair.base = Part(old, parts[0])  # or memory would grow with the folded weights
    return pair if pair.result else None


def _never(value: Value) -> bool:
    return False


def _evaluated(region: Region, result: Value, trace: Trace) -> Array | None:
    given, runner = {}, trace.tracer.runner
    for value in (value for value in region.reads(0) if not value.constant):
        fact = trace[value]
        if (
            not fact
            or fact.is_assumed
            or (fact.contents is None and value.origin is not Origin.DATA)
        ):
            return None
        given[value] = fact.stand_in()
    if not runner.afford(trace.work(region.base)):
        return None
    (values,) = runner.evaluate(region.base, given, [result])
    return values if isinstance(values, np.ndarray) else None
