"""Whether probes have been on each side of every threshold.

Agreement on probes is evidence about smooth operators, and none about a threshold that no probe
crossed. So each piecewise op is watched. A side of a threshold that it did not see must be out of
reach by value ranges, or the other model must have the same op on the same values.
"""

from collections.abc import Iterator, Sequence
from math import inf, isclose
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.evaluate.ranges import FLAG, Range, Ranges, of_type
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.graph import Op, Origin, Value

_MOST_CONSTANTS = 4096  # that one op is expected to meet exactly
_UNREACHABLE = 1e38  # such a bound only keeps out infinity
_EXACT_IN_FLOAT32 = 2.0**24
_JOINING = ("Mul", "Min", "Max", "ReduceMin", "ReduceMax", "ReduceProd")


def thresholds(op: Op) -> list[Value | float]:
    """What the op compares its first operand with."""
    attributes, result = op.kind.attributes, op.outputs[0].dtype
    match op.op:
        case "Relu" | "LeakyRelu" | "PRelu" | "Elu" | "Selu" | "Celu" | "Abs" | "Sign":
            return [0.0]
        case "Floor" | "Ceil" | "Round":
            return [-1.5, 1.5]
        case "ThresholdedRelu":
            return [attributes["alpha"]]
        case "Shrink":
            return [-attributes["lambd"], attributes["lambd"]]
        case "HardSwish":
            return [-3.0, 3.0]
        case "HardSigmoid" if attributes["alpha"]:
            return [(end - attributes["beta"]) / attributes["alpha"] for end in (0, 1)]
        case "Mod":
            return [-0.5, *op.operands[1:]]
        case "Cast" if op.operands[0].dtype.is_integer and result is dtypes.FLOAT:
            return [-_EXACT_IN_FLOAT32 - 0.5, _EXACT_IN_FLOAT32 + 0.5]
        case "Cast" if op.operands[0].dtype.is_integer and result.is_integer:
            return [of_type(result).low - 0.5, of_type(result).high + 0.5]
        case (
            "Min" | "Max" | "Clip" | "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual"
        ):
            return list(op.operands[1:])
    return []


class Uncovered(NamedTuple):
    op: Op
    where: str  # completes "no probe took the op ..."
    number: float | None = None


class _Threshold:
    """What one op has seen of one of its thresholds."""

    def __init__(self, op: Op, at: Value | float) -> None:
        self.op, self.at = op, at
        self.below = self.above = self.on = False
        view = at.constant if isinstance(at, Value) else None
        self.is_fixed = not isinstance(at, Value) or bool(view and view.size <= _MOST_CONSTANTS)
        numbers: Any = [] if isinstance(at, Value) else at
        numbers = view.values() if view and self.is_fixed else numbers
        self.numbers = set(np.asarray(numbers, np.float64).ravel().tolist())
        self.unmet = {number for number in self.numbers if abs(number) < _UNREACHABLE}
        self._is_tie_sensitive = op.traits.jumps and op.op not in (
            "Mod",
            "Cast",
            "Floor",
            "Ceil",
            "Round",
        )

    def see(self, x: Array, operands: Sequence[Any]) -> None:
        if self.is_fixed and self.numbers:
            self.below = self.below or bool((x < min(self.numbers)).any())
            self.above = self.above or bool((x > max(self.numbers)).any())
            if self._is_tie_sensitive and self.unmet:
                self.unmet.difference_update(x[np.isin(x, list(self.unmet))].tolist())
        elif not (self.below and self.above and self.on):
            other = operands[list(self.op.inputs).index(self.at)]  # type: ignore[arg-type]
            self.below |= bool((x < other).any())
            self.above |= bool((x > other).any())
            self.on |= bool((x == other).any())

    def missed(self, ranges: Ranges) -> Iterator[Uncovered]:
        x, op = ranges[self.op.operands[0]], self.op
        other = ranges[self.at] if isinstance(self.at, Value) else Range(self.at, self.at)
        low, high = (other.low, other.high) if self.is_fixed else (other.high, other.low)
        if op.op != "Equal":
            if not self.below and x.low < low and not (self.is_fixed and abs(low) >= _UNREACHABLE):
                yield self._uncovered("below", low)
            if (
                not self.above
                and x.high > high
                and not (self.is_fixed and abs(high) >= _UNREACHABLE)
            ):
                yield self._uncovered("above", high)
        if self._is_tie_sensitive and self.is_fixed:
            for number in self.unmet:
                if x.low <= number <= x.high and (number.is_integer() or not x.is_whole):
                    yield self._uncovered("to exactly", number)
        elif self._is_tie_sensitive and not self.on and x.low <= other.high and other.low <= x.high:
            yield self._uncovered("to exactly", 0)

    def _uncovered(self, where: str, number: float) -> Uncovered:
        if self.is_fixed:
            return Uncovered(self.op, f"{where} {number:.7g}", number)
        return Uncovered(self.op, f"{where} its other operand")


class Coverage:
    """Watches one side of a region. Thresholds on sizes are `limits`, and not watched here."""

    def __init__(self, ops: Sequence[Op], spanned: Sequence[Value] = ()) -> None:
        on_data = [op for op in ops if op.origin is Origin.DATA and op.operands]
        self._thresholds = {op: [_Threshold(op, at) for at in thresholds(op)] for op in on_data}
        self._thresholds = {op: found for op, found in self._thresholds.items() if found}
        flags = [op for op in on_data if op.outputs[0].dtype is dtypes.BOOL and not op.traits.picks]
        self._flags = {op.outputs[0]: op for op in flags}
        self._flags |= {op.outputs[0]: op for op in _conjunctions(on_data)}
        self._flags |= {
            op.operands[0]: op
            for op in ops
            if op.op == "If" and op.operands[0].origin is Origin.DATA
        }
        watched = [*spanned, *self._flags, *(op.operands[0] for op in self._thresholds)]
        self.spans: dict[Value, Range] = dict.fromkeys(watched, Range(inf, -inf))

    @property
    def numbers(self) -> set[float]:
        """The constants that a result jumps at."""
        found = (
            t for op, ts in self._thresholds.items() if isinstance(ts[0].at, Value) for t in ts
        )
        return {n for threshold in found if threshold.op.traits.jumps for n in threshold.unmet}

    def watch(self, op: Op, operands: Sequence[Any], results: Sequence[Any]) -> None:
        if not self.spans:
            return
        for value, array in zip((*op.inputs, *op.outputs), (*operands, *results), strict=False):
            if value in self.spans and isinstance(array, np.ndarray) and array.size:
                self.spans[value] |= span_of(array)
        if op in self._thresholds and isinstance(results[0], np.ndarray):
            for threshold in self._thresholds[op]:
                threshold.see(operands[0], operands)

    def uncovered(self, ranges: Ranges) -> Iterator[Uncovered]:
        for found in self._thresholds.values():
            for threshold in found:
                yield from threshold.missed(ranges)
        for value, op in self._flags.items():
            seen, possible = self.spans[value], ranges[value] & FLAG
            if seen.low > possible.low:
                yield Uncovered(op, "to false")
            if seen.high < possible.high:
                yield Uncovered(op, "to true")

    def has_twin_of(self, op: Op, own: Coverage) -> bool:
        """Whether this side has the same op, with the same constants, on the same values."""
        return any(
            other.kind is op.kind
            and own._footprint(op) == self._footprint(other)
            and all(map(_are_close, own._spans_at(op), self._spans_at(other), strict=True))
            for other in (*self._thresholds, *self._flags.values())
        )

    def _footprint(self, op: Op) -> list[set[float]]:
        return [threshold.numbers for threshold in self._thresholds.get(op, ())]

    def _spans_at(self, op: Op) -> list[Range]:
        return [self.spans[v] for v in (op.operands[0], op.outputs[0]) if v in self.spans]


def _conjunctions(ops: Sequence[Op]) -> Iterator[Op]:
    """The ops that join flags which were cast to numbers, as And would."""
    flags = set[Value]()
    for op in ops:
        if op.op == "Cast" and op.operands[0].dtype is dtypes.BOOL:
            flags.add(op.outputs[0])
        elif op.operands[0] in flags and (op.traits.picks or op.op == "Cast"):
            flags.update(op.outputs)
        elif op.op in _JOINING and flags.issuperset(op.operands[: 1 + op.traits.is_elementwise]):
            flags.add(op.outputs[0])
            yield op


def span_of(array: Array) -> Range:
    """From its least to its greatest number. NaN does not count."""
    if array.dtype.kind not in "fiub" or not array.size:
        return Range(inf, -inf)
    low, high = float(np.fmin.reduce(array, None)), float(np.fmax.reduce(array, None))
    return Range(low, high, array.dtype.kind in "iu") if low <= high else Range(inf, -inf)


def _are_close(first: Range, second: Range) -> bool:
    tolerance = 1e-3 * min(first.magnitude, second.magnitude, _UNREACHABLE)
    return all(
        isclose(a, b, abs_tol=max(tolerance, 0)) for a, b in zip(first[:2], second[:2], strict=True)
    )
