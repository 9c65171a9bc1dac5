"""Tells wrong guesses by their shapes, as when one model flattens its tokens and the other not."""

from collections.abc import Callable

import numpy as np

from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.evaluate.shapes.trace import Trace, trace
from onnxdiff.ir.graph import FlatGraph, Origin, Value


def candidate_trace(match: Correspondence, base: Trace, graph: FlatGraph | None = None) -> Trace:
    """The candidate, or another `graph` with its inputs, on the inputs of the base's trace."""
    shapes, contents = {}, {}
    for name, shape in base.shapes.items():
        value = match.base.inputs[name]
        if (other := match.values.get(value)) and (fact := base[value]):
            shapes[other.name] = shape
            if fact.contents is not None:
                contents[other.name] = fact.contents
    return trace(graph or match.candidate, shapes, base.tracer, base.made_up, contents)


def veto(match: Correspondence, base: Trace) -> Callable[[Value, Value], bool] | None:
    """Whether two values cannot be equal, unless the outputs are such a pair.

    Then the candidate is at fault, and the guesses show best where.
    """
    candidate = candidate_trace(match, base)

    def is_misfit(old: Value, new: Value) -> bool:
        was, now = base[old], candidate[new]
        if was is now or not was or not now or was.is_assumed or now.is_assumed:
            return False
        are_sizes = old.origin is Origin.SHAPES and not old.dtype.is_float
        if are_sizes and was.contents is not None and now.contents is not None:
            return not np.array_equal(was.contents, now.contents)
        return was.shape != now.shape

    ends = ((op.operands[0], match.ops[op].operands[0]) for op in match.base.outputs.values())
    if base.conflict or candidate.conflict or any(is_misfit(*both) for both in ends):
        return None
    return is_misfit
