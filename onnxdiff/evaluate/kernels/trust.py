"""Which nodes may be evaluated: those whose attributes the tests hold to onnxruntime."""

import numpy as np
from onnx import TensorProto

from onnxdiff.evaluate.kernels import catalogue, resizing, tabular
from onnxdiff.evaluate.kernels.signatures import signature
from onnxdiff.inspection.graph import Attributes

_TYPES = "FLOAT DOUBLE BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
_PLAIN_TYPES = tuple(map(TensorProto.DataType.Value, _TYPES.split()))

# The values that an attribute may have, if it is there.
type Choices = dict[str, tuple[object, ...]]

_PADDING: Choices = {"auto_pad": (b"NOTSET", b"SAME_UPPER", b"SAME_LOWER")}
_STASH: Choices = {"stash_type": (TensorProto.FLOAT,)}
_SCATTER: Choices = {"reduction": (b"none", b"add", b"mul", b"max", b"min")}


_RECURRENT: Choices = {
    **dict.fromkeys(["activation_alpha", "activation_beta"], ()),
    "direction": (b"forward", b"reverse", b"bidirectional"),
    "layout": (0,),
}
_FUSED = (b"HardSigmoid", b"LeakyRelu", b"Relu", b"Sigmoid", b"Tanh")
_WINDOW: Choices = {"output_datatype": (TensorProto.FLOAT,)}
_UNSHARED: Choices = {"past_present_share_buffer": (0,)}


ONLY: dict[str, Choices] = {
    "Attention": {
        "qk_matmul_output_mode": (0, 1, 2, 3),
        "softmax_precision": (TensorProto.FLOAT,),
    },
    "AveragePool": _PADDING,
    "BatchNormalization": {"training_mode": (0, 1)},
    "Cast": {"to": _PLAIN_TYPES, "saturate": (1,), "round_mode": (b"up",)},
    "Conv": _PADDING,
    "ConvInteger": _PADDING,
    "ConvTranspose": {**_PADDING, "output_shape": ()},
    "DepthToSpace": {"mode": (b"DCR", b"CRD")},
    "DequantizeLinear": {"output_dtype": (0, TensorProto.FLOAT)},
    "EyeLike": {"dtype": (TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64)},
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], _WINDOW),
    "Gelu": {"approximate": (b"none", b"tanh")},
    "GridSample": {
        "mode": (b"linear", b"bilinear", b"nearest"),
        "padding_mode": (b"zeros", b"border"),
    },
    "GroupNormalization": _STASH,
    "GRU": _RECURRENT,
    "LayerNormalization": _STASH,
    "LpNormalization": {"p": (1, 2)},
    "GlobalLpPool": {"p": (1, 2, 3)},
    "LpPool": {**_PADDING, "p": (1, 2, 3)},
    "LSTM": {**_RECURRENT, "input_forget": (0, 1)},
    "MaxPool": _PADDING,
    "MeanVarianceNormalization": {"epsilon": (float(np.float32(1e-9)),)},
    "Pad": {"mode": (b"constant", b"reflect", b"edge", b"wrap")},
    "QuantizeLinear": {
        "output_dtype": (0, TensorProto.INT8, TensorProto.UINT8),
        "precision": (0, TensorProto.FLOAT, TensorProto.FLOAT16),
    },
    "Range": _STASH,
    "Resize": {
        "antialias": (0, 1),
        "coordinate_transformation_mode": tuple(map(str.encode, resizing.COORDINATES)),
        "exclude_outside": (0, 1),
        "keep_aspect_ratio_policy": (b"stretch", b"not_larger", b"not_smaller"),
        "mode": (b"nearest", b"linear", b"cubic"),
        "nearest_mode": tuple(map(str.encode, resizing.ROUNDINGS)),
    },
    "RMSNormalization": _STASH,
    "RNN": _RECURRENT,
    "RoiAlign": {
        "coordinate_transformation_mode": (b"half_pixel", b"output_half_pixel"),
        "mode": (b"avg",),
    },
    "ScatterElements": _SCATTER,
    "ScatterND": _SCATTER,
    "SimplifiedLayerNormalization": _STASH,
    "SpaceToDepth": {"mode": (b"DCR", b"CRD")},
    "SplitToSequence": {"keepdims": (0, 1)},
    "TensorScatter": {"mode": (b"linear", b"circular")},
    "Upsample": {"mode": (b"nearest", b"linear")},
    "ai.onnx.ml::Normalizer": {"norm": tuple(map(str.encode, tabular.NORMS))},
    "com.microsoft::Attention": _UNSHARED,
    "com.microsoft::FusedConv": {**_PADDING, "activation": (*_FUSED, b"Clip", b"HardSwish")},
    "com.microsoft::FusedGemm": {
        "activation": (*_FUSED, b"Elu", b"Selu", b"Softplus", b"Softsign", b"ThresholdedRelu")
    },
    "com.microsoft::GroupQueryAttention": {
        **dict.fromkeys(["k_quant_type", "v_quant_type"], (b"NONE",)),
        **dict.fromkeys(["qk_output", "sliding_window_cache"], (0,)),
    },
    "com.microsoft::ProjectedAttention": _UNSHARED,
    "com.microsoft::RotaryEmbedding": {"is_packed_batching": (0,)},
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
