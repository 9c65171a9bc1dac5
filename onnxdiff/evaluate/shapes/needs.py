"""What weights and tables need of sizes, which onnx's inference does not check."""

from collections.abc import Sequence
from typing import NamedTuple

from onnxdiff.evaluate.shapes.facts import ShapeFact
from onnxdiff.inspection.tensors import Shape
from onnxdiff.ir.graph import Op


class MatchedAxis(NamedTuple):
    has: int
    needs: int
    is_broadcast: bool  # as a normalization's scale can be


def matched_axis(op: Op, data: Shape, weight: Shape) -> MatchedAxis | None:
    """The axis of its input that must be as long as one of its weight, if the op has one."""
    axes, attributes = op.traits.matched_axes, op.kind.attributes
    if not axes or len(data) < 2 or not -len(weight) <= axes[1] < len(weight):
        return None
    needs = weight[axes[1]] * (attributes["group"] if op.op == "Conv" else 1)
    return MatchedAxis(data[axes[0]], needs, needs == 1 and "axis" in attributes)


def unmet(op: Op, operands: Sequence[ShapeFact]) -> str | None:
    """Why a runtime would reject these operands."""
    if len(operands) < 2:
        return None
    data, second = operands[:2]
    if op.op == "Gather" and second.contents is not None and data.shape:
        rows = data.shape[op.kind.attributes["axis"] % len(data.shape)]
        if (last := second.contents.max(initial=-1)) >= rows:
            return f"index {last} is beyond its {rows} rows"
    if op.op == "STFT" and operands[2:] and data.shape[1:]:
        stated = operands[-1]  # the length of a frame, or else its window
        frame = stated.stand_in().max(initial=0) if stated.dtype.is_integer else stated.size
        if frame > data.shape[1]:
            return f"a frame has {frame} samples, and the signal {data.shape[1]}"
    axis = matched_axis(op, data.shape, second.shape) if op.operands[1].constant else None
    if axis and axis.has != axis.needs and not axis.is_broadcast:
        return f"an axis has size {axis.has}, and the weight needs {axis.needs}"
    return None
