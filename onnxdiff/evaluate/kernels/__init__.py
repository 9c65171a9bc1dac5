"""Evaluates one canonical node with numpy, for the operators that tests hold to onnxruntime.

A kernel raises NotImplementedError for valid operands that it does not cover, and any other
exception for operands that onnxruntime rejects.
"""

from onnxdiff.evaluate.kernels.evaluate import Kernel, kernel
from onnxdiff.evaluate.kernels.nodes import node_proto
from onnxdiff.evaluate.kernels.reference import is_slow
from onnxdiff.evaluate.kernels.trust import is_trusted

__all__ = ["Kernel", "is_slow", "is_trusted", "kernel", "node_proto"]
