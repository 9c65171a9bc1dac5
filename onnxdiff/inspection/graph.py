"""A thin index over a graph. It accepts any graph, valid or not."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from sys import intern
from types import MappingProxyType
from typing import Any, NamedTuple

import msgspec
import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto

from onnxdiff.inspection.storage import Storage
from onnxdiff.inspection.tensors import Tensor

# Numbers, bytes, Tensors, Graphs, tuples of those, or References.
type Attributes = Mapping[str, Any]
NO_ATTRIBUTES: Attributes = MappingProxyType({})

_PLAIN_FIELDS = {AttributeProto.INT: "i", AttributeProto.FLOAT: "f", AttributeProto.STRING: "s"}
_LIST_FIELDS = {
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
}
_CONSTANT_TYPES: dict[str, tuple[type, type]] = {
    "value_float": (float, np.float32),
    "value_int": (int, np.int64),
    "value_string": (bytes, object),
}


class Reference(NamedTuple):
    """An attribute whose value comes from the node that calls the function."""

    name: str


class Node(msgspec.Struct, eq=False, gc=False):
    op: str  # "Conv", or "com.microsoft::Attention" outside the default domain
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: Attributes
    siblings: Sequence[NodeProto]  # not its own proto, whose wrapper would outweigh the node
    position: int

    @property
    def proto(self) -> NodeProto:
        return self.siblings[self.position]

    @property
    def domain(self) -> str:
        return self.op.rpartition("::")[0]

    @property
    def label(self) -> str:
        """The name that a user would search for."""
        return self.name or next(filter(None, self.outputs), self.op)

    def subgraphs(self) -> list[Graph]:
        graphs = []
        for value in self.attributes.values():
            if type(value) is Graph:
                graphs.append(value)
            elif type(value) is tuple and value and type(value[0]) is Graph:
                graphs += value
        return graphs

    def reads(self) -> list[str]:
        """Its inputs, and the outer tensors that its subgraphs use."""
        graphs = self.subgraphs() if self.attributes else ()
        return [*filter(None, self.inputs), *(n for graph in graphs for n in graph.free_names())]


class Graph(msgspec.Struct, eq=False):
    """A graph, a subgraph or a function's body. A Constant node's tensor is its `value`."""

    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]
    initializers: dict[str, Tensor]
    proto: GraphProto | FunctionProto

    def walk(self) -> Iterator[Graph]:
        """This graph and every subgraph inside it."""
        yield self
        for node in self.nodes:
            if node.attributes:
                for graph in node.subgraphs():
                    yield from graph.walk()

    def weight_names(self) -> set[str]:
        """Its initializers and the outputs of its Constant nodes."""
        constants = [name for node in self.nodes if node.op == "Constant" for name in node.outputs]
        return {*self.initializers, *constants}

    def free_names(self) -> list[str]:
        """The tensors that it reads and does not define."""
        defined = {*self.inputs, *self.initializers}
        defined.update(name for node in self.nodes for name in node.outputs)
        read = [name for node in self.nodes for name in node.reads()] + self.outputs
        return [name for name in dict.fromkeys(read) if name not in defined]

    def dataflow_order(self) -> list[Node]:
        """Producers before consumers, else in file order. Nodes on a cycle are left out."""
        producer = {name: i for i, node in enumerate(self.nodes) for name in node.outputs}
        waiting, consumers = [0] * len(self.nodes), defaultdict(list)
        for index, node in enumerate(self.nodes):
            for source in {producer[name] for name in node.reads() if name in producer}:
                waiting[index] += 1
                consumers[source].append(index)
        ready, ordered = [index for index, count in enumerate(waiting) if not count], []
        while ready:
            ordered.append(self.nodes[index := heapq.heappop(ready)])
            for consumer in consumers[index]:
                waiting[consumer] -= 1
                if not waiting[consumer]:
                    heapq.heappush(ready, consumer)
        return ordered

    def sorted_nodes(self) -> list[Node]:
        """In dataflow order, with the nodes on or after a cycle last."""
        return list(dict.fromkeys(self.dataflow_order() + self.nodes))


class Function(NamedTuple):
    body: Graph
    defaults: Attributes
    opsets: dict[str, int]


def names_read_in(graphs: Sequence[Graph]) -> set[str]:
    read = {name for graph in graphs for node in graph.nodes for name in node.inputs}
    return read.union(*(graph.outputs for graph in graphs))


def operator_key(domain: str, op_type: str) -> str:
    return f"{domain}::{op_type}" if domain and domain != "ai.onnx" else op_type


def opset_versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


def index_graph(proto: GraphProto, storage: Storage) -> Graph:
    initializers = {(name := entry.name): storage.add(entry, name) for entry in proto.initializer}
    for sparse in proto.sparse_initializer:
        initializers[sparse.values.name] = storage.add_sparse(sparse, sparse.values.name)
    inputs, outputs = ([port.name for port in ports] for ports in (proto.input, proto.output))
    return Graph(_index_nodes(proto.node, storage), inputs, outputs, initializers, proto)


def index_function(proto: FunctionProto, storage: Storage) -> Function:
    body = Graph(_index_nodes(proto.node, storage), proto.input[:], proto.output[:], {}, proto)
    defaults = {a.name: attribute_value(a, a.name, storage) for a in proto.attribute_proto}
    return Function(body, defaults, opset_versions(proto.opset_import))


def attribute_value(proto: AttributeProto, name: str, storage: Storage | None = None) -> Any:
    """`name` is given to a tensor inside. With no `storage`, only plain values are decoded."""
    kind = proto.type
    if proto.ref_attr_name:
        return Reference(proto.ref_attr_name)
    if kind in _PLAIN_FIELDS:
        return getattr(proto, _PLAIN_FIELDS[kind])
    if kind in _LIST_FIELDS:
        return tuple(getattr(proto, _LIST_FIELDS[kind])[:])
    if storage is None:
        return None
    match kind:
        case AttributeProto.TENSOR:
            return storage.add(proto.t, name)
        case AttributeProto.TENSORS:
            return tuple(storage.add(tensor, name) for tensor in proto.tensors)
        case AttributeProto.SPARSE_TENSOR:
            return storage.add_sparse(proto.sparse_tensor, name)
        case AttributeProto.SPARSE_TENSORS:
            return tuple(storage.add_sparse(tensor, name) for tensor in proto.sparse_tensors)
        case AttributeProto.GRAPH:
            return index_graph(proto.g, storage)
        case AttributeProto.GRAPHS:
            return tuple(index_graph(graph, storage) for graph in proto.graphs)
        case AttributeProto.TYPE_PROTO:
            return proto.tp.SerializeToString(deterministic=True)
    return proto.SerializeToString(deterministic=True)


def named_subgraphs(attributes: Attributes) -> dict[str, Graph]:
    """Those in a list are named as `branches[0]` is."""
    found = {}
    for name, value in attributes.items():
        if type(value) is Graph:
            found[name] = value
        elif type(value) is tuple and value and type(value[0]) is Graph:
            found |= {f"{name}[{index}]": graph for index, graph in enumerate(value)}
    return found


def nested(graph: GraphProto) -> Iterator[GraphProto]:
    """As `Graph.walk`, for a graph that is not indexed."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
                for inner in attribute.graphs or [attribute.g]:
                    yield from nested(inner)


def constant_array(key: str, value: Any) -> np.ndarray[Any, Any] | None:
    """The tensor that a Constant's `value_int`, `value_floats` or similar attribute stands for."""
    item, kind = _CONSTANT_TYPES.get(key.removesuffix("s"), (None, None))
    items = value if type(value) is tuple else [value]
    is_sound = kind is not None and set(map(type, items)) <= {item}  # else the checker reports it
    return np.array(value, kind) if is_sound else None


def _index_nodes(protos: Sequence[NodeProto], storage: Storage) -> list[Node]:
    nodes = []
    last = ""
    for position, proto in enumerate(protos):
        op = operator_key(domain, proto.op_type) if (domain := proto.domain) else proto.op_type
        inputs, outputs = proto.input[:], proto.output[:]
        if last in inputs:  # as in most nodes, which then need no second copy of the name
            inputs[inputs.index(last)] = last
        last = outputs[0] if outputs else ""
        node = Node(intern(op), proto.name, inputs, outputs, NO_ATTRIBUTES, protos, position)
        if attributes := proto.attribute:
            name = node.outputs[0] if node.outputs else node.name
            node.attributes = {a.name: attribute_value(a, name, storage) for a in attributes[:]}
            if op == "Constant":
                node.attributes = _as_one_value(node.attributes, name, storage)
            elif op == "com.microsoft::EPContext":
                node.attributes = _with_side_file(node.attributes, storage)
        nodes.append(node)
    return nodes


def _as_one_value(attributes: Attributes, name: str, storage: Storage) -> Attributes:
    for key, value in attributes.items():
        if isinstance(value, Tensor):
            return {"value": value}
        if (array := constant_array(key, value)) is not None:
            return {"value": storage.add_array(array, name)}
    return attributes


def _with_side_file(attributes: Attributes, storage: Storage) -> Attributes:
    """A compiled model in a file of its own is held as a tensor, and so compared by its bytes."""
    location = attributes.get("ep_cache_context")
    is_in_file = attributes.get("embed_mode") == 0 and attributes.get("main_context", 1)
    if is_in_file and isinstance(location, bytes) and location:
        content = storage.add_file(location.decode(errors="backslashreplace"))
        return {**attributes, "ep_cache_context": content or location}
    return attributes
