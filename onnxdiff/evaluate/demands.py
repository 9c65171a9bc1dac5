"""The input sizes that weights dictate, which onnx's shape inference does not check."""

from onnxdiff.inspection.tensors import Shape
from onnxdiff.ir.graph import Op

# The axis of the input, and the axis of the weight that it must equal.
_AXES = {
    "Conv": (1, 1),
    "ConvTranspose": (1, 0),
    "MatMul": (-1, -2),
    **dict.fromkeys(["BatchNormalization", "InstanceNormalization"], (1, 0)),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization", "LSTM", "GRU", "RNN"], (-1, -1)),
}


def unmet(op: Op, shapes: list[Shape]) -> tuple[int, int] | None:
    """The size that the op's input has and the one that it needs, if they differ."""
    if op.op not in _AXES or len(shapes) < 2 or not op.operands[1].constant:
        return None
    (data, weight, *_), (axis, weight_axis) = shapes, _AXES[op.op]
    if len(data) < 2 or len(weight) < max(-weight_axis, weight_axis + 1):
        return None
    needed = weight[weight_axis] * (op.kind.attributes["group"] if op.op == "Conv" else 1)
    is_broadcast = needed == 1 and op.op in ("LayerNormalization", "RMSNormalization")
    return None if data[axis] == needed or is_broadcast else (data[axis], needed)
