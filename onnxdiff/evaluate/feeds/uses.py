"""Follows an input through the nodes that only move or rescale its values, to where they count."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from onnxdiff.inspection.graph import Node
from onnxdiff.inspection.index import GraphIndex, carries
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.ports import Dim, port
from onnxdiff.inspection.tensors import Tensor
from onnxdiff.ir import traits


class Use(NamedTuple):
    """A node that reads `gain * input + shift` as its operand number `position`.

    The methods that take a name look at another operand of that node.
    """

    graph: GraphIndex
    node: Node
    position: int
    gain: float
    shift: float
    call: Use | None  # of the function that the node is in

    @property
    def operand(self) -> tuple[str, int]:
        return self.node.op.rpartition("::")[2], self.position

    def as_input(self, value: float) -> float:
        """The input value that arrives here as `value`."""
        return (value - self.shift) / self.gain

    def scalar(self, position: int) -> float | None:
        if position >= len(self.node.inputs):
            return None
        tensor = self.constant(self.node.inputs[position])
        try:
            is_number = tensor is not None and tensor.size == 1 and tensor.dtype.bits
            return float(tensor.values().real.flat[0]) if tensor and is_number else None
        except UnreadableError:
            return None

    def constant(self, name: str) -> Tensor | None:
        graph, origin = self.origin(name, _converts)
        return graph.constant(origin)

    def shape(self, name: str) -> tuple[Dim, ...] | None:
        """The shape of a stored or a declared tensor."""
        graph, origin = self.origin(name)
        if tensor := graph.constant(origin):
            return tensor.shape
        return port(graph.declarations[origin]).shape if origin in graph.declarations else None

    def is_range(self, name: str) -> bool:
        graph, origin = self.origin(name, _moves)
        return (node := graph.producer(origin)) is not None and node.op == "Range"

    def origin(self, name: str, through: Callable[[str], bool] = carries) -> tuple[GraphIndex, str]:
        """As `GraphIndex.origin`, and on from a function's input to what the call passes."""
        graph, name = self.graph.origin(name, through)
        if self.call and not graph.parent:
            passed = dict(zip(graph.graph.inputs, self.call.node.inputs, strict=False))
            if name in passed:
                return self.call.origin(passed[name], through)
        return graph, name


def uses_of(model: Model, name: str) -> list[Use]:
    return list(_follow(model, model.index, name, None))


def _follow(model: Model, graph: GraphIndex, name: str, call: Use | None) -> Iterator[Use]:
    pending = [(graph, name, call.gain if call else 1.0, call.shift if call else 0.0)]
    seen = set[Node]()
    while pending:
        graph, name, gain, shift = pending.pop()
        for inner, node in graph.readers(name):
            for position in [at for at, operand in enumerate(node.inputs) if operand == name]:
                yield (use := Use(inner, node, position, gain, shift, call))
                function = model.function_called_by(node)
                if function and not model.recursive_functions:
                    for formal in function.body.inputs[position : position + 1]:
                        yield from _follow(model, model.indexes[function.body], formal, use)
                elif node not in seen and (step := _step(use)):
                    seen.add(node)
                    passed_on = gain * step[0], shift * step[0] + step[1]
                    pending += [(inner, output, *passed_on) for output in node.outputs]


def _converts(op: str) -> bool:
    return carries(op) and not traits.of(op).is_quantized


def _moves(op: str) -> bool:
    """Whether the values of its first operand reach its result."""
    is_also = op in ("Pad", "Dropout", "ai.onnx.ml::ArrayFeatureExtractor")
    return traits.of(op).picks or _converts(op) or is_also


def _step(use: Use) -> tuple[float, float] | None:
    """The gain and shift with which a node passes its operand on, if it does."""
    op, position = use.node.op, use.position
    if op == "Concat" or (_moves(op) if position == 0 else op == "Where"):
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
