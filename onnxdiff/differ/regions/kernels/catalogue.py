"""Finds the kernel of an operator. "Softmax-12" names a meaning that ended at opset 12."""

from collections.abc import Callable
from typing import Any

from onnxdiff.differ.normalize.canonical import REVIEWED_OPSET
from onnxdiff.differ.regions.kernels import (
    elementwise,
    indexing,
    normalization,
    reductions,
    shapes,
    sliding,
)
from onnxdiff.differ.regions.kernels.operands import Table

_FAMILIES = elementwise, indexing, normalization, reductions, shapes, sliding
KERNELS: Table = {key: run for family in _FAMILIES for key, run in family.KERNELS.items()}


def key(op: str, opset: int) -> str:
    return op if opset == REVIEWED_OPSET else f"{op}-{opset}"


def find(op: str, opset: int) -> Callable[..., Any] | None:
    return KERNELS.get(key(op, opset))
