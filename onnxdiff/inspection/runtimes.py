"""What each onnxruntime release can load, and what ties a model to a vendor or a device."""

from collections.abc import Mapping
from typing import NamedTuple


class Release(NamedTuple):
    """The first release with these highest versions."""

    version: str
    ir: int
    opset: int
    ml_opset: int

    def loads(self, ir_version: int, opset: Mapping[str, int]) -> bool:
        return (
            ir_version <= self.ir
            and opset.get("ai.onnx", 1) <= self.opset
            and opset.get("ai.onnx.ml", 1) <= self.ml_opset
        )


RELEASES = [
    Release("1.6", 7, 13, 2),
    Release("1.8", 7, 14, 2),
    Release("1.9", 8, 15, 2),
    Release("1.11", 8, 16, 2),
    Release("1.12", 8, 17, 3),
    Release("1.14", 8, 18, 3),
    Release("1.15", 9, 19, 3),
    Release("1.17", 9, 20, 4),
    Release("1.18", 10, 21, 5),
    Release("1.21", 10, 22, 5),
    Release("1.23", 11, 23, 5),
    Release("1.24", 13, 25, 5),
    Release("1.25", 13, 26, 5),
    Release("1.32", 14, 28, 5),
]

STANDARD_DOMAINS = {"", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training"}

# In the default domain, yet known only to onnxruntime, or known to it at any opset.
ONNXRUNTIME_ONLY = {
    *("SimplifiedLayerNormalization", "MemcpyFromHost", "MemcpyToHost", "Affine", "Crop"),
    *("DynamicSlice", "GRUUnit", "GivenTensorFill", "ImageScaler", "ParametricSoftplus"),
    *("Scale", "ScaledTanh", "DisentangledAttention_TRT", "EfficientNMS_TRT"),
    *("MultilevelCropAndResize_TRT", "PyramidROIAlign_TRT"),
}
ONNXRUNTIME_AT_ANY_OPSET = {"LayerNormalization", "MeanVarianceNormalization", "ThresholdedRelu"}

# By operator or by domain.
HARDWARE = {
    "com.microsoft.nchwc": "the CPU type of the machine that optimized it",
    "com.ms.internal.nhwc": "a provider that wants channels last, such as WebGPU",
    "com.microsoft::NhwcConv": "a GPU provider: there is no CPU kernel",
    "com.microsoft::EPContext": "the provider, SDK and device that compiled it",
    "com.microsoft::MatMulNBits (prepacked)": "one generation of CUDA devices",
}


def oldest_release(ir_version: int, opset: Mapping[str, int]) -> Release | None:
    return next((release for release in RELEASES if release.loads(ir_version, opset)), None)
