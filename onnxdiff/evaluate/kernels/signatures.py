"""What a node must be like before its kernel sees it: its operands, attributes and types."""

import inspect
from functools import cache
from types import NoneType
from typing import NamedTuple, get_args

import numpy as np
from onnx import defs

from onnxdiff.evaluate.kernels import catalogue
from onnxdiff.inspection import schemas

_TYPE = defs.OpSchema.AttrType
_ATTRIBUTE_TYPES = {_TYPE.INT: int, _TYPE.FLOAT: float, _TYPE.STRING: bytes}
_KINDS = {"tensor(int": "i", "tensor(uint": "iu", "tensor(bool": "b", "seq(": "O"}
_KINDS |= dict.fromkeys(["tensor(float", "tensor(double"], "f")

# For the operators that have no schema: their operands that hold integers, and whose attributes
# they share.
_INTEGERS = {
    *("cache_indirection", "key_padding_mask", "mask_index", "past_sequence_length"),
    *("key_length", "position_ids", "query_length", "seqlens_k", "total_sequence_length"),
}
_HANDS_ON = {"com.microsoft::Attention": "com.microsoft::ProjectedAttention"}


class Formal(NamedTuple):
    """An input or output. The last one repeats."""

    name: str
    variable: str  # those that share it have one type
    kinds: str  # the values that numpy's `dtype.kind` may have
    is_optional: bool = False


class Signature(NamedTuple):
    inputs: list[Formal]
    outputs: list[str]  # their type variables
    least: int  # operands
    most: float
    attributes: dict[str, type]
    required: set[str]  # attributes
    counts_outputs: bool  # the kernel takes their number as `outputs`


@cache
def signature(op: str, opset: int) -> Signature:
    """From onnx's schema, and for an operator that has none, from the kernel's parameters."""
    positional = [p for p in _parameters(op, opset) if p.kind < p.VAR_POSITIONAL]
    keywords = _parameters(_HANDS_ON.get(op, op), opset)
    named = {p.name: p for p in keywords if p.kind == p.KEYWORD_ONLY}
    counts_outputs = named.pop("outputs", None) is not None
    required = {name for name, p in named.items() if p.default is p.empty}
    least = sum(p.default is p.empty for p in positional)
    if (schema := schemas.schema(op, opset)) is None:
        inputs = [
            Formal(p.name, p.name, "i" if p.name in _INTEGERS else "f", _may_be_none(p))
            for p in positional
        ]
        types = {n: p.annotation if n in required else type(p.default) for n, p in named.items()}
        return Signature(
            inputs, [inputs[0].variable], least, len(inputs), types, required, counts_outputs
        )
    inputs, outputs = (
        [_formal(schema, i) for i in schema.inputs],
        [o.type_str for o in schema.outputs],
    )
    least, most = max(least, schema.min_input), schema.max_input
    if op == "ConstantOfShape":  # its canonical form takes the value as an operand
        inputs, most = [*inputs, Formal("value", outputs[0], "fiub")], 2
    types = {n: _ATTRIBUTE_TYPES.get(a.type, tuple) for n, a in schema.attributes.items()}
    return Signature(inputs, outputs, least, most, types, required, counts_outputs)


def _parameters(op: str, opset: int) -> list[inspect.Parameter]:
    function = catalogue.KERNELS[catalogue.key(op, opset)]
    is_python = not isinstance(function, np.ufunc)
    return list(inspect.signature(function).parameters.values()) if is_python else []


def _formal(schema: defs.OpSchema, declared: defs.OpSchema.FormalParameter) -> Formal:
    types = " ".join(f"/{name}" for name in schemas.allowed_types(schema, declared))
    kinds = "".join(kind for start, kind in _KINDS.items() if f"/{start}" in types)
    return Formal(
        declared.name,
        declared.type_str,
        kinds,
        declared.option == defs.OpSchema.FormalParameterOption.Optional,
    )


def _may_be_none(parameter: inspect.Parameter) -> bool:
    return parameter.default is None or NoneType in get_args(parameter.annotation)
