"""What produces, reads, stores or declares each tensor, so that a name means one thing."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property

from onnx import FunctionProto, GraphProto, ValueInfoProto

from onnxdiff.inspection.graph import Graph, Node, named_subgraphs
from onnxdiff.inspection.tensors import Tensor

type Located = tuple[GraphIndex, Node]

_CARRIERS = {"Identity", "Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"}


def carries(op: str) -> bool:
    """Whether its result is its first operand, at most in another encoding."""
    return op.removeprefix("com.microsoft::") in _CARRIERS


class GraphIndex:
    """One graph at its place in the model. Each table is built when it is first asked for.

    `path` has an entry for each enclosing subgraph or function. A method that takes a name finds
    the tensor that the name means in this graph, which may be an outer graph's.
    """

    def __init__(
        self, graph: Graph, path: tuple[str, ...] = (), parent: GraphIndex | None = None
    ) -> None:
        self.graph, self.path, self.parent = graph, path, parent
        self.children = {
            node: [
                GraphIndex(inner, (*path, f"{node.label}.{name}"), self)
                for name, inner in subgraphs.items()
            ]
            for node in graph.nodes
            if node.attributes and (subgraphs := named_subgraphs(node.attributes))
        }

    def walk(self) -> Iterator[GraphIndex]:
        yield self
        for children in self.children.values():
            for child in children:
                yield from child.walk()

    def nodes(self, by_dataflow: bool = False) -> Iterator[Located]:
        """Each node, followed by those of its subgraphs."""
        for node in self.graph.sorted_nodes() if by_dataflow else self.graph.nodes:
            yield self, node
            for child in self.children.get(node, ()):
                yield from child.nodes(by_dataflow)

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.graph.nodes for name in node.outputs if name}

    @cached_property
    def given(self) -> set[str]:
        return {*self.graph.inputs, *self.graph.initializers}

    @cached_property
    def declarations(self) -> dict[str, ValueInfoProto]:
        return declarations(self.graph.proto)

    def defines(self, name: str) -> bool:
        return name in self.given or name in self.producers

    def home_of(self, name: str) -> GraphIndex:
        """The graph that defines `name`, or the outermost if none does."""
        return self.parent.home_of(name) if self.parent and not self.defines(name) else self

    def producer(self, name: str) -> Node | None:
        return self.home_of(name).producers.get(name)

    def readers(self, name: str) -> list[Located]:
        """In file order. A node also reads what its subgraphs return unchanged."""
        return self.home_of(name)._readers.get(name, [])

    def constant(self, name: str) -> Tensor | None:
        """An initializer, or the value of a Constant node."""
        if (node := self.producer(name)) and node.op == "Constant":
            return value if isinstance(value := node.attributes.get("value"), Tensor) else None
        return self.home_of(name).graph.initializers.get(name)

    def origin(self, name: str, through: Callable[[str], bool] = carries) -> tuple[GraphIndex, str]:
        """The tensor that `name` comes from, as the first operand of such operators alone."""
        home, seen = self.home_of(name), set[Node]()
        while (node := home.producers.get(name)) and through(node.op) and node.inputs:
            if node in seen:
                break
            seen.add(node)
            home = home.home_of(name := node.inputs[0])
        return home, name

    @cached_property
    def _readers(self) -> dict[str, list[Located]]:
        """Of this graph's tensors, and of the outer ones that it uses."""
        readers: dict[str, list[Located]] = defaultdict(list)
        for node in self.graph.nodes:
            located = self, node
            for name in node.inputs:
                if not (found := readers[name]) or found[-1] is not located:
                    found.append(located)
            for child in self.children.get(node, ()):
                for name in child.graph.outputs:
                    if not child.defines(name) and located not in readers[name]:
                        readers[name].append(located)
                for name, inner in child._readers.items():
                    if not child.defines(name):
                        readers[name] += inner
        readers.pop("", None)
        return readers


def declarations(graph: GraphProto | FunctionProto) -> dict[str, ValueInfoProto]:
    """A port's type overrules a `value_info` of the same name."""
    ports = [*graph.output, *graph.input] if isinstance(graph, GraphProto) else []
    return {info.name: info for info in [*graph.value_info, *ports] if info.HasField("type")}
