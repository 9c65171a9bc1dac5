"""What ONNX-GraphSurgeon would lose of a model, so that a script can carry it past."""

import re
from collections.abc import Iterable
from typing import NamedTuple, cast

from onnx import AttributeProto, GraphProto, ValueInfoProto

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.model import Model
from onnxdiff.words import code

_ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")


class Precautions(NamedTuple):
    """A script takes only those that its model needs, which keeps it short."""

    attributes: list[tuple[str, str]]  # an op_type and the name of an attribute it cannot hold
    hides_subgraphs: bool  # some of those attributes are graphs
    node_notes: bool  # doc strings, metadata and function overloads
    other_types: bool  # sequences, maps and optionals
    loose_weights: bool  # unused, or read by a subgraph
    default_inputs: bool
    port_notes: bool  # doc strings, metadata and denotations
    redeclared_ports: bool  # it would believe `value_info` over the port itself
    functions: bool
    pinned: set[str]  # the tensors that it cannot rename


def precautions(model: Model) -> Precautions:
    _require_valid_names(model)
    main, proto = model.graph, model.proto.graph
    attributes = _unsupported_attributes(main, set())
    hidden = [node for node in model.nodes if _keys(node) & attributes]
    ports = {port.name: port for port in [*proto.input, *proto.output]}
    read = {name for node in main.nodes for name in node.inputs}
    declared = [info for graph in model.graphs for info in _declarations(graph)]
    return Precautions(
        attributes=sorted(attributes),
        hides_subgraphs=any(node.subgraphs() for node in hidden),
        node_notes=any(
            node.proto.doc_string or node.proto.metadata_props or node.proto.overload
            for node in model.nodes
        ),
        other_types=any(i.type.WhichOneof("value") not in (None, "tensor_type") for i in declared),
        loose_weights=bool(main.initializers.keys() - (read - _captured(main.nodes))),
        default_inputs=not main.initializers.keys().isdisjoint(main.inputs),
        port_notes=any(map(_has_notes, ports.values())),
        redeclared_ports=any(i.type != ports.get(i.name, i).type for i in proto.value_info),
        functions=bool(model.functions),
        pinned=_captured(hidden).union(main.initializers, {*main.inputs} & {*main.outputs}),
    )


def _require_valid_names(model: Model) -> None:
    """The parser spells out a byte that is not UTF-8, so such a name is not in the file."""
    names = [name for node in model.nodes for name in (node.name, *node.inputs, *node.outputs)]
    spelled = next(filter(_ESCAPED_BYTE.search, names + model.graph.inputs), None)
    if spelled and spelled.encode() not in model.source.path.read_bytes():
        cause = f"the name {code(spelled)} is not UTF-8, so GraphSurgeon cannot write it"
        raise OnnxdiffError(f"{model.source.label}: {cause}")


def _keys(node: Node) -> set[tuple[str, str]]:
    return {(node.proto.op_type, name) for name in node.attributes}


def _captured(nodes: Iterable[Node]) -> set[str]:
    return {name for node in nodes for graph in node.subgraphs() for name in graph.free_names()}


def _declarations(graph: Graph) -> list[ValueInfoProto]:
    proto = cast(GraphProto, graph.proto)
    return [*proto.input, *proto.output, *proto.value_info]


def _has_notes(port: ValueInfoProto) -> bool:
    denoted = port.type.denotation or any(d.denotation for d in port.type.tensor_type.shape.dim)
    return bool(denoted or port.doc_string or port.metadata_props)


def _unsupported_attributes(graph: Graph, outer: set[str]) -> set[tuple[str, str]]:
    found = set()
    visible = outer.union(graph.inputs, graph.initializers, *(n.outputs for n in graph.nodes))
    for node in graph.nodes:
        for attribute in node.proto.attribute:
            value = node.attributes.get(attribute.name)
            if isinstance(value, Graph) and _keeps_its_weights(value, visible):
                found |= _unsupported_attributes(value, visible)
            elif not _is_plain(attribute):
                found.add((node.proto.op_type, attribute.name))
    return found


def _keeps_its_weights(subgraph: Graph, outer: set[str]) -> bool:
    """Whether no weight of the subgraph shadows a tensor, is an input or is read further in."""
    weights = set(subgraph.initializers)
    return not (weights & outer or weights & {*subgraph.inputs, *_captured(subgraph.nodes)})


def _is_plain(attribute: AttributeProto) -> bool:
    """GraphSurgeon decodes every string as UTF-8, and takes a list's type from its entries."""
    try:
        for text in [attribute.s, *attribute.strings]:
            text.decode()
    except UnicodeDecodeError:
        return False
    single = (attribute.INT, attribute.FLOAT, attribute.STRING, attribute.TENSOR)
    return attribute.type in single or bool(attribute.ints or attribute.floats or attribute.strings)
