"""One model, opened: its skeleton, its graph index and its lazy tensors."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

from onnx import ValueInfoProto

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection import limits, schemas
from onnxdiff.inspection.graph import (
    Function,
    Graph,
    Node,
    index_function,
    index_graph,
    names_read_in,
    operator_key,
    opset_versions,
)
from onnxdiff.inspection.index import GraphIndex
from onnxdiff.inspection.parse import parse
from onnxdiff.inspection.storage import Storage
from onnxdiff.sources.file import ModelFile

type FunctionKey = tuple[str, str]  # the operator, and its overload


class Model:
    """In `proto`, large and external tensors are stubs. `skeleton` is its bytes."""

    def __init__(self, source: ModelFile) -> None:
        self.source = source
        self._derived: dict[Callable[[Model], Any], Any] = {}
        try:
            self.proto, skeleton = parse(source)
            self.storage = Storage(source, skeleton.spans)
            self.graph = index_graph(self.proto.graph, self.storage)
            self.functions: dict[FunctionKey, Function] = {
                (operator_key(f.domain, f.name), f.overload): index_function(f, self.storage)
                for f in self.proto.functions
            }
            # IR versions before 3 have no imports, and imply opset 1.
            self.opsets = opset_versions(self.proto.opset_import) or {"": 1}
            self.callable_functions = {
                key: function
                for key, function in self.functions.items()
                if not schemas.is_registered(key[0], self.opsets)
            }
            for training in self.proto.training_info:
                index_graph(training.initialization, self.storage)
                index_graph(training.algorithm, self.storage)
            self.recursive_functions: list[str] = []
            self.called_functions: set[FunctionKey] = set()  # also by way of other functions
            self._follow_calls()
        except limits.LimitError as error:
            raise OnnxdiffError(f"{source.label}: {error}") from None
        for tensor in self.storage.external_protos:
            del tensor.external_data[:]
            tensor.external_data.add(key="location", value="#")
        stubbed = self.storage.external_protos
        self.skeleton = self.proto.SerializeToString() if stubbed else skeleton.content

    def derived[T](self, function: Callable[[Model], T]) -> T:
        """`function(self)`, worked out once and kept for as long as the model."""
        if function not in self._derived:
            self._derived[function] = function(self)
        return cast(T, self._derived[function])

    @cached_property
    def graphs(self) -> list[Graph]:
        """The main graph and its subgraphs."""
        return [index.graph for index in self.index.walk()]

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes of the main graph and its subgraphs, but not those of function bodies."""
        return [node for graph in self.graphs for node in graph.nodes]

    @cached_property
    def read_names(self) -> set[str]:
        """The tensors that a node reads or a graph returns, outside function bodies."""
        return names_read_in(self.graphs)

    @cached_property
    def function_graphs(self) -> list[Graph]:
        return [graph for function in self.functions.values() for graph in function.body.walk()]

    @cached_property
    def index(self) -> GraphIndex:
        return GraphIndex(self.graph)

    @cached_property
    def indexes(self) -> dict[Graph, GraphIndex]:
        """That of the main graph, then that of each function's body."""
        bodies = {
            function.body: GraphIndex(function.body, (f"{name}:{overload}" if overload else name,))
            for (name, overload), function in self.functions.items()
        }
        return {self.graph: self.index, **bodies}

    @cached_property
    def declarations(self) -> dict[str, ValueInfoProto]:
        """The declared type of each tensor that has one. An outer graph's name comes first."""
        indexes = reversed(list(self.index.walk()))
        return {name: info for index in indexes for name, info in index.declarations.items()}

    @cached_property
    def operator_histogram(self) -> Counter[str]:
        return Counter([node.op for node in self.nodes])

    @cached_property
    def operators_everywhere(self) -> set[str]:
        in_functions = {node.op for graph in self.function_graphs for node in graph.nodes}
        return in_functions.union(self.operator_histogram)

    @cached_property
    def required_inputs(self) -> list[str]:
        return [name for name in self.graph.inputs if name not in self.graph.initializers]

    @cached_property
    def overridable_inputs(self) -> list[str]:
        """Inputs with a default. Before IR 4 every initializer is listed, and none can be fed."""
        listed = [name for name in self.graph.inputs if name in self.graph.initializers]
        return listed if self.proto.ir_version >= 4 else []

    def function_called_by(self, node: Node) -> Function | None:
        """onnxruntime ignores a function that has the name of one of its operators."""
        return self.callable_functions.get((node.op, node.proto.overload))

    def _follow_calls(self) -> None:
        """Notes which functions are called or recursive, and refuses too large an expansion."""
        measured: dict[int, tuple[int, int] | None] = {}

        def measure(graph: Graph, depth: int) -> tuple[int, int]:
            """Its node count and call depth, once every call is inlined."""
            limits.require_within(limits.CALL_DEPTH, depth, "the nesting of functions")
            measured[id(graph)] = None
            count = height = 0
            for node in graph.nodes:
                called = self.function_called_by(node)
                for inner in node.subgraphs() + ([called.body] if called else []):
                    if id(inner) not in measured:
                        measure(inner, depth + 1)
                    if (size := measured[id(inner)]) is None:
                        self.recursive_functions.append(node.op)
                    else:
                        count, height = count + size[0], max(height, size[1] + 1)
            limits.require_within(limits.CALL_DEPTH, height, "the nesting of functions")
            measured[id(graph)] = size = (count + len(graph.nodes), height)
            return size

        count = measure(self.graph, 0)[0] if self.functions else len(self.nodes)
        limits.require_within(limits.NODES, count, "the node count, with functions expanded")
        self.called_functions = {k for k, f in self.functions.items() if id(f.body) in measured}
        for function in self.functions.values():
            if id(function.body) not in measured:  # onnxruntime rejects recursion there too
                measure(function.body, 0)
