"""Gives each distinct operator and attribute set one Kind, so that identity compares them."""

from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

from onnx import TensorProto, defs

from onnxdiff.inspection import dtypes, schemas
from onnxdiff.inspection.dtypes import DType
from onnxdiff.inspection.graph import Attributes
from onnxdiff.inspection.runtimes import ONNXRUNTIME_ONLY
from onnxdiff.inspection.tensors import Tensor
from onnxdiff.ir import traits
from onnxdiff.ir.canonical import REVIEWED_OPSET, canonical
from onnxdiff.ir.graph import Kind, Origin
from onnxdiff.ir.views.duplicates import digest

_in_use: WeakValueDictionary[Hashable, Kind] = WeakValueDictionary()


def kind_of(op: str, opset: int, attributes: Attributes, outputs: int) -> Kind:
    """`opset` and `attributes` are canonical already."""
    # By repr, so that NaN equals itself.
    spelled = repr([(name, by_value(attributes[name])) for name in sorted(attributes)])
    if (kind := _in_use.get(key := (op, opset, outputs, spelled))) is None:
        schema, nature = schemas.schema(op, opset), traits.of(op)
        is_known = bool(schema) or op.startswith("com.microsoft") or op in ONNXRUNTIME_ONLY
        is_pure = is_known and not nature.is_random
        origin = Origin.SHAPES if nature.measures else None if is_pure else Origin.DATA
        typed_by = [_typed_by(op, schema, attributes, index) for index in range(outputs)]
        kind = _in_use[key] = Kind(
            op, opset, attributes, outputs, nature, typed_by, origin, is_pure
        )
    return kind


def standard(
    op: str, attributes: Attributes, outputs: int = 1, opset: int = REVIEWED_OPSET
) -> Kind:
    """The kind of a node that a lowering or an edit makes."""
    found = canonical(op, 1 if "::" in op else opset, attributes, outputs)
    return kind_of(op, found.opset, found.attributes, outputs)


def by_value(value: Any) -> Any:
    if isinstance(value, tuple) and value and isinstance(value[0], Tensor):
        return tuple(map(digest, value))
    return digest(value) if isinstance(value, Tensor) else value


def _typed_by(
    op: str, schema: defs.OpSchema | None, attributes: Attributes, index: int
) -> int | DType | None:
    if op == "ConstantOfShape":
        return 1
    stated = attributes.get("to") or attributes.get("dtype") or attributes.get("output_dtype")
    if schema is None or not schema.outputs or traits.of(op).is_control:
        return None
    if isinstance(stated, int):
        return dtypes.dtype(stated)
    output = schema.outputs[min(index, len(schema.outputs) - 1)]
    allowed = schemas.allowed_types(schema, output)
    if len(allowed) == 1 and (only := allowed[0]).startswith("tensor("):
        return dtypes.dtype(TensorProto.DataType.Value(only[7:-1].upper()))
    alike = (slot for slot, given in enumerate(schema.inputs) if given.type_str == output.type_str)
    return 1 if op == "DequantizeLinear" else next(alike, None)
