"""Tiny models that ask a runtime what its registry does not say."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from onnxdiff.inspection import dtypes
from onnxdiff.targets.table import Limit
from onnxdiff.words import dtype_name
from target_tables.installs import Loader

CODES = {dtype_name(dtypes.dtype(code).name): code for code in helper.get_all_tensor_dtypes()}
type Choices = Mapping[tuple[str, str], tuple[Sequence[Any], Callable[[Any], ModelProto]]]
type Operand = str | np.ndarray[Any, Any] | None  # the type of an input, a weight, or nothing


def one_node(
    op: str,
    opset: int,
    inputs: Sequence[Operand],
    outputs: Sequence[str] = ("float32",),
    attributes: Mapping[str, Any] = {},
    shape: Sequence[int | None] | None = None,
) -> ModelProto:
    """`opset` is that of the operator's domain. `shape` is that of each input."""
    domain, _, name = op.rpartition("::")
    reads = ["" if operand is None else f"x{slot}" for slot, operand in enumerate(inputs)]
    writes = [f"y{slot}" for slot in range(len(outputs))]
    given = list(zip(reads, inputs, strict=True))
    graph = helper.make_graph(
        [helper.make_node(name, reads, writes, domain=domain, **attributes)],
        "probe",
        [helper.make_tensor_value_info(n, CODES[x], shape) for n, x in given if isinstance(x, str)],
        [
            helper.make_tensor_value_info(n, CODES[y], None)
            for n, y in zip(writes, outputs, strict=True)
        ],
        [numpy_helper.from_array(x, n) for n, x in given if isinstance(x, np.ndarray)],
    )
    imports = [helper.make_opsetid(*entry) for entry in {"": 17, domain: opset}.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=9)


def matmul_nbits(bits: int = 4, block_size: int = 32) -> ModelProto:
    weight, scales = np.ones((8, 2, block_size * bits // 8), np.uint8), np.ones(16, np.float32)
    settings = {"K": 2 * block_size, "N": 8, "bits": bits, "block_size": block_size}
    operands: list[Operand] = ["float32", weight, scales]
    return one_node(_NBITS, 1, operands, attributes=settings, shape=[1, 2 * block_size])


def _gather_blocks(bits: int) -> ModelProto:
    operands: list[Operand] = [np.ones((4, 4 * bits), np.uint8), "int64", np.ones((4, 1), "f")]
    settings = {"bits": bits, "block_size": 32}
    return one_node(_GATHER_BLOCKS, 1, operands, attributes=settings, shape=[2])


def _resize(mode: str) -> ModelProto:
    region = np.array([0] * 4 + [1] * 4, "f") if mode == "tf_crop_and_resize" else None
    operands: list[Operand] = ["float32", region, np.array([1, 1, 2, 2], "f")]
    settings = {"coordinate_transformation_mode": mode}
    return one_node("Resize", 19, operands, attributes=settings, shape=[1, 1, 4, 4])


def _pad(mode: str) -> ModelProto:
    return one_node("Pad", 19, ["float32", np.array([1, 1])], attributes={"mode": mode}, shape=[4])


def _recurrent(op: str, gates: int, layout: int) -> ModelProto:
    weight = np.ones((1, gates, 1), np.float32)
    settings = {"hidden_size": 1, "layout": layout}
    return one_node(op, 14, ["float32", weight, weight], attributes=settings, shape=[2, 2, 1])


def _scatter(op: str, reduction: str) -> ModelProto:
    places = np.zeros((1, 1) if op == "ScatterND" else 1, np.int64)
    operands: list[Operand] = ["float32", places, np.ones(1, np.float32)]
    return one_node(op, 18, operands, attributes={"reduction": reduction}, shape=[2])


_NBITS, _GATHER_BLOCKS = "com.microsoft::MatMulNBits", "com.microsoft::GatherBlockQuantized"
_COORDINATES = (
    "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
    "tf_half_pixel_for_nn tf_crop_and_resize"
)
# Attributes that some runtime takes only in part: every value that they can have, and a model.
CHOICES: Choices = {
    (_NBITS, "bits"): (range(1, 9), matmul_nbits),
    (_NBITS, "block_size"): ([2**n for n in range(1, 15)], lambda n: matmul_nbits(block_size=n)),
    (_GATHER_BLOCKS, "bits"): (range(1, 9), _gather_blocks),
    ("Resize", "coordinate_transformation_mode"): (_COORDINATES.split(), _resize),
    ("Pad", "mode"): (["constant", "reflect", "edge", "wrap"], _pad),
    **{
        (op, "layout"): ([0, 1], partial(_recurrent, op, gates))
        for op, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items()
    },
    **{
        (op, "reduction"): (["none", "add", "mul", "max", "min", "mean"], partial(_scatter, op))
        for op in ("ScatterND", "ScatterElements")
    },
}


def limits(loader: Loader, choices: Choices = CHOICES) -> Iterator[tuple[str, Limit]]:
    """Of the attributes, those of which the runtime loads some values and not others."""
    models = [make(value) for values, make in choices.values() for value in values]
    refusals = iter(loader.refusals(models))
    for (op, attribute), (values, _) in choices.items():
        allowed = [value for value in values if next(refusals) is None]
        if 0 < len(allowed) < len(values):
            yield op, Limit(attribute, allowed)
        elif allowed and attribute == "bits":  # even 7, so it reads any weight as 4 bits
            yield op, Limit(attribute, [4])


def loading_types(loader: Loader, make: Callable[[str], ModelProto]) -> str:
    refusals = loader.refusals([make(kind) for kind in CODES])
    return " ".join(sorted(k for k, refusal in zip(CODES, refusals, strict=True) if not refusal))


def with_port(kind: str) -> ModelProto:
    """It has an input that nothing reads, so that no operator has to take the type."""
    model = one_node("Relu", 14, ["float32"], shape=[2])
    model.graph.input.append(helper.make_tensor_value_info("port", CODES[kind], [2]))
    model.ir_version = 10
    return model


def filler(kind: str) -> Any:
    """A value for a required attribute, by the name of its type."""
    plain = {"INT": 1, "FLOAT": 1.0, "STRING": "a", "GRAPH": helper.make_graph([], "g", [], [])}
    tensor = helper.make_tensor("", TensorProto.FLOAT, [1], [1])
    value = plain.get(kind.removesuffix("S"), tensor)
    return [value] if kind.endswith("S") else value
