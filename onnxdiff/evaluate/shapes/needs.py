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


def batch_of_states(op: Op, operands: Sequence[ShapeFact]) -> MatchedAxis | None:
    """A recurrent layer that is given a first state needs one for each sequence."""
    if not op.traits.recurs or not (state := op.input(5)):
        return None
    states, data = operands[op.operands.index(state)].shape, operands[0].shape
    axis = 0 if op.kind.attributes.get("layout") else 1
    return MatchedAxis(states[axis], data[axis], False) if len(states) == len(data) == 3 else None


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
    if op.op == "Conv" and (complaint := _window_misfit(op, data.shape[2:], second.shape[2:])):
        return complaint
    if (states := batch_of_states(op, operands)) and states.has != states.needs:
        return f"there are {states.has} first states for {states.needs} sequences"
    axis = matched_axis(op, data.shape, second.shape) if op.operands[1].constant else None
    if axis and axis.has != axis.needs and not axis.is_broadcast:
        return f"an axis has size {axis.has}, and the weight needs {axis.needs}"
    return None


def _window_misfit(op: Op, image: Shape, taps: Shape) -> str | None:
    """Inference rounds towards zero, and so finds room for one window where there is none."""
    attributes, rank = op.kind.attributes, len(image)
    pads = attributes.get("pads") or (0,) * 2 * rank
    dilations = attributes.get("dilations") or (1,) * rank
    is_stated = attributes.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")
    for size, count, step, *ends in zip(image, taps, dilations, pads, pads[rank:], strict=False):
        if is_stated and 0 < size < (needs := (count - 1) * step + 1 - sum(ends)):
            return f"an axis has size {size}, and the window needs {needs}"
    return None
