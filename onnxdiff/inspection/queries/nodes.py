"""Lists nodes, and finds what is connected to a node or a tensor."""

from collections.abc import Iterable, Sequence

from msgspec.structs import asdict

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.graph import Node
from onnxdiff.inspection.index import GraphIndex, Located
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.queries.attributes import attributes
from onnxdiff.inspection.queries.records import (
    Link,
    Neighbourhood,
    NodeAnswer,
    NodeInfo,
    NodeList,
    Uses,
    UsesAnswer,
)
from onnxdiff.inspection.queries.shapes import Shapes
from onnxdiff.words import code, suggestion


def list_nodes(
    model: Model, ops: Sequence[str] = (), by_dataflow: bool = False, functions: bool = False
) -> NodeList:
    """An entry of `ops` is an operator, with or without its domain, or a whole domain."""
    indexes = list(model.indexes.values())[: None if functions else 1]
    found = [pair for index in indexes for pair in index.nodes(by_dataflow)]
    if ops:
        known = {name for _, node in found for name in _operator_names(node)}
        for op in ops:
            if op not in known:
                raise unknown(model, "operator", op, known)
        found = [(index, node) for index, node in found if _operator_names(node).intersection(ops)]
    shapes = Shapes(model)
    return NodeList([_info(*pair, shapes) for pair in found], path=model.source.label)


def custom_nodes(model: Model) -> list[NodeInfo]:
    """Every node outside the default domain, those in local functions too."""
    if not any("::" in op for op in model.operators_everywhere):
        return []
    shapes = Shapes(model, infer=False)
    return [_info(index, node, shapes) for index, node in _every_node(model) if node.domain]


def find_node(model: Model, name: str) -> NodeAnswer:
    """By its name, or else by an output, because many nodes have no name."""
    nodes = _every_node(model)
    found = [(index, node) for index, node in nodes if name and node.name == name]
    found = found or [(index, node) for index, node in nodes if name and name in node.outputs]
    if not found:
        raise unknown(model, "node", name, (node.label for _, node in nodes))
    shapes = Shapes(model)
    return NodeAnswer([_neighbourhood(*pair, shapes) for pair in found], path=model.source.label)


def find_uses(model: Model, name: str) -> UsesAnswer:
    indexes = [index for root in model.indexes.values() for index in root.walk()]
    homes = [
        index
        for index in indexes
        if index.defines(name)
        or (not index.parent and (index.readers(name) or name in index.graph.outputs))
    ]
    if not homes:
        raise unknown(
            model,
            "tensor",
            name,
            (n for index in indexes for n in {*index.given, *index.producers}),
        )
    shapes = Shapes(model)
    return UsesAnswer([_uses(index, name, shapes) for index in homes], path=model.source.label)


def unknown(model: Model, kind: str, name: str, known: Iterable[str]) -> OnnxdiffError:
    """Names are often long paths, of which a user remembers one part."""
    names = sorted(set(known))
    containing = [other for other in names if name.lower() in other.lower()] if name else []
    hint = suggestion(name, containing or names)
    if containing and not hint:
        hint = f" Did you mean {' or '.join(map(code, sorted(containing, key=len)[:3]))}?"
    return OnnxdiffError(f"{model.source.label}: has no {kind} {code(name)}.{hint}")


def _every_node(model: Model) -> list[Located]:
    return [pair for index in model.indexes.values() for pair in index.nodes()]


def _operator_names(node: Node) -> set[str]:
    domain = node.domain or "ai.onnx"
    return {domain, node.proto.op_type, f"{domain}::{node.proto.op_type}"}


def _info(index: GraphIndex, node: Node, shapes: Shapes) -> NodeInfo:
    inputs = [shapes.operand(index, name) for name in node.inputs]
    outputs = [shapes.operand(index, name) for name in node.outputs]
    op_type = node.proto.op_type
    return NodeInfo(node.name, op_type, node.domain, index.path, inputs, outputs, attributes(node))


def _neighbourhood(index: GraphIndex, node: Node, shapes: Shapes) -> Neighbourhood:
    producers = [_producer(index.home_of(name), name) for name in dict.fromkeys(node.reads())]
    consumers = [link for name in node.outputs for link in _consumers(index, name)]
    info = asdict(_info(index, node, shapes))
    return Neighbourhood(**info, producers=list(filter(None, producers)), consumers=consumers)


def _uses(index: GraphIndex, name: str, shapes: Shapes) -> Uses:
    graph = index.graph
    members = {"input": graph.inputs, "initializer": graph.initializers, "output": graph.outputs}
    roles = [role for role, names in members.items() if name in names]
    return Uses(
        **asdict(shapes.operand(index, name)),
        scope=index.path,
        roles=roles,
        producer=_producer(index, name),
        consumers=_consumers(index, name),
    )


def _producer(index: GraphIndex, name: str) -> Link | None:
    node = index.producers.get(name)
    return Link(name, node.label, node.op, index.path) if node else None


def _consumers(index: GraphIndex, name: str) -> list[Link]:
    return [Link(name, node.label, node.op, inner.path) for inner, node in index.readers(name)]
