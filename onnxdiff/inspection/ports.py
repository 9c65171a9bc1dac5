"""A model's inputs and outputs, as a caller sees them."""

import re

import msgspec
from onnx import TensorShapeProto, TypeProto, ValueInfoProto

from onnxdiff.inspection import dtypes

type Dim = int | str | None  # a size, a symbol, or an unnamed dynamic axis

_INVENTED_SYMBOL = re.compile(r"unk__\d+|\?|None|")


class Port(msgspec.Struct, frozen=True):
    """`dtype` is "FLOAT", or such as "sequence(map(INT64, FLOAT))".

    `shape` is that of the innermost tensor: empty for a scalar, and None if the rank is unknown.
    """

    name: str
    dtype: str
    shape: tuple[Dim, ...] | None

    @property
    def is_optional(self) -> bool:
        return self.dtype.startswith("optional(")

    @property
    def shape_text(self) -> str:
        if self.shape is None:
            return "(any rank)"
        return f"[{', '.join('?' if dim is None else str(dim) for dim in self.shape)}]"

    @property
    def type_text(self) -> str:
        return f"{self.dtype} {self.shape_text}"

    def contradicts(self, other: Port) -> bool:
        """Whether no value fits both."""
        if self.dtype != other.dtype and dtypes.UNDEFINED.name not in self.dtype + other.dtype:
            return True
        if self.shape is None or other.shape is None:
            return False
        sizes = zip(self.shape, other.shape, strict=False)
        is_resized = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
        return is_resized or len(self.shape) != len(other.shape)


def port(info: ValueInfoProto) -> Port:
    return Port(info.name, *_describe(info.type))


def _describe(kind: TypeProto) -> tuple[str, tuple[Dim, ...] | None]:
    match which := kind.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type":
            tensor = getattr(kind, which)
            name = dtypes.dtype(tensor.elem_type).name
            shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
            return (name if which == "tensor_type" else f"sparse({name})"), shape
        case "sequence_type" | "optional_type":
            element, shape = _describe(getattr(kind, which).elem_type)
            return f"{which.removesuffix('_type')}({element})", shape
        case "map_type":
            element, shape = _describe(kind.map_type.value_type)
            return f"map({dtypes.dtype(kind.map_type.key_type).name}, {element})", shape
        case "opaque_type":
            return f"opaque({kind.opaque_type.domain}::{kind.opaque_type.name})", None
    return dtypes.UNDEFINED.name, None


def _dim(dim: TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if _INVENTED_SYMBOL.fullmatch(dim.dim_param) else dim.dim_param
