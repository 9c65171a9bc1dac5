"""Follows an input through the nodes that only move or rescale its values, to where they count."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.ports import Dim, port
from onnxdiff.inspection.tensors import Tensor

_CONVERTS = {"Identity", "Cast", "CastLike"}
_KEEPS_SHAPE = _CONVERTS | {"QuantizeLinear", "DequantizeLinear"}
_MOVES_FIRST_INPUT = _CONVERTS | {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice"),
    *("Split", "Gather", "Pad", "Dropout", "ai.onnx.ml::ArrayFeatureExtractor"),
}


class Use(NamedTuple):
    """A node that reads `gain * input + shift` as its operand number `position`."""

    scope: "Scope"
    node: Node
    position: int
    gain: float
    shift: float

    @property
    def operand(self) -> tuple[str, int]:
        return self.node.op.rpartition("::")[2], self.position

    def as_input(self, value: float) -> float:
        """The input value that arrives here as `value`."""
        return (value - self.shift) / self.gain

    def scalar(self, position: int) -> float | None:
        inputs = self.node.inputs
        return self.scope.scalar(inputs[position]) if position < len(inputs) else None


class Scope:
    """The main graph, or one call of a function, with its subgraphs."""

    def __init__(
        self, model: Model, graph: Graph, call: "tuple[Scope, Node] | None" = None
    ) -> None:
        self._model, self._graph, self._call = model, graph, call
        self._graphs = list(graph.walk())
        self._constants = {n: t for g in self._graphs for n, t in g.initializers.items()}
        self._producers: dict[str, Node] = {}
        self._readers: dict[str, list[tuple[Node, int]]] = defaultdict(list)
        for node in [node for inner in self._graphs for node in inner.nodes]:
            for name in node.outputs:
                self._producers[name] = node
            for position, name in enumerate(node.inputs):
                self._readers[name].append((node, position))

    def uses(self, name: str, gain: float = 1.0, shift: float = 0.0) -> Iterator[Use]:
        pending, seen = [(name, gain, shift)], {name, ""}
        while pending:
            name, gain, shift = pending.pop()
            for node, position in self._readers.get(name, ()):
                use = Use(self, node, position, gain, shift)
                yield use
                function = self._model.function_called_by(node)
                if function and not self._model.recursive_functions:
                    inner = Scope(self._model, function.body, (self, node))
                    for formal in function.body.inputs[position : position + 1]:
                        yield from inner.uses(formal, gain, shift)
                elif step := _step(use):
                    fresh = [output for output in node.outputs if output not in seen]
                    seen.update(fresh)
                    pending += [(o, gain * step[0], shift * step[0] + step[1]) for o in fresh]

    def scalar(self, name: str) -> float | None:
        scope, origin = self.origin(name, _CONVERTS)
        tensor = scope.constant(origin)
        try:
            is_number = tensor is not None and tensor.size == 1 and tensor.dtype.bits
            return float(tensor.values().real.flat[0]) if tensor and is_number else None
        except UnreadableError:
            return None

    def constant(self, name: str) -> Tensor | None:
        if (node := self._producers.get(name)) and node.op == "Constant":
            return value if isinstance(value := node.attributes.get("value"), Tensor) else None
        return self._constants.get(name)

    def shape(self, name: str) -> tuple[Dim, ...] | None:
        """The shape of a stored or a declared tensor."""
        scope, origin = self.origin(name)
        if tensor := scope.constant(origin):
            return tensor.shape
        for graph in scope._graphs:
            for info in [*graph.proto.input, *graph.proto.value_info]:
                if not isinstance(info, str) and info.name == origin:
                    return port(info).shape
        return None

    def is_range(self, name: str) -> bool:
        scope, origin = self.origin(name, _MOVES_FIRST_INPUT)
        return origin in scope._producers and scope._producers[origin].op == "Range"

    def origin(self, name: str, through: set[str] = _KEEPS_SHAPE) -> "tuple[Scope, str]":
        seen = set()
        while (node := self._producers.get(name)) and node.op in through and node.inputs:
            if name in seen:
                break
            seen.add(name)
            name = node.inputs[0]
        if self._call and name in self._graph.inputs:
            caller, node = self._call
            if (position := self._graph.inputs.index(name)) < len(node.inputs):
                return caller.origin(node.inputs[position], through)
        return self, name


def _step(use: Use) -> tuple[float, float] | None:
    """The gain and shift with which a node passes its operand on, if it does."""
    op, position = use.node.op, use.position
    if op == "Concat" or (op in _MOVES_FIRST_INPUT if position == 0 else op == "Where"):
        return 1.0, 0.0
    if op not in ("Add", "Sub", "Mul", "Div") or position > 1:
        return None
    other = use.scalar(1 - position)
    if not other or not 1e-12 < abs(other) < 1e12:
        return None
    if op == "Add":
        return 1.0, other
    if op == "Sub":
        return (-1.0, other) if position else (1.0, -other)
    if op == "Mul":
        return other, 0.0
    return None if position else (1 / other, 0.0)
