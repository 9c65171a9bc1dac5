"""The multiply-accumulates of one op, and the precision of their factors."""

from collections.abc import Callable, Sequence
from math import prod

from onnxdiff.inspection.graph import Attributes
from onnxdiff.inspection.tensors import Shape
from onnxdiff.ir.encodings import Encoding, Grade
from onnxdiff.ir.graph import Op, Value
from onnxdiff.ir.traits import PROJECTED_ATTENTION

# From the shapes of the operands, where an absent one is (), and of the first result.
type Formula = Callable[[Sequence[Shape], Shape, Attributes], int]


def _matmul(operands: Sequence[Shape], result: Shape, attributes: Attributes) -> int:
    return prod(result) * operands[0][-2 if attributes.get("transA") else -1]


def _convolution(operands: Sequence[Shape], result: Shape, attributes: Attributes) -> int:
    return prod(result) * prod(operands[1][1:])


def _transposed(operands: Sequence[Shape], result: Shape, attributes: Attributes) -> int:
    return prod(operands[0]) * prod(operands[1][1:])


def _recurrence(operands: Sequence[Shape], result: Shape, attributes: Attributes) -> int:
    return prod(operands[0][:2]) * (prod(operands[1]) + prod(operands[2]))


def _linear_model(operands: Sequence[Shape], result: Shape, attributes: Attributes) -> int:
    return prod(operands[0][:-1]) * len(attributes.get("coefficients", ()))


def _einsum(operands: Sequence[Shape], result: Shape, attributes: Attributes) -> int:
    """One for each combination of indices, unless no index is summed."""
    terms = attributes["equation"].decode().replace(" ", "").partition("->")[0].split(",")
    lengths: dict[str | int, int] = {}
    for term, shape in zip(terms, operands, strict=False):
        before, _, after = term.partition("...")
        unnamed = range(len(shape) - len(before) - len(after), 0, -1)
        for index, length in zip([*before, *unnamed, *after], shape, strict=True):
            lengths[index] = max(length, lengths.get(index, 0))
    combinations = prod(lengths.values())
    return combinations if len(terms) > 1 and combinations > prod(result) else 0


def _attention(past: int) -> Formula:
    """Each query meets each key and each value, masked or not, as in the unfused graph."""

    def formula(operands: Sequence[Shape], result: Shape, attributes: Attributes) -> int:
        query, key, cache = operands[0], operands[1], operands[past]
        keys = (key[1] if len(key) == 5 else key[-2]) if key else query[1]
        scores = prod(query) if key else prod(result)  # else Q, K and V are packed in one
        return (scores + prod(result)) * (keys + (cache[-2] if cache else 0))

    return formula


_VENDOR = "com.microsoft::"
FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(("MatMul", "MatMulInteger", "Gemm"), _matmul),
    **{_VENDOR + op: _matmul for op in ("FusedMatMul", "FusedGemm", "MatMulNBits", "GemmFastGelu")},
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv"), _convolution),
    **dict.fromkeys((_VENDOR + "FusedConv", "com.microsoft.nchwc::Conv"), _convolution),
    "ConvTranspose": _transposed,
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _recurrence),
    **dict.fromkeys(("ai.onnx.ml::LinearClassifier", "ai.onnx.ml::LinearRegressor"), _linear_model),
    "Einsum": _einsum,
    "Attention": _attention(past=4),
    PROJECTED_ATTENTION: _attention(past=4),
    _VENDOR + "MultiHeadAttention": _attention(past=6),
    _VENDOR + "GroupQueryAttention": _attention(past=3),
}


def precision(op: Op) -> str:
    first, second = op.edge(0), op.edge(1)
    return " x ".join(dict.fromkeys(held_as(edge).element for edge in (first, second) if edge))


def held_as(edge: Value) -> Encoding:
    """A weight as it is stored, and an activation as its reader gets it or as its codes."""
    if not edge.roundings and (view := (edge.root or edge).constant):
        return view.encoding
    rounded = edge.roundings[-1].encoding if edge.roundings else None
    return rounded if rounded and rounded.grade is Grade.COARSE else Encoding(edge.dtype)
