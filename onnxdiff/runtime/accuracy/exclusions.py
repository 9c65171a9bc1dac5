"""Which nodes to keep in full precision."""

from onnxdiff.differ.diff import Diff
from onnxdiff.differ.records import Checkpoint
from onnxdiff.inspection.model import Model
from onnxdiff.ir.encodings import Grade
from onnxdiff.runtime.records import LayerError, Precision

_MOST = 12
_SHARE = 0.8  # of the squared output error: independent errors add in squares


def narrowed_nodes(
    diff: Diff, points: list[Checkpoint], candidate: Model, precision: Precision
) -> set[str]:
    """The base's nodes that a quantizer or a converter can be told to leave alone."""
    if precision is not Precision.INTEGER:
        is_converted = diff.graph is not None and bool(diff.graph.precision)
        return {point.node for point in points if is_converted and point.node}
    tensors = diff.weights.tensors if diff.weights else []
    weighted = {tensor.layer for tensor in tensors if tensor.candidate_grade is Grade.COARSE}
    rounded = _after_rounded_activations(candidate)
    return {p.node for p in points if p.node and (p.node in weighted or p.candidate in rounded)}


def worth_excluding(
    points: list[Checkpoint], layers: dict[str, LayerError], narrowed: set[str], candidate: Model
) -> list[str]:
    """The few that cause most of the error, the worst first."""
    effects = {name: x.output_error**2 for name, x in layers.items() if x.output_error}
    remaining, chosen = _SHARE * sum(effects.values()), []
    rounded = _after_rounded_activations(candidate)
    ranked = sorted((p for p in points if p.base in effects), key=lambda p: -effects[p.base])
    for point in ranked[:_MOST]:
        if remaining > 0:
            remaining -= effects[point.base]
            chosen += [point, *(_neighbours(point, points) if point.candidate in rounded else [])]
    return list(dict.fromkeys(p.node for p in chosen if p.node in narrowed and p.base in layers))


def _neighbours(point: Checkpoint, points: list[Checkpoint]) -> list[Checkpoint]:
    """A tensor stays quantized while the node that makes it, or any that reads it, is."""
    shared = set(point.upstream)
    return [p for i, p in enumerate(points) if i in shared or not shared.isdisjoint(p.upstream)]


def _after_rounded_activations(model: Model) -> set[str]:
    """The results of a quantize and dequantize pair, and of the nodes that read one."""
    quantizers = (node for node in model.graph.nodes if node.proto.op_type == "QuantizeLinear")
    reached = {name for node in quantizers for name in node.outputs}
    decoded = _results(model, reached)
    return decoded | _results(model, decoded)


def _results(model: Model, read: set[str]) -> set[str]:
    readers = (node for node in model.graph.nodes if not read.isdisjoint(node.inputs))
    return {name for node in readers for name in node.outputs}
