"""What is known of a value at fixed sizes, and what onnx infers from that for one op."""

from collections.abc import Hashable
from math import prod

import msgspec
import numpy as np
from onnx import NodeProto, TypeProto, helper, numpy_helper, shape_inference

from onnxdiff.evaluate import kernels
from onnxdiff.evaluate.runner import Runner
from onnxdiff.inspection import dtypes, schemas
from onnxdiff.inspection.dtypes import Array, DType
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.tensors import Shape
from onnxdiff.ir.graph import Op, Value

SMALL = 1 << 14  # elements: larger contents are not followed
_SMALL_FLOATS = 8
_SHAPED_BY_SHAPES = {"Add", "Sub", "Mul", "Div", "Pow", "Gather", "Concat", "Cast", "Conv", "Where"}


class Fact(msgspec.Struct, eq=False):
    """Equal facts are one object. `is_assumed` if a size had to be made up on the way."""

    shape: Shape
    dtype: DType
    contents: Array | None
    is_assumed: bool

    @property
    def size(self) -> int:
        return prod(self.shape)

    def stand_in(self) -> Array:
        """The contents, or else zeros that take no memory."""
        if self.contents is not None:
            return self.contents
        return np.broadcast_to(np.zeros((), self.dtype.numpy), self.shape)


_Inferred = list[tuple[tuple[int | None, ...], DType] | None]
Facts = list[Fact | None]


class Tracer:
    """Shared by all traces, so that a layer that repeats is worked out once."""

    def __init__(self, evaluator: Runner) -> None:
        self.runner = evaluator
        self.steps: dict[Hashable, Facts] = {}
        self._facts: dict[Hashable, Fact] = {}
        self._types: dict[Hashable, TypeProto] = {}
        self._nodes: dict[Hashable, NodeProto] = {}

    def fact(self, shape: Shape, kind: DType, contents: Array | None, is_assumed: bool) -> Fact:
        kind = dtypes.FLOAT if kind.is_float and kind.bits < 32 else kind
        key = (shape, kind.code, None if contents is None else contents.tobytes(), is_assumed)
        if key not in self._facts:
            self._facts[key] = Fact(shape, kind, contents, is_assumed)
        return self._facts[key]

    def of_constant(self, value: Value) -> Fact | None:
        if (view := value.constant) is None:
            return None
        if value.key not in self._facts:
            is_small = view.size <= (_SMALL_FLOATS if view.dtype.is_float else SMALL)
            try:
                contents = view.values() if is_small and view.dtype.bits else None
            except UnreadableError:
                contents = None
            self._facts[value.key] = self.fact(view.shape, view.dtype, contents, False)
        return self._facts[value.key]

    def infer(self, op: Op, operands: Facts) -> _Inferred:
        kind, attributes = op.kind, op.kind.attributes
        if kind.op == "ConstantOfShape":
            (shape, fill), operands = operands, operands[:1]
            if shape and fill and shape.contents is not None and shape.contents.min(initial=0) >= 0:
                return [(tuple(shape.contents.ravel().tolist()), fill.dtype)]
        if not (schema := schemas.schema(kind.op, kind.opset)):
            return [None] * kind.outputs
        names = [f"i{slot}" if fact else "" for slot, fact in enumerate(operands)]
        results = [f"o{index}" for index in range(kind.outputs)]
        given = {name: fact for name, fact in zip(names, operands, strict=True) if fact}
        types = {name: self._type(fact) for name, fact in given.items()}
        data = {
            name: numpy_helper.from_array(fact.contents)
            for name, fact in given.items()
            if fact.contents is not None
            and len(fact.shape) < 2
            and kind.op not in _SHAPED_BY_SHAPES
        }
        try:
            if (key := (kind, *names)) not in self._nodes:
                self._nodes[key] = kernels.node_proto(
                    kind.op, kind.opset, attributes, names, results
                )
            found = shape_inference.infer_node_outputs(schema, self._nodes[key], types, data)
        except Exception:  # the kernel will say whether the node can run at all
            return [None] * kind.outputs
        shapes = [_sizes(found.get(name)) for name in results]
        if kind.op == "ConstantOfShape" and shapes[0]:
            shapes = [(shapes[0][0], op.outputs[0].dtype)]
        return shapes

    def _type(self, fact: Fact) -> TypeProto:
        if (key := (fact.dtype.code, fact.shape)) not in self._types:
            self._types[key] = helper.make_tensor_type_proto(*key)
        return self._types[key]


def _sizes(found: TypeProto | None) -> tuple[tuple[int | None, ...], DType] | None:
    if found is None or not (tensor := found.tensor_type).HasField("shape"):
        return None
    dims = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
    return None if any(dim and dim < 0 for dim in dims) else (dims, dtypes.dtype(tensor.elem_type))
