"""Every kernel, by operator. "Softmax-12" is the meaning that ended at opset 12."""

from onnxdiff.evaluate.kernels import (
    attention,
    elementwise,
    fusions,
    indexing,
    normalization,
    quantization,
    recurrent,
    reductions,
    resizing,
    rotary,
    sampling,
    sequences,
    shapes,
    signals,
    sliding,
    tabular,
    vendor_attention,
)
from onnxdiff.evaluate.kernels.operands import Table
from onnxdiff.ir.canonical import REVIEWED_OPSET

_FAMILIES = (
    *(attention, elementwise, fusions, indexing, normalization, quantization, recurrent),
    *(reductions, resizing, rotary, sampling, sequences, shapes, signals, sliding, tabular),
    vendor_attention,
)
KERNELS: Table = {name: kernel for family in _FAMILIES for name, kernel in family.KERNELS.items()}

# Elementwise operators whose further operands are bounds or a bias, which the kernel checks.
FITS_ITS_OPERANDS = {"Clip", "com.microsoft::BiasGelu", "com.microsoft::FastGelu"}


def key(op: str, opset: int) -> str:
    return op if opset == REVIEWED_OPSET else f"{op}-{opset}"


def is_slow(op: str) -> bool:
    """Whether its kernel loops in Python, so that its size understates its cost."""
    return op in recurrent.KERNELS
