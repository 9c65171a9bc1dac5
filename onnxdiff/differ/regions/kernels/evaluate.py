"""Binds a kernel to one node, and holds its operands and results to the schema's types."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from onnx.defs import OpSchema

from onnxdiff.differ.regions.kernels import catalogue
from onnxdiff.differ.regions.kernels.operands import require
from onnxdiff.inspection import schemas
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.graph import Attributes

Kernel = Callable[[Sequence[Array | None]], list[Array]]


class _Signature(NamedTuple):
    """The type variable of each input and output. The last one repeats."""

    inputs: list[str]
    outputs: list[str]


def kernel(op: str, opset: int, attributes: Attributes, outputs: int) -> Kernel:
    function, signature = catalogue.KERNELS[catalogue.key(op, opset)], _signature(op, opset)
    keywords = dict(attributes)
    if op in _COUNT_OUTPUTS:
        keywords["outputs"] = outputs

    def run(operands: Sequence[Array | None]) -> list[Array]:
        types: dict[str, np.dtype[np.generic]] = {}
        for position, operand in enumerate(operands):
            if operand is not None:
                if operand.dtype.kind not in "fiub":
                    raise NotImplementedError(f"operands of type {operand.dtype}")
                bound = types.setdefault(_nth(signature.inputs, position), operand.dtype)
                require(bound == operand.dtype, "operand types differ")
        with np.errstate(all="ignore"):
            result = function(*operands, **keywords)
            results = result if isinstance(result, list | tuple) else [result]
            if len(results) < outputs:
                raise NotImplementedError(f"output {len(results)} of {op}")
            kinds = [types.get(_nth(signature.outputs, i)) for i in range(outputs)]
            return [np.asarray(value, kind) for value, kind in zip(results, kinds, strict=False)]

    return run


_COUNT_OUTPUTS = {"Dropout", "MaxPool", "Split"}


def _nth(names: list[str], position: int) -> str:
    return names[min(position, len(names) - 1)]


@cache
def _signature(op: str, opset: int) -> _Signature:
    if op == "ConstantOfShape":
        return _Signature(["shape", "T"], ["T"])
    schema: OpSchema | None = schemas.schema(op, opset)
    if schema is None:
        return _Signature(["T"], ["T"])
    return _Signature([i.type_str for i in schema.inputs], [o.type_str for o in schema.outputs])
