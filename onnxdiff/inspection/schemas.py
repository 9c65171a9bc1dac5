"""onnx's operator schemas, looked up once, and what they leave unsaid."""

from functools import cache
from typing import Any

from onnx import defs

from onnxdiff.inspection.graph import attribute_value

CONVOLUTIONS = {  # and which input is the weight
    **dict.fromkeys(["Conv", "ConvInteger", "ConvTranspose", "com.microsoft::FusedConv"], 1),
    "QLinearConv": 3,
}
RANDOM = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
}


@cache
def schema(op: str, opset: int) -> defs.OpSchema | None:
    domain, _, op_type = op.rpartition("::")
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):  # TypeError: the opset does not fit an int32
        return None


@cache
def default_attributes(op: str, opset: int) -> dict[str, Any]:
    found = schema(op, opset)
    declared = {name: a.default_value for name, a in found.attributes.items()} if found else {}
    values = {name: attribute_value(proto, name) for name, proto in declared.items()}
    return {name: value for name, value in values.items() if value is not None}
