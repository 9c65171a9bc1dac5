"""Which nodes may be evaluated: those whose attributes the tests hold to onnxruntime."""

from onnx import TensorProto

from onnxdiff.evaluate.kernels import catalogue, fusions, sampling
from onnxdiff.evaluate.kernels.signatures import signature
from onnxdiff.inspection.graph import Attributes

_TYPES = "FLOAT DOUBLE BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
_PLAIN_TYPES = tuple(map(TensorProto.DataType.Value, _TYPES.split()))

Choices = dict[str, tuple[object, ...]]  # the values that an attribute may have, if it is there

_PADDING: Choices = {"auto_pad": (b"NOTSET", b"SAME_UPPER", b"SAME_LOWER")}
_STASH: Choices = {"stash_type": (TensorProto.FLOAT,)}
_SCATTER: Choices = {"reduction": (b"none", b"add", b"mul", b"max", b"min")}


def _recurrent(*activations: bytes) -> Choices:
    return {
        **dict.fromkeys(["activation_alpha", "activation_beta", "clip"], ()),
        "activations": (activations, activations * 2),
        "direction": (b"forward", b"reverse", b"bidirectional"),
        "layout": (0,),
    }


ONLY: dict[str, Choices] = {
    "Attention": {
        "qk_matmul_output_mode": (0,),
        "softmax_precision": (TensorProto.FLOAT,),
        **dict.fromkeys(["left_window_size", "right_window_size"], (-1,)),
    },
    "AveragePool": _PADDING,
    "BatchNormalization": {"training_mode": (0,), "momentum": ()},
    "Cast": {"to": _PLAIN_TYPES, "saturate": (1,), "round_mode": (b"up",)},
    "Conv": _PADDING,
    "ConvInteger": _PADDING,
    "ConvTranspose": {**_PADDING, "output_shape": ()},
    "DepthToSpace": {"mode": (b"DCR", b"CRD")},
    "DequantizeLinear": {"output_dtype": (0,)},
    "EyeLike": {"dtype": (TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64)},
    "Gelu": {"approximate": (b"none", b"tanh")},
    "GridSample": {
        "mode": (b"linear", b"bilinear", b"nearest"),
        "padding_mode": (b"zeros", b"border"),
    },
    "GroupNormalization": _STASH,
    "GRU": _recurrent(b"Sigmoid", b"Tanh"),
    "LayerNormalization": _STASH,
    "LpNormalization": {"p": (1, 2)},
    "GlobalLpPool": {"p": (1, 2, 3)},
    "LpPool": {"auto_pad": (*_PADDING["auto_pad"], b"VALID"), "p": (1, 2, 3)},
    "LSTM": {**_recurrent(b"Sigmoid", b"Tanh", b"Tanh"), "input_forget": (0,)},
    "MaxPool": _PADDING,
    "Pad": {"mode": (b"constant", b"reflect", b"edge", b"wrap")},
    "QuantizeLinear": {"output_dtype": (0, TensorProto.INT8, TensorProto.UINT8), "precision": (0,)},
    "Range": _STASH,
    "Resize": {
        "antialias": (0,),
        "coordinate_transformation_mode": tuple(map(str.encode, sampling.COORDINATES)),
        "exclude_outside": (0,),
        "keep_aspect_ratio_policy": (b"stretch",),
        "mode": (b"nearest", b"linear", b"cubic"),
        "nearest_mode": tuple(map(str.encode, sampling.ROUNDINGS)),
    },
    "RMSNormalization": _STASH,
    "RNN": _recurrent(b"Tanh"),
    "RoiAlign": {
        "coordinate_transformation_mode": (b"half_pixel", b"output_half_pixel"),
        "mode": (b"avg",),
    },
    "ScatterElements": _SCATTER,
    "ScatterND": _SCATTER,
    "SimplifiedLayerNormalization": _STASH,
    "SpaceToDepth": {"mode": (b"DCR", b"CRD")},
    "Split": {"num_outputs": ()},
    "TensorScatter": {"mode": (b"linear", b"circular")},
    "Upsample": {"mode": (b"nearest", b"linear")},
    "com.microsoft::FusedConv": {**_PADDING, "activation": (*fusions.ACTIVATIONS, b"Clip")},
    "com.microsoft::FusedGemm": {"activation": tuple(fusions.ACTIVATIONS)},
}


def is_trusted(op: str, opset: int, attributes: Attributes) -> bool:
    if catalogue.key(op, opset) not in catalogue.KERNELS:
        return False
    if attributes.get("auto_pad", b"NOTSET") != b"NOTSET" and attributes.keys() & {
        "dilations",
        "pads",
    }:
        return False  # onnxruntime rejects these, or ignores them
    types, only = signature(op, opset).attributes, ONLY.get(op, {})
    return all(
        type(value) is types.get(name) and (name not in only or value in only[name])
        for name, value in attributes.items()
    )
