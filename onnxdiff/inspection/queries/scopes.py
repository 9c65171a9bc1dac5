"""Each graph of a model with its place in the model, so that a name means one tensor."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from onnxdiff.inspection.graph import Graph, Node, named_subgraphs
from onnxdiff.inspection.model import Model


class Scope:
    def __init__(self, graph: Graph, path: tuple[str, ...], parent: "Scope | None") -> None:
        self.graph, self.path, self.parent = graph, path, parent
        self.children = {
            node: [
                Scope(inner, (*path, f"{node.label}.{name}"), self)
                for name, inner in named_subgraphs(node.attributes).items()
            ]
            for node in graph.nodes
            if node.attributes and node.subgraphs()
        }

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.graph.nodes for name in node.outputs if name}

    @cached_property
    def defined(self) -> set[str]:
        return {*self.graph.inputs, *self.graph.initializers, *self.producers}

    def home_of(self, name: str) -> "Scope":
        """The scope that defines `name`, or the outermost if none does."""
        return self if name in self.defined or not self.parent else self.parent.home_of(name)

    def walk(self) -> Iterator["Scope"]:
        yield self
        for children in self.children.values():
            for child in children:
                yield from child.walk()

    def nodes(self, by_dataflow: bool = False) -> Iterator[tuple["Scope", Node]]:
        """Each node, followed by those of its subgraphs."""
        for node in sorted_nodes(self.graph) if by_dataflow else self.graph.nodes:
            yield self, node
            for child in self.children.get(node, ()):
                yield from child.nodes(by_dataflow)

    def consumers(self, name: str) -> list[tuple["Scope", Node]]:
        """The nodes that read this scope's tensor, here or in a subgraph."""
        return self._readers.get(name, [])

    @cached_property
    def _readers(self) -> dict[str, list[tuple["Scope", Node]]]:
        readers = defaultdict(list)
        for scope, node in self.nodes():
            # A node also reads what its subgraphs return unchanged.
            returned = [
                name
                for child in scope.children.get(node, ())
                for name in child.graph.outputs
                if name not in child.defined
            ]
            for name in dict.fromkeys(node.inputs + returned):
                if name and scope.home_of(name) is self:
                    readers[name].append((scope, node))
        return readers


def roots(model: Model) -> list[Scope]:
    """The main graph, then the body of each local function."""
    bodies = [
        Scope(function.body, (f"{name}:{overload}" if overload else name,), None)
        for (name, overload), function in model.functions.items()
    ]
    return [Scope(model.graph, (), None), *bodies]


def sorted_nodes(graph: Graph) -> list[Node]:
    """In dataflow order, with the nodes on or after a cycle last."""
    return list(dict.fromkeys(graph.dataflow_order() + graph.nodes))
