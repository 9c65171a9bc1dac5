"""The normal form: one flat dataflow graph, with functions and subgraphs opened up."""

from collections.abc import Hashable
from enum import IntEnum
from typing import NamedTuple

import msgspec

from onnxdiff.inspection.dtypes import DType
from onnxdiff.inspection.graph import Attributes, Node
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Tensor
from onnxdiff.ir.encodings import Encoding
from onnxdiff.ir.views.basic import View
from onnxdiff.ir.views.quantized import code_range

OUTPUT = "(output)"  # reads one output of the model
ENTER = "(enter)"  # produces the inputs of a Loop or Scan body
INDEXING = {"Gather", "GatherElements", "GatherND", "ScatterND", "ScatterElements"}


class Role(IntEnum):
    """What a value depends on, at most."""

    CONSTANTS = 0
    SHAPES = 1
    DATA = 2


class Rounding(NamedTuple):
    """A loss of precision on an edge: a narrowing Cast, or a quantize and dequantize pair."""

    encoding: Encoding
    scale: tuple[float, ...] = ()
    zero: tuple[float, ...] = ()
    layout: tuple[int, ...] = ()

    @property
    def limits(self) -> tuple[float, float] | None:
        """The range that a fixed, per-tensor scale clips to."""
        if len(self.scale) != 1:
            return None
        low, high = (
            (code - self.zero[0]) * self.scale[0] for code in code_range(self.encoding.dtype)
        )
        return low, high


class Kind(msgspec.Struct, eq=False):
    """An operator with its attributes. Both models share one object for each distinct kind."""

    op: str
    opset: int
    attributes: Attributes
    outputs: int
    typed_by: list[int | DType | None]  # for each output: like that input, this type, or unknown
    role: Role | None  # of its outputs, whatever the inputs
    is_pure: bool


class Value(msgspec.Struct, eq=False):
    """A tensor. One with a `root` is that tensor seen through Casts or quantization."""

    name: str
    dtype: DType
    role: Role = Role.DATA
    producer: "Op | None" = None
    constant: View | None = None
    key: Hashable = None  # equal for constants, and for edges, that are sure to be equal
    root: "Value | None" = None
    roundings: tuple[Rounding, ...] = ()
    users: "list[Op]" = []
    partner: "Value | None" = None  # what the other model computes in its place

    def __repr__(self) -> str:  # the default one would print the whole graph
        return f"Value({self.name!r})"


class Op(msgspec.Struct, eq=False):
    kind: Kind
    inputs: list[Value | None]
    outputs: list[Value]
    edges: list[Value | None] | None  # the inputs as read, if any is not its own root
    sources: tuple[Node, ...]  # the nodes of the model that it stands for
    is_conditional: bool
    is_base: bool = False
    position: int = -1
    partner: "Op | None" = None

    def __repr__(self) -> str:
        return f"Op({self.op}, {self.outputs})"

    @property
    def op(self) -> str:
        return self.kind.op

    @property
    def label(self) -> str:
        return self.sources[0].label if self.sources else self.outputs[0].name

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def edge(self, slot: int) -> Value | None:
        return (self.edges or self.inputs)[slot] if slot < len(self.inputs) else None

    def roundings(self, slot: int) -> tuple[Rounding, ...]:
        return edge.roundings if (edge := self.edge(slot)) else ()


class Usage(NamedTuple):
    """Nodes of the model that are one operator, with the same attributes, on the same types.

    An absent operand has the type None, and one that cannot be worked out is UNDEFINED.
    """

    op: str
    opset: int  # the version that the model imports for the operator's domain
    attributes: Attributes  # as the first of the nodes states them
    inputs: tuple[DType | None, ...]
    outputs: tuple[DType, ...]
    nodes: list[Node]  # also those inside subgraphs and called functions


class Form(msgspec.Struct):
    """`ops` are in dataflow order."""

    model: Model
    inputs: dict[str, Value]
    outputs: dict[str, Op]
    ops: list[Op]
    copies: dict[Tensor, Tensor]  # each large tensor that repeats another, and that other
    absorbed: dict[Node, str]  # nodes that left no op: "duplicate", "constant" or "no-op"
    bad_scales: dict[str, str]  # of activations: a tensor's name, and what is wrong
    usages: list[Usage]  # before any lowering

    def keep_only(self, outputs: list[Op], is_base: bool) -> None:
        """Drops the ops that these do not depend on, and links each value to its users."""
        needed: set[Op | None] = set(outputs)
        for op in reversed(self.ops):
            if op in needed:
                for value in op.inputs:
                    if value is not None:
                        needed.add(value.producer)
        self.ops = [op for op in self.ops if op in needed]
        for position, op in enumerate(self.ops):
            op.position, op.is_base = position, is_base
            for value in op.inputs:
                if value is not None and (not value.users or value.users[-1] is not op):
                    value.users.append(op)
