"""Finds a Relu or Clip that a quantizer dropped because its range clips in the same way."""

from math import inf

from onnxdiff.ir.graph import Op, Value

CLAMPS = ("Relu", "Clip")


def is_implied(clamp: Op, other: Value) -> bool:
    """Whether every reader of `other` gets it quantized to a range within that of `clamp`."""
    source, bounds = clamp.operands[0], _bounds(clamp)
    if bounds is None or len(source.users) != 1 or clamp.edges:
        return False
    if clamp.partner or clamp.outputs[0].partner:
        return False
    for user in other.users:
        for slot in (slot for slot, value in enumerate(user.inputs) if value is other):
            roundings = [rounding for rounding in user.roundings(slot) if rounding.scale]
            if user.op == clamp.op or not roundings or not (limits := roundings[0].limits):
                return False
            step = abs(roundings[0].scale[0]) / 2
            if limits[0] < bounds[0] - step or limits[1] > bounds[1] + step:
                return False
    return True


def bypass(clamp: Op) -> None:
    source, result = clamp.operands[0], clamp.outputs[0]
    source.users = result.users
    for user in result.users:
        user.inputs = [source if value is result else value for value in user.inputs]


def _bounds(clamp: Op) -> tuple[float, float] | None:
    if clamp.op == "Relu":
        return 0.0, inf
    bounds = [-inf, inf]
    for index, value in enumerate(clamp.inputs[1:3]):
        if value and not (value.constant and value.constant.size == 1):
            return None
        if value and value.constant:
            bounds[index] = float(value.constant.values().item())
    return bounds[0], bounds[1]
