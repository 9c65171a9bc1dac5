"""The flat graph: one dataflow graph, with functions and subgraphs opened up. It never changes."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import msgspec

from onnxdiff.inspection.dtypes import DType
from onnxdiff.inspection.graph import Attributes, Node
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Tensor
from onnxdiff.ir.encodings import Encoding
from onnxdiff.ir.traits import OUTPUT, Traits
from onnxdiff.ir.views.basic import View
from onnxdiff.ir.views.quantized import code_range

INTERNAL = " (internal)"  # ends the name of a value that the model itself never holds


class Origin(IntEnum):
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
        low, high = code_range(self.encoding.dtype)
        return (low - self.zero[0]) * self.scale[0], (high - self.zero[0]) * self.scale[0]


class Kind(msgspec.Struct, eq=False, frozen=True, weakref=True):
    """An operator with its attributes. All graphs share one object for each distinct kind."""

    op: str
    opset: int
    attributes: Attributes
    outputs: int
    traits: Traits
    typed_by: list[int | DType | None]  # for each output: like that input, this type, or unknown
    origin: Origin | None  # of its outputs, whatever the inputs
    is_pure: bool


class Value(msgspec.Struct, eq=False, frozen=True, gc=False):
    """A tensor. One with a `root` is an edge: that tensor seen through Casts or quantization."""

    name: str
    dtype: DType
    origin: Origin = Origin.DATA
    constant: View | None = None
    key: Hashable = None  # equal for constants, and for edges, that are sure to be equal
    root: Value | None = None
    roundings: tuple[Rounding, ...] = ()

    def __repr__(self) -> str:
        return f"Value({self.name!r})"

    @property
    def label(self) -> str:
        """The name that a user would search for."""
        return self.name.removesuffix(INTERNAL)


class Op(msgspec.Struct, eq=False, frozen=True, gc=False):
    kind: Kind
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    edges: Sequence[Value | None] | None  # the inputs as read, if any is not its own root
    sources: tuple[Node, ...]  # the nodes of the model that it stands for
    is_conditional: bool  # in a branch or a loop, so it may not run
    position: int  # grows in dataflow order

    def __repr__(self) -> str:
        return f"Op({self.op}, {self.outputs})"

    @property
    def op(self) -> str:
        return self.kind.op

    @property
    def traits(self) -> Traits:
        return self.kind.traits

    @property
    def origin(self) -> Origin:
        return self.outputs[0].origin

    @property
    def label(self) -> str:
        return self.sources[0].label if self.sources else self.outputs[0].name

    @property
    def operands(self) -> Sequence[Value]:
        inputs = self.inputs
        return [value for value in inputs if value] if None in inputs else inputs  # type: ignore[return-value]

    def input(self, slot: int) -> Value | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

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


class Notes(msgspec.Struct):
    """What came to light while a model was flattened."""

    copies: dict[Tensor, Tensor] = {}  # each large tensor that repeats another, and that other
    absorbed: dict[Node, str] = {}  # nodes that left no op: "duplicate", "constant" or "no-op"
    bad_scales: dict[str, str] = {}  # of activations: a tensor's name, and what is wrong
    declined: dict[Node, str] = {}  # nodes that a lowering left as they are, and why
    faults: dict[Node, str] = {}  # nodes on which a lowering had an internal error


class FlatGraph:
    """`ops` are in dataflow order."""

    def __init__(
        self,
        model: Model,
        inputs: Mapping[str, Value],
        ops: Sequence[Op],
        notes: Notes,
        usages: list[Usage],
    ) -> None:
        self.model, self.inputs, self.ops = model, inputs, tuple(ops)
        self.notes, self.usages = notes, usages

    @cached_property
    def outputs(self) -> dict[str, Op]:
        return {op.outputs[0].name: op for op in self.ops if op.kind.op == OUTPUT}

    @cached_property
    def producers(self) -> dict[Value, Op]:
        return producers_in(self.ops)

    @cached_property
    def readers(self) -> dict[Value, list[Op]]:
        return readers_in(self.ops)

    @cached_property
    def members(self) -> frozenset[Op]:
        return frozenset(self.ops)

    def with_ops(self, ops: Sequence[Op]) -> FlatGraph:
        return FlatGraph(self.model, self.inputs, ops, self.notes, self.usages)

    def needed_for(self, wanted: Iterable[Op]) -> FlatGraph:
        """The graph without the ops that the `wanted` ones do not depend on."""
        needed: set[Value | None] = {op.outputs[0] for op in wanted}
        kept = []
        for op in reversed(self.ops):
            if not needed.isdisjoint(op.outputs):
                needed.update(op.inputs)
                kept.append(op)
        return self.with_ops(kept[::-1])


def producers_in(ops: Iterable[Op]) -> dict[Value, Op]:
    return {value: op for op in ops for value in op.outputs}


def readers_in(ops: Iterable[Op]) -> dict[Value, list[Op]]:
    readers: dict[Value, list[Op]] = {}
    for op in ops:
        for value in op.inputs:
            if value is None:
                continue
            if (known := readers.get(value)) is None:
                readers[value] = [op]
            elif known[-1] is not op:
                known.append(op)
    return readers


def cone(values: Iterable[Value], step_back: Callable[[Value], Op | None]) -> list[Op]:
    """The ops that compute `values`, in dataflow order, as far back as `step_back` leads."""
    found: set[Op] = set()
    waiting = list(values)
    while waiting:
        if (op := step_back(waiting.pop())) and op not in found:
            found.add(op)
            waiting += op.operands
    return in_order(found)


def in_order(ops: Iterable[Op]) -> list[Op]:
    return sorted(ops, key=lambda op: op.position)
