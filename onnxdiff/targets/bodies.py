"""The operators that a standard one stands for. onnxruntime runs those if it has no kernel."""

from contextlib import suppress
from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto, checker, defs, helper, shape_inference

from onnxdiff.inspection import dtypes, schemas
from onnxdiff.inspection.graph import NO_ATTRIBUTES, operator_key
from onnxdiff.ir.graph import Usage

_PREVIEW = "ai.onnx.preview"  # which onnxruntime does not register
_UNTYPABLE = (
    shape_inference.InferenceError,
    checker.ValidationError,
    defs.SchemaError,
    ValueError,
    RuntimeError,
)


def body(usage: Usage) -> list[Usage] | None:
    """None if the operator has no function body. Empty if nothing can be said of its body."""
    schema: Any = schemas.schema(usage.op, usage.opset)  # its stub lacks the function bodies
    if not schema or schema.domain == _PREVIEW:
        return None
    if not (schema.has_function or schema.has_context_dependent_function):
        return None
    if not usage.nodes or dtypes.UNDEFINED in usage.inputs:
        return []
    types = [_tensor(kind.code) if kind else TypeProto() for kind in usage.inputs]
    try:
        function = _function(schema, usage, types)
    except _UNTYPABLE:  # such as one that depends on shapes
        return []
    typed = dict(zip(function.input, types, strict=False))
    return [
        _usage(_with_arguments(node, usage.nodes[0].proto, schema), usage.opset, typed)
        for node in function.node
    ]


def _tensor(code: int) -> TypeProto:
    return helper.make_tensor_type_proto(code, None)


def _function(schema: Any, usage: Usage, types: list[TypeProto]) -> FunctionProto:
    """An operator has a body for each of several opsets. A later one may use later operators."""
    plain = schema.function_opset_versions
    opsets = [*plain, *schema.context_dependent_function_opset_versions]
    opset = max((opset for opset in opsets if opset <= usage.opset), default=min(opsets))
    if opset in plain:
        return FunctionProto.FromString(schema.get_function_with_opset_version(opset))
    node, typed = usage.nodes[0].proto.SerializeToString(), [t.SerializeToString() for t in types]
    made = schema.get_context_dependent_function_with_opset_version(opset, node, typed)
    return FunctionProto.FromString(made)


def _with_arguments(node: NodeProto, caller: NodeProto, schema: defs.OpSchema) -> NodeProto:
    given = {name: declared.default_value for name, declared in schema.attributes.items()}
    given |= {attribute.name: attribute for attribute in caller.attribute}
    for attribute in node.attribute:
        if attribute.ref_attr_name in given:
            name = attribute.name
            attribute.CopyFrom(given[attribute.ref_attr_name])
            attribute.name = name
    return node


def _usage(node: NodeProto, opset: int, typed: dict[str, TypeProto]) -> Usage:
    """Adds the types of the node's outputs to `typed`, where they can be inferred."""
    op = operator_key(node.domain, node.op_type)
    if (schema := schemas.schema(op, opset)) and all(name in typed for name in node.input if name):
        with suppress(*_UNTYPABLE):
            typed |= shape_inference.infer_node_outputs(schema, node, typed)
    kinds = {n: dtypes.dtype(typed.get(n, TypeProto()).tensor_type.elem_type) for n in typed}
    inputs = tuple(kinds.get(name, dtypes.UNDEFINED) if name else None for name in node.input)
    outputs = tuple(kinds.get(name, dtypes.UNDEFINED) for name in node.output)
    return Usage(op, opset, NO_ATTRIBUTES, inputs, outputs, [])
