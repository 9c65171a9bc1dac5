"""Operators whose kernel in onnx.reference is right and fast enough."""

from functools import partial
from typing import Any

from onnxdiff.evaluate.kernels.nodes import node_proto
from onnxdiff.evaluate.kernels.operands import (
    Table,
)
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.canonical import REVIEWED_OPSET
from onnxdiff.ir.refusals import DeclinedError, reject_unless


def _run(op: str, *operands: Array | None, outputs: int, **attributes: Any) -> Any:
    from onnx.reference import ReferenceEvaluator  # 60 ms, which most comparisons never pay

    feeds = {f"x{i}": operand for i, operand in enumerate(operands)}
    names = [f"y{i}" for i in range(outputs)]
    node = node_proto(op, REVIEWED_OPSET, attributes, list(feeds), names)
    try:
        return ReferenceEvaluator(node).run(None, feeds)
    except Exception as error:  # no evidence that onnxruntime would reject these operands
        raise DeclinedError(str(error)) from error


def _attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *rest: Any,
    outputs: int,
    **attributes: Any,
) -> Any:
    if mask is not None and mask.shape[-2:-1] != q.shape[-2:-1]:
        raise DeclinedError("runtimes disagree on a mask that is broadcast over the queries")
    return _run("Attention", q, k, v, mask, *rest, outputs=outputs, **attributes)


def _recurrent(op: str, *operands: Any, outputs: int, **attributes: Any) -> Any:
    reject_unless(
        attributes.get("hidden_size") == operands[2].shape[-1], "hidden_size is not that of R"
    )
    steps, lengths = len(operands[0]), operands[4] if len(operands) > 4 else None
    if lengths is not None and (lengths != steps).any():
        raise DeclinedError("sequences of different lengths")
    return _run(op, *operands, outputs=outputs, **attributes)


def _quantize(
    x: Array, scale: Array, zero: Array | None = None, *, outputs: int, **attributes: Any
) -> Any:
    if zero is not None and zero.dtype.kind == "f":
        raise DeclinedError("quantizing to a narrow float")
    return _run("QuantizeLinear", x, scale, zero, outputs=outputs, **attributes)


_AS_THEY_ARE = [
    *("DequantizeLinear", "DynamicQuantizeLinear"),
    *("RotaryEmbedding", "STFT"),
]

KERNELS: Table = {
    **{op: partial(_run, op) for op in _AS_THEY_ARE},
    **{op: partial(_recurrent, op) for op in ["GRU", "LSTM", "RNN"]},
    "Attention": _attention,
    "Attention-23": _attention,
    "QuantizeLinear": _quantize,
}


def is_slow(op: str) -> bool:
    """Whether its kernel has to import onnx.reference."""
    return op in KERNELS
