"""A node's attributes as plain values, whatever their type."""

from typing import Any

import numpy as np
from onnx import AttributeProto, TypeProto, ValueInfoProto

from onnxdiff.inspection.graph import Graph, Node, attribute_value
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.ports import port
from onnxdiff.inspection.queries.records import Attribute, GraphExcerpt, TensorExcerpt
from onnxdiff.inspection.queries.values import first_values, plain
from onnxdiff.inspection.tensors import Tensor


def attributes(node: Node) -> list[Attribute]:
    return [_attribute(node, proto) for proto in node.proto.attribute] if node.attributes else []


def _attribute(node: Node, proto: AttributeProto) -> Attribute:
    if proto.ref_attr_name:
        return Attribute(proto.name, "REFERENCE", proto.ref_attr_name)
    value: Any = attribute_value(proto, proto.name)
    if proto.type == AttributeProto.TYPE_PROTO:
        value = proto.tp
    elif proto.type == AttributeProto.TYPE_PROTOS:
        value = tuple(proto.type_protos)
    elif value is None and proto.type != AttributeProto.UNDEFINED:
        # The index keeps a Constant's tensor as `value`, whichever attribute held it.
        value = node.attributes.get(proto.name, node.attributes.get("value"))
    return Attribute(proto.name, AttributeProto.AttributeType.Name(proto.type), _decoded(value))


def _decoded(value: Any) -> Any:
    match value:
        case float():
            return plain(np.float32(value))
        case bytes():
            return plain(value)
        case tuple():
            return [_decoded(entry) for entry in value]
        case Tensor():
            return _excerpt(value)
        case Graph():
            return GraphExcerpt(value.proto.name, len(value.nodes), value.inputs, value.outputs)
        case TypeProto():
            return port(ValueInfoProto(type=value)).type_text
    return value


def _excerpt(tensor: Tensor) -> TensorExcerpt:
    try:
        return TensorExcerpt(tensor.dtype.name, tensor.shape, first_values(tensor))
    except UnreadableError:
        return TensorExcerpt(tensor.dtype.name, tensor.shape, None)
