"""Where in the model the error arises."""

from math import prod, sqrt
from typing import NamedTuple

from onnxdiff.differ.diff import Diff
from onnxdiff.differ.records import Agreement, Checkpoint
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Shape
from onnxdiff.runtime.accuracy.padding import Padding
from onnxdiff.runtime.accuracy.samples import Sample, measure
from onnxdiff.runtime.accuracy.tolerance import Tolerance
from onnxdiff.runtime.pair import Pair
from onnxdiff.runtime.process.requests import Edit, Values, sampling_step
from onnxdiff.runtime.records import LayerError

_Sampled = tuple[Shape, Array]

_NOT_FINITE = 1.0  # the least error given to a tensor with a new NaN or infinity
_MOST_EXCLUDED = 12
_SHARE_EXCLUDED = 0.8  # of the squared error that narrowed nodes add


class Drift(NamedTuple):
    layers: list[LayerError]
    first_divergence: str | None
    nodes_to_exclude: list[str]


def locate(pair: Pair, diff: Diff, feed: Values, tolerance: Tolerance) -> Drift:
    if not (points := diff.checkpoints()):
        return Drift([], None, [])
    old, new = (
        list(dict.fromkeys(names))
        for names in zip(*((p.base, p.candidate) for p in points), strict=True)
    )
    pair.load((Edit(tuple(old)), Edit(tuple(new))), optimized=False)
    expected = pair.base.ask("sample", feed, old)
    actual = pair.candidate.ask("sample", pair.bridge.feed(feed), new)
    padding = Padding(pair.base.model, feed)
    layers: list[LayerError] = []
    reached: list[float] = []  # the error at each checkpoint, or what flows into it if unknown
    for point in points:
        inherited = max((reached[index] for index in point.upstream), default=0.0)
        error = _error(expected.get(point.base), actual.get(point.candidate), padding)
        reached.append(inherited if error is None else error)
        if error is not None:
            added = sqrt(max(0.0, error**2 - inherited**2))  # independent errors add in squares
            place = {"tensor": point.base, "node": point.node, "op": point.op}
            layers.append(LayerError(**place, relative_error=error, added_error=added))
    first = next((each.tensor for each in layers if each.relative_error > tolerance.passes), None)
    narrowed = _narrowed_nodes(diff, points, pair.candidate.model) if tolerance.by_median else set()
    return Drift(layers, first, _worth_excluding(layers, narrowed))


def _error(expected: _Sampled | None, actual: _Sampled | None, padding: Padding) -> float | None:
    if expected is None or actual is None:
        return None
    (shape, old), (candidate_shape, new) = expected, actual
    if shape != candidate_shape or old.dtype.kind != "f" or new.dtype.kind != "f":
        return None
    tokens, sample = padding.tokens(shape), Sample([], [])
    measure(
        sample, old, new, None if tokens is None else tokens.flat[:: sampling_step(prod(shape))]
    )
    error = sample.distance / sample.norm if sample.norm else None
    return max(error or 0, _NOT_FINITE) if sample.new_nans or sample.new_infinities else error


def _narrowed_nodes(diff: Diff, points: list[Checkpoint], candidate: Model) -> set[str]:
    """The base's nodes that a quantizer or a converter can be told to leave alone."""
    tensors = diff.weights.tensors if diff.weights else []
    return {t.layer for t in tensors if t.agreement is not Agreement.IDENTICAL}


def _worth_excluding(layers: list[LayerError], narrowed: set[str]) -> list[str]:
    ranked = sorted((x for x in layers if x.node in narrowed), key=lambda x: -x.added_error)
    remaining = _SHARE_EXCLUDED * sum(layer.added_error**2 for layer in ranked)
    chosen = []
    for layer in ranked[:_MOST_EXCLUDED]:
        if remaining > 0:
            chosen.append(layer.node)
            remaining -= layer.added_error**2
    return list(dict.fromkeys(chosen))
