"""The aligned tensors at which a run can compare the two models."""

from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.records import Checkpoint
from onnxdiff.ir.graph import FlatGraph, Origin, Value

_MOST_UPSTREAM = 16


def checkpoints(match: Correspondence) -> list[Checkpoint]:
    old, new = _computed(match.base), _computed(match.candidate)
    found: list[Checkpoint] = []
    nearest: dict[Value, list[int]] = {}
    for op in match.base.ops:
        reached = {index for value in op.operands for index in nearest.get(value, ())}
        upstream = sorted(reached)[-_MOST_UPSTREAM:]
        for value in op.outputs:
            other = match.values.get(value)
            nearest[value] = upstream if value.origin is Origin.DATA else []
            if not other or not op.sources or value.origin is not Origin.DATA:
                continue
            if (
                value.dtype.is_float
                and other.dtype.is_float
                and value.name in old
                and other.name in new
            ):
                nearest[value] = [len(found)]
                found.append(
                    Checkpoint(
                        value.name, other.name, op.sources[0].name, op.sources[0].op, upstream
                    )
                )
    return found


def _computed(graph: FlatGraph) -> set[str]:
    return {name for node in graph.model.nodes for name in node.outputs}
