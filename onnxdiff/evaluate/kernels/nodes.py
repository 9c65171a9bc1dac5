"""A canonical node as a NodeProto that is valid at its opset."""

from collections.abc import Sequence
from typing import Any

from onnx import AttributeProto, NodeProto, helper, numpy_helper

from onnxdiff.inspection import schemas
from onnxdiff.inspection.graph import Attributes
from onnxdiff.inspection.tensors import Tensor


def node_proto(
    op: str, opset: int, attributes: Attributes, inputs: Sequence[str], outputs: Sequence[str]
) -> NodeProto:
    """A ConstantOfShape loses its second operand, the fill value, and so comes out as float."""
    domain, _, op_type = op.rpartition("::")
    schema = schemas.schema(op, opset)
    declared = schema.attributes if schema else {}
    if op == "Split" and not any(inputs[1:]):
        attributes = {**attributes, "num_outputs": len(outputs)}
    elif op == "ConstantOfShape":
        inputs = inputs[:1]
    proto = NodeProto(op_type=op_type, domain=domain, input=inputs, output=outputs)
    for name, value in attributes.items():
        if isinstance(value, Tensor):
            value = numpy_helper.from_array(value.values())
        if value == ():
            kind: Any = declared[name].type if name in declared else AttributeProto.INTS
            proto.attribute.add(name=name, type=int(kind))
        else:
            proto.attribute.append(helper.make_attribute(name, value))
    return proto
