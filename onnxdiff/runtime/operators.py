"""The operators that a measurement has to allow for."""

from onnx import NodeProto, TensorProto

from onnxdiff.inspection.model import Model
from onnxdiff.ir import traits

_GIVES_NO_TENSOR = {
    *("SequenceConstruct", "SequenceEmpty", "SequenceInsert", "SequenceErase", "SplitToSequence"),
    *("Optional", "OptionalGetElement", "ZipMap"),
}


def may_round(node: NodeProto) -> bool:
    """It works out new tensors, which may be float16."""
    if node.op_type == "Cast":
        return any(each.name == "to" and each.i == TensorProto.FLOAT16 for each in node.attribute)
    nature = traits.of(node.op_type)
    copies = nature.picks or nature.rearranges or nature.measures or nature.is_control
    return not copies and node.op_type not in {"Constant", "QuantizeLinear", *_GIVES_NO_TENSOR}


def computes_in_float16(model: Model) -> bool:
    """A float16 weight that is at once cast to float32 counts too, at the cost of one check."""
    half = TensorProto.FLOAT16
    nodes = (node for graph in model.graphs + model.function_graphs for node in graph.nodes)
    return (
        any(tensor.dtype.code == half for tensor in model.storage.tensors)
        or any(info.type.tensor_type.elem_type == half for info in model.proto.graph.input)
        or any(node.op == "Cast" and node.attributes.get("to") == half for node in nodes)
    )
