"""Adds ops to a normal form, merging those that repeat another."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import DType
from onnxdiff.inspection.graph import NO_ATTRIBUTES, Attributes, Node
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.ir.canonical import REVIEWED_OPSET, canonical
from onnxdiff.ir.graph import Kind, Op, Role, Rounding, Value
from onnxdiff.ir.kinds import Kinds
from onnxdiff.ir.views.basic import View

Operands = list[Value | None]

COMMUTATIVE = {"Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min", "Sum", "Mean"} | {
    f"Bitwise{op}" for op in ("And", "Or", "Xor")
}


class Call(NamedTuple):
    """A node whose inputs are resolved, on its way into the form."""

    kind: Kind
    inputs: Operands
    names: Sequence[str]

    def given(self, slot: int) -> Value | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def input(self, slot: int) -> Value:
        if (value := self.given(slot)) is None:
            raise ValueError(f"input {slot} is absent")
        return value

    def view(self, slot: int) -> View:
        if (view := self.input(slot).constant) is None:
            raise ValueError(f"input {slot} is not a constant")
        return view


# Returns the node's outputs. None, or a ValueError, leaves the node as it is.
Lowering = Callable[["Builder", Call], list[Value] | None]
# What a node that is not of the expected form, or not even valid, can raise in a lowering.
NOT_APPLICABLE = (
    ValueError,
    LookupError,
    TypeError,
    ArithmeticError,
    AttributeError,
    UnreadableError,
)


class Builder:
    def __init__(self, kinds: Kinds, lowerings: dict[str, Lowering]) -> None:
        self.kinds, self._lowerings = kinds, lowerings
        self.ops: list[Op] = []
        self.sources: tuple[Node, ...] = ()  # of the ops that are being added
        self.is_conditional = False
        self.overridable: set[str] = set()  # constants that a caller can replace
        self.absorbed: dict[Node, str] = {}
        self.bad_scales: dict[str, str] = {}
        self._emitted: dict[Hashable, Op] = {}

    def lower(self, kind: Kind, inputs: Operands, names: Sequence[str]) -> list[Value]:
        if lowering := self._lowerings.get(kind.op):
            sources = self.sources
            try:
                if outputs := lowering(self, Call(kind, inputs, names)):
                    return outputs
            except NOT_APPLICABLE:
                self.sources = sources
        return self.emit(kind, inputs, names)

    def add(
        self, op: str, inputs: Operands, name: str, attributes: Attributes = NO_ATTRIBUTES
    ) -> Value:
        """Adds a one-output op of the latest opset."""
        return self.lower(self.kind(op, attributes), inputs, [name])[0]

    def kind(
        self, op: str, attributes: Attributes, outputs: int = 1, opset: int = REVIEWED_OPSET
    ) -> Kind:
        found = canonical(op, 1 if "::" in op else opset, attributes, outputs)
        return self.kinds.get(op, found.opset, found.attributes, outputs)

    def emit(self, kind: Kind, inputs: Operands, names: Sequence[str]) -> list[Value]:
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        role, has_edges = Role.CONSTANTS, False
        keys: list[Hashable] = []
        for value in inputs:
            if value is None:
                keys.append(None)
                continue
            keys.append(value.key or value)
            has_edges = has_edges or value.root is not None
            if value.role > role:
                role = value.role
        if kind.op in COMMUTATIVE and len(inputs) == 2:
            if inputs[0] and inputs[1] and _rank(inputs[0]) < _rank(inputs[1]):
                inputs = inputs[::-1]
            key = (kind, *sorted(keys, key=hash))
        else:
            key = (kind, *keys)
        if kind.is_pure and (twin := self._emitted.get(key)):
            twin.is_conditional &= self.is_conditional
            self.absorb("duplicate")
            return twin.outputs
        roots = [value and (value.root or value) for value in inputs] if has_edges else inputs
        op = Op(kind, roots, [], inputs if has_edges else None, self.sources, self.is_conditional)
        role = role if kind.role is None else kind.role
        for name, typed_by in zip(names, kind.typed_by, strict=False):
            if type(typed_by) is int:
                like = inputs[typed_by] if typed_by < len(inputs) else None
                typed_by = like.dtype if like else None
            op.outputs.append(Value(name, typed_by or dtypes.UNDEFINED, role, op))  # type: ignore[arg-type]
        self._emitted[key] = op
        self.ops.append(op)
        return op.outputs

    def constant(self, view: View, name: str = "") -> Value:
        return Value(name or view.name, view.dtype, Role.CONSTANTS, None, view, view.identity)

    def fold(self, view: View, name: str) -> list[Value]:
        """The node being added is replaced by a view of a constant."""
        self.absorb("constant")
        return [self.constant(view, name)]

    def absorb(self, why: str) -> None:
        """The node being added leaves no op of its own."""
        for node in self.sources:
            self.absorbed[node] = why

    def seen_as(self, value: Value, kind: DType, rounding: Rounding | None = None) -> Value:
        root, roundings = value.root or value, value.roundings
        if rounding and (rounding,) != roundings[-1:]:
            roundings = (*roundings, rounding)
        if kind is root.dtype and not roundings:
            return root
        key = (root.key or root, kind.code, roundings)
        return Value(root.name, kind, root.role, key=key, root=root, roundings=roundings)


def _rank(value: Value) -> int:
    """Data comes first among commutative operands, and a stored constant last."""
    return -1 if (value.root or value).constant else value.role
