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

# Runtimes disagree on what these make of an empty tensor.
NEEDS_DATA = {*fusions.KERNELS, *normalization.KERNELS, *sampling.KERNELS, *sliding.KERNELS}


def key(op: str, opset: int) -> str:
    return op if opset == REVIEWED_OPSET else f"{op}-{opset}"
