"""The operators that a measurement has to allow for."""

from onnx import NodeProto, TensorProto

from onnxdiff.inspection.model import Model

_NOT_TENSORS = ("Sequence", "Optional", "Map")
_ROUNDS_NOTHING = {
    *("Constant", "Identity", "Shape", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten"),
    *("Gather", "Slice", "Split", "Concat", "Expand", "Tile", "QuantizeLinear"),
    *("If", "Loop", "Scan"),
}


def may_round(node: NodeProto) -> bool:
    """It works out new tensors, which may be float16."""
    if node.op_type == "Cast":
        return any(each.name == "to" and each.i == TensorProto.FLOAT16 for each in node.attribute)
    return node.op_type not in _ROUNDS_NOTHING and not any(x in node.op_type for x in _NOT_TENSORS)


def computes_in_float16(model: Model) -> bool:
    """A float16 weight that is at once cast to float32 counts too, at the cost of one check."""
    half = TensorProto.FLOAT16
    nodes = (node for graph in model.graphs + model.function_graphs for node in graph.nodes)
    return (
        any(tensor.dtype.code == half for tensor in model.storage.tensors)
        or any(info.type.tensor_type.elem_type == half for info in model.proto.graph.input)
        or any(node.op == "Cast" and node.attributes.get("to") == half for node in nodes)
    )
