"""Finds a Relu or Clip that a quantizer dropped because its range clips in the same way."""

from collections.abc import Sequence
from math import inf

from msgspec.structs import replace

from onnxdiff.differ.alignment.correspondence import Correspondence, Edit, Why
from onnxdiff.ir.graph import Op, Value


def bypass(match: Correspondence, clamp: Op, other: Value) -> Edit | None:
    """The edit, if every reader of `other` gets it quantized to a range within that of `clamp`."""
    if (bounds := _bounds(clamp)) is None or clamp.edges:
        return None
    source, result = clamp.operands[0], clamp.outputs[0]
    if len(match.readers_of(source)) != 1 or clamp in match.ops or result in match.values:
        return None
    for reader in match.readers_of(other):
        for slot in (slot for slot, value in enumerate(reader.inputs) if value is other):
            roundings = [rounding for rounding in reader.roundings(slot) if rounding.scale]
            if reader.op == clamp.op or not roundings or not (limits := roundings[0].limits):
                return None
            step = abs(roundings[0].scale[0]) / 2
            if limits[0] < bounds[0] - step or limits[1] > bounds[1] + step:
                return None

    def rewired(values: Sequence[Value | None]) -> list[Value | None]:
        return [source if value is result else value for value in values]

    readers = {
        op: replace(op, inputs=rewired(op.inputs), edges=op.edges and rewired(op.edges))
        for op in match.readers_of(result)
    }
    return Edit(Why.CLAMP, {clamp: None, **readers})


def _bounds(clamp: Op) -> tuple[float, float] | None:
    if clamp.op != "Clip":
        return (0.0, inf) if clamp.op == "Relu" else None
    bounds = [-inf, inf]
    for index, value in enumerate(clamp.inputs[1:3]):
        if value and not (value.constant and value.constant.size == 1):
            return None
        if value and value.constant:
            bounds[index] = float(value.constant.values().item())
    return bounds[0], bounds[1]
