"""Adds ops to a flat graph, lowering each node and merging those that repeat another."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from msgspec.structs import force_setattr

from onnxdiff.debugging import internal_error
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array, DType
from onnxdiff.inspection.graph import NO_ATTRIBUTES, Attributes, Node
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.ir import kinds
from onnxdiff.ir.call import Call, Operands
from onnxdiff.ir.graph import Kind, Notes, Op, Origin, Rounding, Value
from onnxdiff.ir.refusals import DeclinedError
from onnxdiff.ir.views.basic import View, of_array

# Returns the node's outputs, or None if the node is canonical already. It may decline.
type Lowering = Callable[[Builder, Call], Sequence[Value] | None]


class Builder:
    def __init__(self, lowerings: Mapping[str, Lowering], overridable: set[str]) -> None:
        self.ops: list[Op] = []
        self.notes = Notes()
        self.sources: tuple[Node, ...] = ()  # of the ops that are being added
        self.is_conditional = False
        self.overridable = overridable  # constants that a caller can replace
        self._lowerings = lowerings
        self._emitted: dict[Hashable, Op] = {}
        self._producers: dict[Value, Op] = {}

    def lower(self, kind: Kind, inputs: Operands, names: Sequence[str]) -> Sequence[Value]:
        """Adds a node in its canonical form, or else as it is."""
        if lowering := self._lowerings.get(kind.op):
            sources, call = self.sources, Call(kind, inputs, names)
            try:
                if outputs := lowering(self, call):
                    call.require_accounted_for(len(outputs))
                    return outputs
            except (DeclinedError, UnreadableError) as reason:
                self.notes.declined |= dict.fromkeys(sources, str(reason))
            except Exception as error:
                self.notes.faults |= dict.fromkeys(sources, internal_error(error))
            self.sources = sources
        return self.emit(kind, inputs, names)

    def add(
        self, op: str, inputs: Operands, name: str, attributes: Attributes = NO_ATTRIBUTES
    ) -> Value:
        """Adds a one-output op of the latest opset."""
        return self.lower(kinds.standard(op, attributes), inputs, [name])[0]

    def emit(self, kind: Kind, inputs: Operands, names: Sequence[str]) -> Sequence[Value]:
        """Adds an op as it is, unless the graph has one that computes the same."""
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        origin, has_edges = Origin.CONSTANTS, False
        keys: list[Hashable] = []
        for value in inputs:
            if value is None:
                keys.append(None)
                continue
            keys.append(value.key or value)
            has_edges = has_edges or value.root is not None
            if value.origin > origin:
                origin = value.origin
        if kind.traits.commutes and len(inputs) == 2:
            if inputs[0] and inputs[1] and _precedence(inputs[0]) < _precedence(inputs[1]):
                inputs = inputs[::-1]
            keys.sort(key=hash)
        if twin := self._emitted.get(key := (kind, *keys)):
            force_setattr(twin, "is_conditional", twin.is_conditional and self.is_conditional)
            self.absorb("duplicate")
            return twin.outputs
        origin, outputs = origin if kind.origin is None else kind.origin, []
        for name, typed_by in zip(names, kind.typed_by, strict=False):
            if type(typed_by) is int:
                like = inputs[typed_by] if typed_by < len(inputs) else None
                typed_by = like.dtype if like else None
            outputs.append(Value(name, typed_by or dtypes.UNDEFINED, origin))  # type: ignore[arg-type]
        roots = [value and (value.root or value) for value in inputs] if has_edges else inputs
        edges, position = inputs if has_edges else None, len(self.ops)
        op = Op(kind, roots, outputs, edges, self.sources, self.is_conditional, position)
        if kind.is_pure:
            self._emitted[key] = op
        for value in outputs:
            self._producers[value] = op
        self.ops.append(op)
        return outputs

    def producer(self, value: Value, op: str | None = None) -> Op | None:
        """The op that computes `value`, if it is of that operator."""
        found = self._producers.get(value)
        return found if found and op in (None, found.kind.op) else None

    def set_type(self, value: Value, kind: DType) -> None:
        """For a new output whose schema does not tell its type."""
        force_setattr(value, "dtype", kind)

    def constant(self, view: View, name: str = "") -> Value:
        return Value(name or view.name, view.dtype, Origin.CONSTANTS, view, view.identity)

    def literal(self, array: Array) -> Value:
        return self.constant(of_array(array, self.sources[0].label if self.sources else ""))

    def fold(self, view: View, name: str) -> list[Value]:
        """The node being added is replaced by a view of a constant."""
        self.absorb("constant")
        return [self.constant(view, name)]

    def absorb(self, why: str) -> None:
        """The node being added leaves no op of its own."""
        for node in self.sources:
            self.notes.absorbed[node] = why

    def seen_as(self, value: Value, kind: DType, rounding: Rounding | None = None) -> Value:
        """An edge: `value` in another float type, perhaps rounded on the way."""
        root, roundings = value.root or value, value.roundings
        if rounding and (rounding,) != roundings[-1:]:
            roundings = (*roundings, rounding)
        if kind is root.dtype and not roundings:
            return root
        key = (root.key or root, kind.code, roundings)
        return Value(root.name, kind, root.origin, key=key, root=root, roundings=roundings)


def _precedence(value: Value) -> int:
    """Data comes first among commutative operands, and a stored constant last."""
    return -1 if (value.root or value).constant else value.origin
