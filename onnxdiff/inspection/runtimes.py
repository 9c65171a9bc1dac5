"""What each onnxruntime release can load, and what ties a model to a vendor or a device."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from onnxdiff.words import dtype_name

if TYPE_CHECKING:
    from onnxdiff.inspection.model import Model

type Version = tuple[int, ...]

ADDITIONS = Path(__file__).with_name("additions.json")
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
    "com.microsoft::EPContext": "the provider, SDK and device that compiled it",
    "com.microsoft::MatMulNBits (prepacked)": "one generation of CUDA devices",
}


def oldest_release(ir_version: int, opset: Mapping[str, int]) -> Release | None:
    return next((release for release in RELEASES if release.loads(ir_version, opset)), None)


def release_at(version: Version) -> Release:
    return [release for release in RELEASES if parsed(release.version) <= version][-1]


def parsed(version: str) -> Version:
    return tuple(map(int, version.split(".")))


def feature(op: str, detail: str) -> str:
    """A way to use an operator: with an attribute, a value of one, an input or a type of weight."""
    return f"{op} with {detail}"


def operator_of(feature: str) -> str:
    return feature.partition(" with ")[0]


@cache
def first_releases() -> dict[str, str]:
    """The release that added each vendor operator, and each later way to use an operator.

    It is an extract of the targets' table for onnxruntime, and needs no types but the weights'.
    """
    added = msgspec.json.decode(ADDITIONS.read_bytes())
    return {name: release for release, names in added.items() for name in names}


def late_features(model: Model) -> dict[str, str]:
    """Those of `first_releases` that the model uses, and that came after the records start."""
    known = {name: r for name, r in first_releases().items() if r != VENDOR_RECORDS_START}
    dated = model.operators_everywhere.intersection(map(operator_of, known))
    used = set(_features(model, dated)) if dated else set()
    return {name: known[name] for name in sorted(used & known.keys())}


def _features(model: Model, operators: set[str]) -> Iterator[str]:
    graphs = [*model.graphs, *model.function_graphs]
    weights = {name: t.dtype for graph in graphs for name, t in graph.initializers.items()}
    for node in (node for graph in graphs for node in graph.nodes if node.op in operators):
        yield node.op
        for name, value in node.attributes.items():
            yield feature(node.op, name)
            if type(value) is int:
                yield feature(node.op, f"{name}={value}")
        for slot, name in enumerate(node.inputs):
            yield feature(node.op, f"input {slot}")  # even an empty one is too many
            if name in weights:
                yield feature(node.op, f"{dtype_name(weights[name].name)} as input {slot}")


def vendor_releases(operators: Iterable[str]) -> dict[str, str]:
    """`first_releases` of those `operators` that are on record."""
    used = sorted(op for op in operators if op.startswith(VENDOR))
    return {op: first_releases()[op] for op in used if op in first_releases()}


class Oldest(NamedTuple):
    """The oldest onnxruntime that loads a model. Both are None if no known release does.

    They differ where the records of an operator start, and as text it is the one that is sure.
    """

    at_least: str | None
    at_most: str | None

    @property
    def rank(self) -> Version:
        return parsed(self.at_least or f"{RELEASES[-1].version}.1")

    def __str__(self) -> str:
        return f"{self.at_most}+" if self.at_most else f"later than {RELEASES[-1].version}"


def oldest(
    ir_version: int,
    opset: Mapping[str, int],
    operators: Iterable[str],
    features: Mapping[str, str] | None = None,
) -> Oldest:
    if not (release := oldest_release(ir_version, opset)):
        return Oldest(None, None)
    needed = {release.version, *vendor_releases(operators).values(), *(features or {}).values()}
    certain = needed - {VENDOR_RECORDS_START}
    return Oldest(max(certain, key=parsed), max(needed, key=parsed))
