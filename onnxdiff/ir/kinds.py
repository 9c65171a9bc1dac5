"""Gives each distinct operator and attribute set one Kind, shared by both models."""

from collections.abc import Hashable
from typing import Any

from onnx import TensorProto, defs

from onnxdiff.inspection import dtypes, schemas
from onnxdiff.inspection.dtypes import DType
from onnxdiff.inspection.graph import Attributes
from onnxdiff.inspection.tensors import Tensor
from onnxdiff.ir.graph import ENTER, OUTPUT, Kind, Role
from onnxdiff.ir.views.duplicates import digest

_RANDOM = {*schemas.RANDOM, "Dropout"}


class Kinds:
    def __init__(self) -> None:
        self._known: dict[Hashable, Kind] = {}

    def get(self, op: str, opset: int, attributes: Attributes, outputs: int) -> Kind:
        # By repr, so that NaN equals itself.
        spelled = repr([(name, by_value(attributes[name])) for name in sorted(attributes)])
        if (key := (op, opset, outputs, spelled)) not in self._known:
            schema = schemas.schema(op, opset)
            is_pure = op not in _RANDOM and bool(schema or op.startswith("com.microsoft"))
            role = Role.SHAPES if op in ("Shape", "Size") else None if is_pure else Role.DATA
            typed_by = [_typed_by(op, schema, attributes, index) for index in range(outputs)]
            self._known[key] = Kind(op, opset, attributes, outputs, typed_by, role, is_pure)
        return self._known[key]

    def marker(self, op: str, outputs: int, **attributes: Any) -> Kind:
        assert op in (ENTER, OUTPUT)
        return self.get(op, 0, attributes, outputs)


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
    if schema is None or not schema.outputs or op in ("If", "Loop", "Scan"):
        return None
    if isinstance(stated, int):
        return dtypes.dtype(stated)
    output = schema.outputs[min(index, len(schema.outputs) - 1)]
    if len(output.types) == 1 and (only := next(iter(output.types))).startswith("tensor("):
        return dtypes.dtype(TensorProto.DataType.Value(only[7:-1].upper()))
    alike = (slot for slot, given in enumerate(schema.inputs) if given.type_str == output.type_str)
    return 1 if op == "DequantizeLinear" else next(alike, None)
