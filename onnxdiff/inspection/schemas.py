"""onnx's operator schemas, looked up once, and what they leave unsaid."""

from functools import cache
from typing import Any

from onnx import defs

from onnxdiff.inspection import runtimes
from onnxdiff.inspection.graph import attribute_value

CONVOLUTIONS = {  # and which input is the weight
    **dict.fromkeys(["Conv", "ConvInteger", "ConvTranspose", "com.microsoft::FusedConv"], 1),
    "QLinearConv": 3,
}


@cache
def schema(op: str, opset: int) -> defs.OpSchema | None:
    domain, _, op_type = op.rpartition("::")
    try:
        return defs.get_schema(op_type, opset, domain)
    except defs.SchemaError, TypeError:  # TypeError: the opset does not fit an int32
        return None


def is_registered(op: str, opsets: dict[str, int]) -> bool:
    """Whether onnxruntime has an operator of this name, with or without a kernel for it."""
    opset = opsets.get(op.rpartition("::")[0], 0)
    if op in runtimes.ONNXRUNTIME_ONLY:
        return opset < 10 or op == "SimplifiedLayerNormalization"  # the legacy ones end there
    is_added = op in runtimes.ONNXRUNTIME_AT_ANY_OPSET or runtimes.vendor_releases([op])
    return bool(is_added or schema(op, opset))


def allowed_types(of: defs.OpSchema, formal: defs.OpSchema.FormalParameter) -> list[str]:
    """Such as "tensor(float)". `formal.types` raises in onnx 1.20."""
    allowed = {each.type_param_str: each.allowed_type_strs for each in of.type_constraints}
    return list(allowed.get(formal.type_str, [formal.type_str]))


@cache
def default_attributes(op: str, opset: int) -> dict[str, Any]:
    found = schema(op, opset)
    declared = {name: a.default_value for name, a in found.attributes.items()} if found else {}
    values = {name: attribute_value(proto, name) for name, proto in declared.items()}
    return {name: value for name, value in values.items() if value is not None}
