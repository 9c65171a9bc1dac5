"""Lowerings for arithmetic that does nothing, or that only prepares a weight."""

from collections.abc import Callable
from math import prod

import numpy as np

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.tensors import whole
from onnxdiff.ir.builder import Builder, Lowering
from onnxdiff.ir.call import Call
from onnxdiff.ir.graph import Value
from onnxdiff.ir.views.basic import FOLD_ERROR, Derived, Scaled, View

_HELD_IN_MEMORY = 4096  # elements: a vector with one entry for each channel
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Sqrt": np.sqrt,
}


def arithmetic(builder: Builder, call: Call) -> list[Value] | None:
    operands = [call.input(slot) for slot in range(1 if call.op == "Sqrt" else 2)]
    if not (operands[0].constant or operands[-1].constant):
        return None
    views = [_exact(builder, value) for value in operands]
    # Adding zero or multiplying by one changes nothing, and need not be tried on large tensors.
    for slot in {"Add": (1, 0), "Mul": (1, 0), "Sqrt": ()}.get(call.op, (1,)):
        if (
            (view := views[slot])
            and not view.shape
            and view.values() == (call.op in ("Mul", "Div"))
        ):
            builder.absorb("no-op")
            return [operands[1 - slot]]
    floats = [view for view in views if view and view.dtype is dtypes.FLOAT]
    folded = _folded(call.op, floats) if len(floats) == len(views) else None
    return builder.fold(folded, call.names[0]) if folded else None


def _exact(builder: Builder, value: Value) -> View | None:
    """A float16 zero may be what is left of an epsilon, and a default can be overridden."""
    view = value.constant
    is_fixed = view and (
        not builder.overridable or builder.overridable.isdisjoint(t.name for t in view.tensors)
    )
    return view if view and is_fixed and not view.is_lossy else None


def _folded(op: str, views: list[View]) -> View | None:
    """A weight times a factor for each channel stays lazy. Small results are worked out."""
    *others, largest = sorted(views, key=lambda view: view.size)
    rank = max(len(view.shape) for view in views)
    shapes = [(1,) * (rank - len(view.shape)) + view.shape for view in views]
    if any(len(set(sizes) - {1}) > 1 for sizes in zip(*shapes, strict=True)):
        return None
    shape = np.broadcast_shapes(*shapes)
    if (
        op == "Mul"
        and shape == largest.shape
        and 1 <= others[0].size <= _HELD_IN_MEMORY < largest.size
    ):
        return Scaled(largest, others[0].values().reshape(shapes[views.index(others[0])]), others)
    if prod(shape) > _HELD_IN_MEMORY:
        return None
    arrays = [view.values() for view in views]
    result = np.asarray(_FUNCTIONS[op](*arrays))
    # What an optimizer may get by another order. A sum can cancel, so it goes by its terms.
    slacks = [
        np.abs(a) * FOLD_ERROR + view.slack(whole(view.shape))
        for view, a in zip(views, arrays, strict=True)
    ]
    shaken = np.asarray(_FUNCTIONS[op](arrays[0] + slacks[0], *arrays[1:]))
    error = sum(slacks) if op in ("Add", "Sub") else np.abs(shaken - result)
    if op in ("Mul", "Div"):
        error = error + np.abs(_FUNCTIONS[op](arrays[0], arrays[1] + slacks[1]) - result)
    return Derived(result, [largest, *others], np.asarray(np.nan_to_num(error, posinf=0)))


LOWERINGS: dict[str, Lowering] = dict.fromkeys(_FUNCTIONS, arithmetic)
