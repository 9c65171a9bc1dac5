"""Outputs that are not of their declared type, behind an operator that onnx cannot infer."""

from collections.abc import Iterator

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.validity.inference import unknown_operators
from onnxdiff.inspection.validity.problem import Flaw, Problem
from onnxdiff.ir.graph import FlatGraph


def new_conflicts(base: FlatGraph, candidate: FlatGraph) -> list[Problem]:
    """The flat graph carries types through onnxruntime's own operators, where validity stops."""
    found = list(_conflicts(candidate)) if unknown_operators(candidate.model) else []
    return found if found and not any(_conflicts(base)) else []


def _conflicts(graph: FlatGraph) -> Iterator[Problem]:
    for info in graph.model.proto.graph.output:
        declared, value = dtypes.dtype(info.type.tensor_type.elem_type), graph.outputs[info.name]
        actual = edge.dtype if (edge := value.edge(0)) else dtypes.UNDEFINED
        is_computed = value.operands[0] in graph.producers
        if is_computed and declared.bits and actual.bits and actual is not declared:
            message = f"is declared {declared.name}, and its node gives {actual.name}"
            yield Problem(Flaw.TYPE_CONFLICT, info.name, message)
