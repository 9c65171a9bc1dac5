"""The rank of a value, where that takes no more than a look up the graph."""

from collections.abc import Mapping

from onnxdiff.ir.graph import Value

_KEEPING = {"Relu", "LeakyRelu", "Sigmoid", "Tanh", "Gelu", "Elu", "Selu", "Clip", "Softmax", "Erf"}
_KEEPING |= {"BatchNormalization", "LayerNormalization", "HardSwish", "HardSigmoid", "Concat"}
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "PRelu", "MatMul"}
_MOST_STEPS = 256


def is_matrix(value: Value, inputs: Mapping[Value, int]) -> bool:
    """Whether it is sure to have two axes. `inputs` has the ranks of the model's inputs."""
    waiting, seen = [value], {value}
    while waiting and len(seen) < _MOST_STEPS:
        value = waiting.pop()
        if (op := value.producer) is None:
            if inputs.get(value) != 2:
                return False
        elif op.op == "Reshape":
            if not (shape := op.operands[-1].constant) or shape.size != 2:
                return False
        elif op.op in _KEEPING or op.op in _BROADCASTING:
            operands = op.operands[:1] if op.op in _KEEPING else op.operands
            lowest = 2 if op.op == "MatMul" else 0
            if any(v.constant and not lowest <= len(v.constant.shape) <= 2 for v in operands):
                return False
            waiting += (new := [v for v in operands if not v.constant and v not in seen])
            seen.update(new)
        elif op.op not in ("Flatten", "Gemm"):
            return False
    return not waiting
