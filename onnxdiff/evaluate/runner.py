"""Evaluates ops with numpy, within a budget of work."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxdiff.evaluate import kernels
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.graph import Kind, Op, Role, Rounding, Value
from onnxdiff.ir.refusals import RejectedError
from onnxdiff.ir.views.quantized import quantize

# Work is counted in elements touched, not in seconds, so that verdicts are repeatable.
TOTAL_WORK = 8_000_000_000
WORK_PER_OP = 10_000
MULTIPLY_ADDS_PER_ELEMENT = 32
LARGEST_TENSOR = 1 << 24  # elements
LIVE_ELEMENTS = 1 << 26


class Failure(NamedTuple):
    """Takes the place of what an op could not compute, and of all that depends on it."""

    op: Op
    error: Exception

    @property
    def is_certain(self) -> bool:
        """Whether a runtime would fail too."""
        return isinstance(self.error, RejectedError)


Result = Array | Failure


class Runner:
    def __init__(self) -> None:
        self._work_left = TOTAL_WORK
        self._kernels: dict[Kind, kernels.Kernel] = {}
        self._trusted: dict[Kind, bool] = {}

    def afford(self, work: int) -> bool:
        is_affordable = work <= self._work_left // 4  # one region must not starve the others
        self._work_left -= work if is_affordable else 0
        return is_affordable

    def can_run(self, op: Op) -> bool:
        if (kind := op.kind).op == "If":  # probes cannot be trusted to take both branches
            return op.operands[0].role is not Role.DATA
        if kind.op == "QuantizeLinear" and op.outputs[0].dtype.bits < 8:
            return False  # the kernel sees int8, and would saturate at its range
        if kind not in self._trusted:
            self._trusted[kind] = kernels.is_trusted(kind.op, kind.opset, kind.attributes)
        return self._trusted[kind]

    def run(self, op: Op, operands: Sequence[Result | None]) -> Sequence[Result]:
        kind = op.kind
        if kind.op == "If" and isinstance(condition := operands[0], np.ndarray):
            branch = operands[1 + kind.outputs * bool(condition.any()) :]  # else comes first
            return [result for result in branch[: kind.outputs] if result is not None]
        arrays = []
        for operand in operands:
            if isinstance(operand, Failure):
                return [operand] * kind.outputs
            arrays.append(operand)
        try:
            if kind not in self._kernels:
                self._kernels[kind] = kernels.kernel(
                    kind.op, kind.opset, kind.attributes, kind.outputs
                )
            return self._kernels[kind](arrays)
        except Exception as error:
            return [Failure(op, error.with_traceback(None))] * kind.outputs

    def evaluate(
        self, ops: list[Op], given: Mapping[Value, Array], wanted: list[Value], rounds: bool = False
    ) -> list[Result]:
        """Reads the constants that are not `given`. Only if it `rounds` do edges lose precision."""
        values: dict[Value, Result] = dict(given)
        uses = Counter([value for op in ops for value in op.operands] + wanted)

        def take(value: Value) -> Result:
            uses[value] -= 1
            if value not in values and value.constant:
                return value.constant.values()
            return values[value] if uses[value] else values.pop(value)

        for op in ops:
            operands = [take(value) if value else None for value in op.inputs]
            for slot, edge in enumerate(op.edges or ()):
                if edge and edge.root and isinstance(array := operands[slot], np.ndarray):
                    for rounding in edge.roundings if rounds else ():
                        array = _rounded(array, rounding)
                    operands[slot] = array.astype(edge.dtype.computed_as, copy=False)
            values.update(zip(op.outputs, self.run(op, operands), strict=False))
        return [take(value) for value in wanted]


def _rounded(values: Array, rounding: Rounding) -> Array:
    axis, *block = rounding.layout if rounding.scale[1:] else (0, 0)
    if rounding.scale and block == [0]:
        shape = [-1 if index == axis % max(values.ndim, 1) else 1 for index in range(values.ndim)]
        scale, zero = (
            np.array(n, np.float32).reshape(shape) for n in (rounding.scale, rounding.zero)
        )
        return np.asarray((quantize(values, scale, zero, rounding.encoding.dtype) - zero) * scale)
    # float16 stands in for the others: it only has to show where the rounding happens.
    return values.astype(np.float16)
