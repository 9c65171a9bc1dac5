"""What each onnxruntime release can load, and what ties a model to a vendor or a device."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

Version = tuple[int, ...]

VENDOR = "com.microsoft::"
VENDOR_RECORDS_START = "1.16"  # an operator that this release has may be older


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


def parsed(version: str) -> Version:
    return tuple(map(int, version.split(".")))


@cache
def first_releases() -> dict[str, str]:
    """The release that added each com.microsoft operator, or else `VENDOR_RECORDS_START`."""
    added = msgspec.json.decode(Path(__file__).with_name("vendor_operators.json").read_bytes())
    return {VENDOR + op: release for release, ops in added.items() for op in ops}


def vendor_releases(operators: Iterable[str]) -> dict[str, str]:
    """`first_releases` of those `operators` that are on record."""
    used = sorted(op for op in operators if op.startswith(VENDOR))
    return {op: first_releases()[op] for op in used if op in first_releases()}


class Oldest(NamedTuple):
    """The oldest onnxruntime that loads a model. Both are None if no known release does."""

    at_least: str | None
    at_most: str | None

    @property
    def rank(self) -> Version:
        return parsed(self.at_least or f"{RELEASES[-1].version}.1")

    def __str__(self) -> str:
        if self.at_least is None:
            return f"later than {RELEASES[-1].version}"
        if self.at_least == RELEASES[0].version:
            return f"{self.at_most} or older"
        if self.at_least == self.at_most:
            return self.at_least
        return f"between {self.at_least} and {self.at_most}"


def oldest(ir_version: int, opset: Mapping[str, int], operators: Iterable[str]) -> Oldest:
    if not (release := oldest_release(ir_version, opset)):
        return Oldest(None, None)
    needed = {release.version, *vendor_releases(operators).values()}
    certain = needed - {VENDOR_RECORDS_START}
    return Oldest(max(certain, key=parsed), max(needed, key=parsed))
