"""Binds a kernel to one node, and holds its operands and results to the schema's types."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.evaluate.kernels import catalogue
from onnxdiff.evaluate.kernels.operands import require
from onnxdiff.inspection import schemas
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.graph import Attributes

Kernel = Callable[[Sequence[Array | None]], list[Array]]


class _Variables(NamedTuple):
    """The type variable of each input and output. The last one repeats."""

    inputs: list[str]
    outputs: list[str]


def kernel(op: str, opset: int, attributes: Attributes, outputs: int) -> Kernel:
    key = catalogue.key(op, opset)
    function, variables = catalogue.KERNELS[key], _variables(op, opset)
    keywords = {**attributes, "outputs": outputs} if _counts_outputs(function) else attributes

    def run(operands: Sequence[Array | None]) -> list[Array]:
        if isinstance(function, np.ufunc):  # it would write its result into one operand more
            require(len(operands) == function.nin, "wrong number of operands")
        if key in catalogue.NEEDS_DATA and operands[0] is not None and not operands[0].size:
            raise NotImplementedError("an empty tensor")
        types = _bind(variables.inputs, operands)
        with np.errstate(all="ignore"):
            result = function(*operands, **keywords)
            results = result if isinstance(result, list | tuple) else [result]
            if len(results) < outputs:
                raise NotImplementedError(f"output {len(results)} of {op}")
            kinds = [types.get(_nth(variables.outputs, i)) for i in range(outputs)]
            return [np.asarray(value, kind) for value, kind in zip(results, kinds, strict=False)]

    return run


def _bind(variables: list[str], operands: Sequence[Array | None]) -> dict[str, np.dtype[Any]]:
    """Floats of different widths may meet, since a former attribute is always float32."""
    types: dict[str, np.dtype[Any]] = {}
    for position, operand in enumerate(operands):
        if operand is not None:
            if operand.dtype.kind not in "fiub":
                raise NotImplementedError(f"operands of type {operand.dtype}")
            bound = types.setdefault(_nth(variables, position), operand.dtype)
            require(
                bound == operand.dtype or bound.kind == operand.dtype.kind == "f", "mixed types"
            )
    return types


def _nth(names: list[str], position: int) -> str:
    return names[min(position, len(names) - 1)]


@cache
def _counts_outputs(function: Callable[..., Any]) -> bool:
    return (
        not isinstance(function, np.ufunc) and "outputs" in inspect.signature(function).parameters
    )


@cache
def _variables(op: str, opset: int) -> _Variables:
    if op == "ConstantOfShape":
        return _Variables(["shape", "T"], ["T"])
    if (schema := schemas.schema(op, opset)) is None:
        return _Variables(["T"], ["T"])
    return _Variables([i.type_str for i in schema.inputs], [o.type_str for o in schema.outputs])
