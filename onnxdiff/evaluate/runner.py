"""Evaluates ops with numpy, within a budget of work."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from onnxdiff.debugging import internal_error
from onnxdiff.evaluate import control, kernels, large
from onnxdiff.evaluate.kernels.quantization import dynamic_quantize
from onnxdiff.evaluate.results import Failure, Refusal, Result
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.ir.encodings import Scales
from onnxdiff.ir.graph import Kind, Op, Rounding, Value
from onnxdiff.ir.refusals import DeclinedError, RejectedError, decline_unless
from onnxdiff.ir.traits import ENTER, OUTPUT
from onnxdiff.ir.views.quantized import quantize

# Work is counted in elements touched, not in seconds, so that verdicts are repeatable.
TOTAL_WORK = 8_000_000_000  # about half a minute
WORK_PER_OP = 10_000  # what calling a kernel costs, whatever the size
MULTIPLY_ADDS_PER_ELEMENT = 32

type Operand = Result | large.Weight
type Watcher = Callable[[Op, Sequence[Operand | None], Sequence[Result]], None]


class Runner:
    def __init__(self, budget: int = TOTAL_WORK) -> None:
        self._work_left = budget
        self._kernels: dict[Kind, kernels.Kernel] = {}
        self._trusted: dict[Kind, bool] = {}

    def afford(self, work: int) -> bool:
        """Takes the work out of the budget, unless that would starve what comes later."""
        is_affordable = work <= self._work_left // 4
        self._work_left -= work if is_affordable else 0
        return is_affordable

    def can_run(self, op: Op) -> bool:
        if (kind := op.kind).traits.is_control:
            return control.is_covered(op)
        if kind.op == "QuantizeLinear" and op.outputs[0].dtype.bits < 8:
            return False  # the kernel sees int8, and would saturate at its range
        if kind not in self._trusted:
            self._trusted[kind] = kernels.is_trusted(kind.op, kind.opset, kind.attributes)
        return self._trusted[kind]

    def run(self, op: Op, operands: Sequence[Operand | None]) -> Sequence[Result]:
        """One op that is not a loop."""
        return guarded(op, lambda: self._run(op, operands))

    def evaluate(
        self,
        ops: Sequence[Op],
        given: Mapping[Value, Operand],
        wanted: Sequence[Value],
        *,
        rounds: bool = False,
        watch: Watcher | None = None,
    ) -> list[Result]:
        """Reads the constants that are not `given`. Only if it `rounds` do edges lose precision."""
        return _Evaluation(self, ops, given, wanted, rounds, watch).results()

    def _run(self, op: Op, operands: Sequence[Operand | None]) -> Sequence[Result]:
        kind = op.kind
        if kind.op == "If":
            return control.branch_taken(op, operands)  # type: ignore[arg-type]
        if kind.op == OUTPUT:
            return operands  # type: ignore[return-value]
        arrays: list[Array | None] = []
        for operand in operands:
            if isinstance(operand, Failure):
                return [operand] * kind.outputs
            if operand is None or isinstance(operand, np.ndarray):
                arrays.append(operand)
        if len(arrays) < len(operands):
            return [large.run(op, operands)]
        large.require_bounded(op, arrays)
        if kind not in self._kernels:
            self._kernels[kind] = kernels.kernel(kind.op, kind.opset, kind.attributes, kind.outputs)
        return self._kernels[kind](arrays)


def guarded(op: Op, step: Callable[[], Sequence[Result]]) -> Sequence[Result]:
    """The step's results, or in their place why there are none."""
    try:
        return step()
    except RejectedError as complaint:
        failure = Failure(op, Refusal.REJECTED, str(complaint))
    except (DeclinedError, UnreadableError, MemoryError) as reason:
        failure = Failure(op, Refusal.DECLINED, str(reason))
    except Exception as error:
        failure = Failure(op, Refusal.INTERNAL_ERROR, internal_error(error))
    return [failure] * op.kind.outputs


class _Evaluation:
    """Holds each value until its last reader has run."""

    def __init__(
        self,
        runner: Runner,
        ops: Sequence[Op],
        given: Mapping[Value, Operand],
        wanted: Sequence[Value],
        rounds: bool,
        watch: Watcher | None,
    ) -> None:
        self._runner, self._ops, self._wanted = runner, ops, wanted
        self._rounds, self._watch = rounds, watch
        self._values: dict[Value, Operand] = dict(given)
        self._loops = control.Loops(ops)
        self._uses = Counter([value for op in ops for value in op.operands] + list(wanted))
        # What a body reads is needed again in the next iteration.
        self._uses.update(value for op in self._loops.inside for value in [*op.operands] * 2)

    def results(self) -> list[Result]:
        self._run_all(self._ops, frozenset())
        return [self._whole(value) for value in self._wanted]

    def _run_all(self, ops: Sequence[Op], entered: frozenset[Op]) -> None:
        for op in ops:
            if op.kind.op == ENTER or not self._loops.inside.get(op, entered) <= entered:
                continue
            if body := self._loops.bodies.get(op):
                results = guarded(op, lambda: self._iterate(op, body, entered))  # noqa: B023
            else:
                operands = [self._operand(op, slot) for slot in range(len(op.inputs))]
                results = self._runner.run(op, operands)
                if self._watch:
                    self._watch(op, operands, results)
            self._values.update(zip(op.outputs, results, strict=False))
            for value in () if entered else op.operands:
                self._uses[value] -= 1
                if not self._uses[value]:
                    self._values.pop(value, None)

    def _iterate(self, loop: Op, body: control.Body, entered: frozenset[Op]) -> Sequence[Result]:
        count = len(body.enter.inputs)
        results = range(loop.inputs.index(body.enter.outputs[0]) + 1, len(loop.inputs))

        def step(formals: Sequence[Array]) -> list[Result]:
            work = len(body.ops) * WORK_PER_OP + sum(formal.size for formal in formals)
            decline_unless(self._runner.afford(work + WORK_PER_OP), "over the work budget")
            self._values.update(zip(body.enter.outputs, formals, strict=True))
            self._run_all(body.ops, entered | {body.enter})
            return [self._operand(loop, slot) for slot in results]  # type: ignore[misc]

        operands = [self._operand(loop, slot) for slot in range(count)]
        return control.iterate(loop, operands, step)  # type: ignore[arg-type]

    def _whole(self, value: Value) -> Result:
        if value not in self._values and value.constant:
            return value.constant.values()
        return self._values[value]  # type: ignore[return-value]

    def _operand(self, op: Op, slot: int) -> Operand | None:
        if (value := op.inputs[slot]) is None:
            return None
        if value not in self._values and value.constant and large.is_streamed(op, value):
            return value.constant
        operand, edge = self._whole(value), op.edges and op.edges[slot]
        if edge and edge.root and isinstance(operand, np.ndarray):
            for rounding in edge.roundings if self._rounds else ():
                operand = _rounded(operand, rounding)
            return operand.astype(edge.dtype.computed_as, copy=False)
        return operand


def _rounded(values: Array, rounding: Rounding) -> Array:
    axis, *block = rounding.layout if rounding.scale[1:] else (0, 0)
    if rounding.scale and block == [0]:
        shape = [-1 if index == axis % max(values.ndim, 1) else 1 for index in range(values.ndim)]
        scale, zero = (
            np.array(n, np.float32).reshape(shape) for n in (rounding.scale, rounding.zero)
        )
        return np.asarray((quantize(values, scale, zero, rounding.encoding.dtype) - zero) * scale)
    if rounding.encoding.scales is Scales.DYNAMIC:
        codes, scale, zero = dynamic_quantize(values)
        return np.asarray((codes.astype(np.float32) - zero) * scale)
    if (kind := rounding.encoding.dtype).is_float and kind.bits >= 16:
        return values.astype(kind.numpy)
    # float16 stands in for the others: it only has to show where the rounding happens.
    return values.astype(np.float16)
