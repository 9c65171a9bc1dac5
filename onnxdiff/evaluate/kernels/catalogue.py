"""Every kernel, by operator. "Softmax-12" is the meaning that ended at opset 12."""

from onnxdiff.evaluate.kernels import (
    elementwise,
    fusions,
    indexing,
    normalization,
    reductions,
    reference,
    sampling,
    shapes,
    sliding,
)
from onnxdiff.evaluate.kernels.operands import Table
from onnxdiff.ir.canonical import REVIEWED_OPSET

KERNELS: Table = {
    **elementwise.KERNELS,
    **fusions.KERNELS,
    **indexing.KERNELS,
    **normalization.KERNELS,
    **reductions.KERNELS,
    **reference.KERNELS,
    **sampling.KERNELS,
    **shapes.KERNELS,
    **sliding.KERNELS,
}

# Elementwise operators whose further operands are bounds or a bias, which the kernel checks.
FITS_ITS_OPERANDS = {"Clip", "com.microsoft::BiasGelu", "com.microsoft::FastGelu"}


def key(op: str, opset: int) -> str:
    return op if opset == REVIEWED_OPSET else f"{op}-{opset}"
