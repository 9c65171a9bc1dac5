"""Evaluates one canonical node with numpy, for the operators that tests hold to onnxruntime.

A kernel raises `RejectedError` for what onnxruntime refuses, and `DeclinedError` for what it does
not cover or what onnxruntime leaves undefined. Any other exception is a fault of the kernel.
"""

from onnxdiff.evaluate.kernels.catalogue import is_slow
from onnxdiff.evaluate.kernels.evaluate import Kernel, kernel
from onnxdiff.evaluate.kernels.nodes import node_proto
from onnxdiff.evaluate.kernels.trust import is_trusted

__all__ = ["Kernel", "is_slow", "is_trusted", "kernel", "node_proto"]
