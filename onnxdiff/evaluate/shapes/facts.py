"""What is known of a value at fixed sizes, and what onnx infers from that for one op."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache
from math import prod

import msgspec
import numpy as np
from onnx import NodeProto, TypeProto, checker, helper, numpy_helper, shape_inference

from onnxdiff.evaluate import kernels
from onnxdiff.evaluate.kernels.catalogue import FITS_ITS_OPERANDS
from onnxdiff.evaluate.kernels.operands import broadcast
from onnxdiff.evaluate.kernels.sequences import sequence
from onnxdiff.evaluate.runner import Runner
from onnxdiff.inspection import dtypes, schemas
from onnxdiff.inspection.dtypes import Array, DType
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.tensors import Shape
from onnxdiff.ir.canonical import REVIEWED_OPSET
from onnxdiff.ir.graph import Op, Value
from onnxdiff.ir.refusals import RejectedError

SMALL = 1 << 14  # elements: larger contents are not followed
_SMALL_FLOATS = 8  # enough for the scales of a Resize
_NOT_INFERRED = (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError)


class ShapeFact(msgspec.Struct, eq=False, frozen=True):
    """Equal facts are one object. `is_assumed` if a size had to be made up on the way."""

    shape: Shape
    dtype: DType
    contents: Array | None
    is_assumed: bool
    items: tuple[ShapeFact, ...] | None = None  # of a sequence

    @property
    def size(self) -> int:
        return prod(self.shape) if self.items is None else sum(item.size for item in self.items)

    @property
    def is_numeric(self) -> bool:
        return bool(self.dtype.bits) or self.items is not None

    def stand_in(self) -> Array:
        """The contents, or else zeros that take no memory."""
        if self.items is not None:
            return sequence([item.stand_in() for item in self.items])
        if self.contents is not None:
            return self.contents
        return np.broadcast_to(np.zeros((), self.dtype.computed_as), self.shape)


type Operands = Sequence[ShapeFact | None]
type Inferred = tuple[tuple[int | None, ...], DType]


class Tracer:
    """Shared by all traces, so that a layer that repeats is worked out once."""

    def __init__(self, runner: Runner | None = None) -> None:
        self.runner = runner or Runner()
        self.steps: dict[Hashable, Operands] = {}
        self.of_constant = cache(self._of_constant)
        self._facts: dict[Hashable, ShapeFact] = {}
        self._types: dict[Hashable, TypeProto] = {}
        self._nodes: dict[Hashable, NodeProto] = {}

    def fact(
        self,
        shape: Shape,
        kind: DType,
        contents: Array | None = None,
        is_assumed: bool = False,
        items: tuple[ShapeFact, ...] | None = None,
    ) -> ShapeFact:
        kind = dtypes.FLOAT if kind.is_float and kind.bits < 32 else kind
        key = shape, kind.code, None if contents is None else contents.tobytes(), is_assumed, items
        if key not in self._facts:
            self._facts[key] = ShapeFact(shape, kind, contents, is_assumed, items)
        return self._facts[key]

    def of_array(self, array: Array, has_contents: bool, is_assumed: bool) -> ShapeFact:
        if array.dtype != object:
            contents = array if has_contents else None
            return self.fact(array.shape, dtypes.of_array(array), contents, is_assumed)
        items = tuple(self.of_array(item, has_contents, is_assumed) for item in array)
        return self.fact(array.shape, dtypes.UNDEFINED, None, is_assumed, items)

    def _of_constant(self, value: Value | None) -> ShapeFact | None:
        if value is None or (view := value.constant) is None:
            return None
        if (known := self._facts.get(value.key)) is None:
            is_small = view.size <= (_SMALL_FLOATS if view.dtype.is_float else SMALL)
            try:
                contents = view.values() if is_small and view.dtype.bits else None
            except UnreadableError:
                contents = None
            known = self._facts[value.key] = self.fact(view.shape, view.dtype, contents)
        return known

    def infer(self, op: Op, operands: Operands) -> list[Inferred | None]:
        kind, first = op.kind, operands[0] if operands else None
        unknown: list[Inferred | None] = [None] * kind.outputs
        if first is None or any(fact and fact.items is not None for fact in operands):
            return unknown if operands else self._by_onnx(op, operands) or unknown
        if kind.op == "ConstantOfShape" and first.contents is not None:
            shape = tuple(first.contents.ravel().tolist())
            return [(shape, op.outputs[0].dtype)] if min(shape, default=0) >= 0 else unknown
        if kind.traits.keeps_shape:  # with a mean and a deviation second and third, if any
            shapes = [first.shape, *[(*first.shape[:-1], 1)] * 2, first.shape]
            return [(shape, first.dtype) for shape in shapes[: kind.outputs]]
        if kind.traits.is_elementwise and (sizes := _plainly_broadcast(op, operands)) is not None:
            return [(sizes, first.dtype)]
        return self._by_onnx(op, operands) or unknown

    def _by_onnx(self, op: Op, operands: Operands) -> list[Inferred | None] | None:
        kind, traits = op.kind, op.traits
        if not (schema := schemas.schema(kind.op, kind.opset)):
            return None
        operands = operands[:1] if kind.op == "ConstantOfShape" else operands
        names = [f"i{slot}" if fact else "" for slot, fact in enumerate(operands)]
        results = [f"o{index}" for index in range(kind.outputs)]
        given = {name: fact for name, fact in zip(names, operands, strict=True) if fact}
        types = {name: self._type(fact) for name, fact in given.items()}
        needs_contents = not (traits.is_elementwise or traits.is_layer or traits.indexes)
        data = {
            name: numpy_helper.from_array(fact.contents)
            for name, fact in given.items()
            if needs_contents and fact.contents is not None and len(fact.shape) < 2
        }
        if (key := (kind, *names)) not in self._nodes:
            self._nodes[key] = kernels.node_proto(
                kind.op, kind.opset, kind.attributes, names, results
            )
        try:
            found = shape_inference.infer_node_outputs(schema, self._nodes[key], types, data)
        except _NOT_INFERRED:  # the kernel will say whether the node can run at all
            return None
        shapes = [_sizes(found.get(name)) for name in results]
        if kind.op == "ConstantOfShape" and shapes[0]:
            return [(shapes[0][0], op.outputs[0].dtype)]
        return shapes

    def _type(self, fact: ShapeFact) -> TypeProto:
        if (key := (fact.dtype.code, fact.shape)) not in self._types:
            self._types[key] = helper.make_tensor_type_proto(*key)
        return self._types[key]


def _plainly_broadcast(op: Op, operands: Operands) -> Shape | None:
    """Half of all ops are arithmetic on floats, and asking onnx takes ten times as long."""
    is_plain = op.kind.opset == REVIEWED_OPSET and op.kind.typed_by == [0]
    is_plain &= op.op not in FITS_ITS_OPERANDS
    facts = [fact for fact in operands if fact and fact.dtype is dtypes.FLOAT]
    if is_plain and len(facts) == len(operands):
        with suppress(RejectedError):
            return broadcast(*(fact.shape for fact in facts))
    return None


def _sizes(found: TypeProto | None) -> Inferred | None:
    if found is None or not (tensor := found.tensor_type).HasField("shape"):
        return None
    dims = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
    return None if any(dim and dim < 0 for dim in dims) else (dims, dtypes.dtype(tensor.elem_type))
