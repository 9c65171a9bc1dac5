"""One spelling for each operator, whatever opset it was written for."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.inspection import runtimes, schemas
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.graph import Attributes
from onnxdiff.ir import traits

REVIEWED_OPSET = 29  # a later version of an operator counts as a new meaning

# The opsets at which an operator's meaning changed. Other versions only add types and options.
_NEW_MEANING = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "PRelu"], (7,)),
    **dict.fromkeys(["Equal", "Greater", "Less", "Gemm", "BatchNormalization"], (7,)),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], (7,)),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], (13,)),
    **dict.fromkeys(["Resize", "Scatter", "OneHot"], (11,)),
    **dict.fromkeys(["GridSample", "DFT"], (20,)),
    **dict.fromkeys(["Cast", "Tile"], (6,)),
    **dict.fromkeys(["Pad", "Split", "LpPool", "GlobalLpPool"], (2,)),
    **dict.fromkeys(["Max", "Min", "Sum", "Mean"], (8,)),
    "Attention": (24, 25),
    "Concat": (4,),
    "Dropout": (7, 10, 12),  # the type of the mask, then its values
    "GroupNormalization": (21,),
    "HammingWindow": (29,),  # the coefficients were 25/46 and 21/46, and became 0.54 and 0.46
    "Mod": (28,),  # until then, floats need fmod
    "Reshape": (5,),
    "RoiAlign": (16,),
    "Scan": (9,),
    "Upsample": (7, 10),
}

# Attributes that later became inputs, and their position.
_NOW_INPUTS = {
    "Clip": {"min": 1, "max": 2},
    "Pad": {"pads": 1, "value": 2},
    "Slice": {"starts": 1, "ends": 2, "axes": 3},
    "Split": {"split": 1},
    "Squeeze": {"axes": 1},
    "TopK": {"k": 1},
    "Unsqueeze": {"axes": 1},
    "Upsample": {"scales": 1},
}
_AT_ANY_OPSET = {*runtimes.ONNXRUNTIME_AT_ANY_OPSET, "SimplifiedLayerNormalization"}
_FLOAT_OPERANDS = {"min", "max", "value", "scales"}
_NEUTRAL = {"pads": 0, "output_padding": 0, "strides": 1, "dilations": 1}


class Canonical(NamedTuple):
    """A node that is valid at `opset`, the last one in which the operator has this meaning."""

    opset: int
    attributes: dict[str, Any]  # with defaults filled in
    operands: dict[int, Array]  # former attributes, by input position


def canonical(op: str, opset: int, attributes: Attributes, outputs: int) -> Canonical:
    last, defaults, moved = _meaning(op, opset)
    if op == "Mod" and attributes.get("fmod") == 1:
        last = REVIEWED_OPSET
    filled, operands = defaults | dict(attributes), {}
    if op == "Clip" and _is_inverted(filled):
        moved = {}  # onnxruntime refuses such attributes, and accepts such inputs
    for name in moved.keys() & filled.keys():
        if name not in attributes:
            del filled[name]
        elif _is_numeric(filled[name], name):  # else the node is invalid, and stays as it is
            value, kind = filled.pop(name), np.float32 if name in _FLOAT_OPERANDS else np.int64
            operands[moved[name]] = np.array([value] if name == "k" else value, kind)
    if op in schemas.CONVOLUTIONS or traits.of(op).slides:
        _drop_neutral(op, filled)
    elif op == "BatchNormalization" and not filled.get("training_mode") and outputs == 1:
        filled.pop("momentum", None)
        if filled.get("spatial") == 1:
            del filled["spatial"]
    return Canonical(last, filled, operands)


@cache
def _meaning(op: str, opset: int) -> tuple[int, dict[str, Any], dict[str, int]]:
    schema = schemas.schema(op, opset)
    if schema is None and op not in _AT_ANY_OPSET:
        return opset, {}, {}
    if schema and (schema.domain or schema.since_version > REVIEWED_OPSET):
        return schema.since_version, schemas.default_attributes(op, opset), {}
    last = min((at - 1 for at in _NEW_MEANING.get(op, ()) if at > opset), default=REVIEWED_OPSET)
    defaults = schemas.default_attributes(op, last) | schemas.default_attributes(op, opset)
    moved = {"axes": 1} if op.startswith("Reduce") else _NOW_INPUTS.get(op, {})
    latest = schemas.schema(op, last)
    return last, defaults, {k: v for k, v in moved.items() if latest and k not in latest.attributes}


def _is_numeric(value: Any, name: str) -> bool:
    kinds = (int, float) if name in _FLOAT_OPERANDS else int
    return all(isinstance(item, kinds) for item in (value if type(value) is tuple else [value]))


def _is_inverted(bounds: dict[str, Any]) -> bool:
    low, high = bounds.get("min"), bounds.get("max")
    return isinstance(low, float) and isinstance(high, float) and low > high


def _drop_neutral(op: str, attributes: dict[str, Any]) -> None:
    for name, neutral in _NEUTRAL.items():
        if name == "pads" and attributes.get("auto_pad", b"NOTSET") != b"NOTSET":
            continue  # onnxruntime rejects a convolution that has both
        if isinstance(value := attributes.get(name), tuple) and set(value) <= {neutral}:
            del attributes[name]
    if attributes.get("auto_pad") in (b"VALID", b"") and "pads" not in attributes:
        attributes["auto_pad"] = b"NOTSET"
    if op in schemas.CONVOLUTIONS:
        attributes.pop("kernel_shape", None)  # it can only repeat the weight's shape
