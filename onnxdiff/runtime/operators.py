"""The operators that a measurement has to allow for."""

from onnx import NodeProto, TensorProto

from onnxdiff.inspection.model import Model

RANDOM = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
}

_NOT_ARITHMETIC = ("Sequence", "Optional", "Map", "Constant", "Identity", "Shape", "QuantizeLinear")


def computes_tensors(node: NodeProto) -> bool:
    """Its results are tensors, perhaps of floats, that it works out itself."""
    has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
    return not has_subgraph and not any(part in node.op_type for part in _NOT_ARITHMETIC)


def computes_in_float16(model: Model) -> bool:
    """A float16 weight that is at once cast to float32 counts too, at the cost of one check."""
    half = TensorProto.FLOAT16
    nodes = (node for graph in model.graphs + model.function_graphs for node in graph.nodes)
    return (
        any(tensor.dtype.code == half for tensor in model.storage.tensors)
        or any(info.type.tensor_type.elem_type == half for info in model.proto.graph.input)
        or any(node.op == "Cast" and node.attributes.get("to") == half for node in nodes)
    )
