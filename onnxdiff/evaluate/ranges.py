"""The values that a tensor can hold on valid inputs, as an interval.

A range may be too wide and never too narrow. So it can show that a threshold is out of reach, and
cannot show that it is within reach. NaN is left out: it has a probe of its own.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from math import ceil, exp, floor, inf, isfinite, log, sqrt
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onnxdiff.evaluate.feeds import axes
from onnxdiff.evaluate.feeds.roles import Meaning, roles
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import DType
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.ir.graph import FlatGraph, Op, Value, cone

if TYPE_CHECKING:
    from onnxdiff.evaluate.shapes.trace import Trace

LONGEST_AXIS = 1 << 23  # beyond any window or table, and the sum of two is exact in float32
LAST_POSITION = (1 << 17) - 1  # beyond what 16 bits hold, and within the longest usual table
_LOWEST_PLACEHOLDER = -1000  # as an id that stands for an image, in a model that expects such
_LARGEST_READ = 1 << 16  # elements of a constant


type Traces = Callable[[], Iterable[Trace]]  # asked for only if a sum needs them


class Range(NamedTuple):
    low: float = -inf
    high: float = inf
    is_whole: bool = False

    def __or__(self, other: Range) -> Range:
        is_whole = self.is_whole and other.is_whole
        return Range(min(self.low, other.low), max(self.high, other.high), is_whole)

    def __and__(self, other: Range) -> Range:
        is_whole = self.is_whole or other.is_whole
        return Range(max(self.low, other.low), min(self.high, other.high), is_whole)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


ANY, ZERO, FLAG = Range(), Range(0, 0, True), Range(0, 1, True)
_POSITIVE, _LENGTH = Range(0, inf), Range(0, LONGEST_AXIS, True)


def of_type(kind: DType) -> Range:
    return (
        FLAG
        if kind is dtypes.BOOL
        else Range(*kind.integer_range, True)
        if kind.is_integer
        else ANY
    )


class Ranges:
    """Works a range out when it is asked for, going back only as far as the rules lead.

    `known` are the ranges at which to start, and `traces` show how many elements a sum adds up.
    """

    def __init__(
        self,
        producers: Mapping[Value, Op],
        known: Mapping[Value, Range],
        traces: Traces,
        first_range: Callable[[Value], Range] = lambda value: ANY,
    ) -> None:
        self._producers, self._known = producers, dict(known)
        self._traces, self._first_range = traces, first_range

    @staticmethod
    def of_graph(graph: FlatGraph, traces: Traces) -> Ranges:
        def promised(value: Value) -> Range:
            return _as_index(graph, value) & _as_input(graph, value)

        names = set(graph.model.overridable_inputs)
        read = (value for op in graph.ops for value in op.operands) if names else ()
        defaults = (value for value in read if value.constant and value.constant.name in names)
        return Ranges(graph.producers, dict.fromkeys(defaults, ANY), traces, promised)

    def __getitem__(self, value: Value) -> Range:
        if value not in self._known:
            for op in cone([value], self._step_back):
                found = self._result(op)
                for output in op.outputs:
                    self._known[output] = self._bounded(found, output)
                    found = found if op.traits.rearranges else _LATER_RESULTS.get(op.op, ANY)
        if value not in self._known:
            self._known[value] = self._bounded(_of_constant(value), value)
        return self._known[value]

    def _step_back(self, value: Value) -> Op | None:
        op = None if value in self._known else self._producers.get(value)
        if op and op.op in _FIXED:
            self._known[value] = self._bounded(_FIXED[op.op], value)
        return op if op and (op.op in _FOLLOWED or op.traits.picks) else None

    def _result(self, op: Op) -> Range:
        operands = [self[value] if value else None for value in op.inputs]
        if not operands or not operands[0]:
            return ANY
        if op.op in _SUMS:
            return _product(operands[0], Range(0, self._terms(op), True))
        if op.op in _PLACES:
            return Range(0, self._terms(op) - 1, True)
        if op.op == "Mul" and op.inputs[0] is op.input(1):
            return _product(operands[0], operands[0]) & _POSITIVE
        return _RULES[op.op](*operands) if op.op in _RULES else operands[0]

    def _terms(self, op: Op) -> int:
        """Unless their number is the same at all sizes, it is as large as an axis can be."""
        counts = set()
        for trace in self._traces():
            source, result = trace[op.operands[0]], trace[op.outputs[0]]
            if not source or not result or source.is_assumed or not result.size:
                return LONGEST_AXIS
            is_running = source.shape == result.shape
            counts.add(source.size if is_running else source.size // result.size)
        return counts.pop() if len(counts) == 1 else LONGEST_AXIS

    def _bounded(self, found: Range, value: Value) -> Range:
        """An integer that leaves its type wraps around, and can then be anything."""
        limits = of_type(value.dtype)
        if value.dtype is dtypes.BOOL:
            found = Range(found.low > 0 or found.high < 0, found.magnitude > 0, True)
        elif limits.is_whole:
            found = _widened(found)
        if not limits.low <= found.low <= found.high <= limits.high:  # also for NaN
            found = limits
        return found & limits & self._first_range(value)


def _of_constant(value: Value) -> Range:
    view = value.constant
    if not view or not 0 < view.size <= _LARGEST_READ or view.dtype.numpy.kind in "Oc":
        return ANY
    try:
        numbers = view.values().astype(np.float64)
    except UnreadableError:
        return ANY
    return Range(
        float(numbers.min()), float(numbers.max()), bool((numbers == numbers.round()).all())
    )


def _as_index(graph: FlatGraph, value: Value) -> Range:
    """What is always looked up in a table lies within it, or the model would fail."""
    found, waiting = ANY, [value] if value.dtype.is_integer else []
    while waiting:
        for op in graph.readers.get(current := waiting.pop(), ()):
            table = op.inputs[0].constant if op.inputs[0] else None
            if op.op == "Gather" and table and table.shape and not op.is_conditional:
                rows = table.shape[op.kind.attributes["axis"] % len(table.shape)]
                found &= Range(-rows, rows - 1) if op.input(1) is current else ANY
            elif op.op == "OneHot" and op.inputs[0] is current and _is_tokens(graph, value):
                found &= Range(0, _of_constant(op.operands[1]).high - 1)
            elif op.inputs[0] is current and _keeps_every_element(op):
                waiting.append(op.outputs[0])
    return found


def _keeps_every_element(op: Op) -> bool:
    is_index = op.op == "Cast" and op.outputs[0].dtype.is_integer and op.outputs[0].dtype.bits >= 32
    return is_index or (op.traits.rearranges and op.traits.is_uniform)


def _is_tokens(graph: FlatGraph, value: Value) -> bool:
    """No tokenizer gives an id below zero, or beyond its vocabulary."""
    return graph.inputs.get(value.name) is value and value.name.endswith(("input_ids", "type_ids"))


def _as_input(graph: FlatGraph, value: Value) -> Range:
    if graph.inputs.get(value.name) is not value or not value.dtype.is_integer:
        return ANY
    role, readers = roles(graph.model)[value.name], graph.readers.get(value, ())
    if role.kind in (Meaning.MASK, Meaning.PADDING_MASK):
        is_image = value.dtype.bits == 8 or len(role.port.shape or ()) != 2  # may hold 255
        is_of_tokens = not is_image or "att" in value.name.lower()
        is_flag = is_of_tokens and not any(map(_expects_more_than_one, readers))
        return FLAG if is_flag and axes.is_mask(role.port) else ANY
    low = _LOWEST_PLACEHOLDER if any(map(_expects_negatives, readers)) else 0
    if _is_tokens(graph, value):
        return Range(low, inf)
    if role.kind is Meaning.POSITIONS:
        return ANY if "rel" in value.name.lower() else Range(low, LAST_POSITION)
    return ANY if role.kind in (Meaning.DATA, Meaning.INDEX) else _LENGTH._replace(low=low)


def _expects_negatives(op: Op) -> bool:
    bound = op.input(1) if op.op in ("Max", "Clip", "Less", "Equal") else None
    return bound is not None and _of_constant(bound).high <= -(op.op == "Equal")


def _expects_more_than_one(op: Op) -> bool:
    """As where a mask marks global tokens with 2."""
    bound = op.input(1) if op.op in ("Greater", "Equal") else None
    return bound is not None and _of_constant(bound).low >= 1 + (op.op == "Equal")


def _same(x: Range, *_: Range) -> Range:
    return x


def _between(x: Range, *_: Range) -> Range:
    return Range(x.low, x.high)


def _hull(ranges: Iterable[Range | None]) -> Range:
    return reduce(Range.__or__, filter(None, ranges))


def _widened(x: Range) -> Range:
    """To whole numbers, however they are rounded."""
    return Range(
        floor(x.low) if isfinite(x.low) else x.low,
        ceil(x.high) if isfinite(x.high) else x.high,
        True,
    )


def _sum(*terms: Range) -> Range:
    lows, highs, wholes = zip(*terms, strict=True)
    return Range(sum(lows), sum(highs), all(wholes))


def _negated(x: Range) -> Range:
    return Range(-x.high, -x.low, x.is_whole)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a[:2] for y in b[:2]]
    return Range(min(corners), max(corners), a.is_whole and b.is_whole)


def _inverse(x: Range) -> Range:
    if x.low > 0 or x.high < 0:
        return Range(1 / x.high, 1 / x.low)
    return _POSITIVE if x.low == 0 else ANY


def _largest(*xs: Range) -> Range:
    lows, highs, wholes = zip(*xs, strict=True)
    return Range(max(lows), max(highs), all(wholes))


def _smallest(*xs: Range) -> Range:
    return _negated(_largest(*map(_negated, xs)))


def _clip(x: Range, low: Range | None = None, high: Range | None = None) -> Range:
    x = _largest(x, low) if low else x
    return _smallest(x, high) if high else x


def _power(x: Range, exponent: Range) -> Range:
    is_even = exponent.low == exponent.high and exponent.low % 2 == 0
    return _POSITIVE if is_even or x.low >= 0 else ANY


def _remainder(x: Range, divisor: Range) -> Range:
    low = 0 if min(x.low, divisor.low) >= 0 else -divisor.magnitude
    return Range(low, divisor.magnitude, x.is_whole and divisor.is_whole)


def _greater(a: Range, b: Range) -> Range:
    return Range(a.low > b.high, a.high > b.low, True)


def _equal(a: Range, b: Range) -> Range:
    return Range(a.low == a.high == b.low == b.high, a.low <= b.high and b.low <= a.high, True)


def _not(x: Range) -> Range:
    return Range(1 - x.high, 1 - x.low, True)


_SUMS, _PLACES = ("ReduceSum", "CumSum"), ("ArgMax", "ArgMin")
_FIXED = {
    **dict.fromkeys(["Sigmoid", "HardSigmoid", "Softmax"], Range(0, 1)),
    **dict.fromkeys(["Tanh", "Erf", "Sin", "Cos", "Softsign"], Range(-1, 1)),
    **dict.fromkeys(["Softplus", "ReduceL1", "ReduceL2", "ReduceSumSquare"], _POSITIVE),
    **dict.fromkeys(["Shape", "NonZero", "NonMaxSuppression"], _LENGTH),
    **dict.fromkeys(["IsNaN", "IsInf"], ZERO),
    "LogSoftmax": Range(-inf, 0),
    "Sign": Range(-1, 1, True),
    "Size": Range(0, 2**31 - 1, True),
}
_LATER_RESULTS = {"TopK": _LENGTH}
_OWN_RULES: dict[str, Any] = {
    "Abs": lambda x: (x | _negated(x)) & Range(max(x.low, -x.high, 0), inf),
    "AveragePool": lambda x: _between(x | ZERO),
    "Clip": _clip,
    "Concat": lambda *parts: _hull(parts),
    "ConstantOfShape": lambda shape, fill: fill,
    "Div": lambda a, b: _product(a, _inverse(b)),
    "Equal": _equal,
    "Exp": lambda x: Range(exp(min(x.low, 700)), exp(x.high) if x.high < 700 else inf),
    "Greater": _greater,
    "GreaterOrEqual": lambda a, b: _not(_greater(b, a)),
    "Less": lambda a, b: _greater(b, a),
    "LessOrEqual": lambda a, b: _not(_greater(a, b)),
    "Log": lambda x: Range(log(x.low) if x.low > 0 else -inf, log(x.high) if x.high > 0 else inf),
    "Mod": _remainder,
    "Mul": _product,
    "Neg": _negated,
    "Not": _not,
    "Pad": lambda x, pads=None, fill=None, *_: x | (fill or ZERO),
    "Pow": _power,
    "Range": lambda start, stop, step: (start | stop)._replace(
        is_whole=start.is_whole and step.is_whole
    ),
    "Reciprocal": _inverse,
    "Relu": lambda x: _largest(x, ZERO),
    "Sqrt": lambda x: Range(sqrt(max(x.low, 0)), sqrt(max(x.high, 0))),
    "Sub": lambda a, b: _sum(a, _negated(b)),
    "Trilu": lambda x, *_: x | ZERO,
    "Where": lambda flag, a, b: _hull([a if flag.high else None, None if flag.low else b]),
}
_RULES: dict[str, Callable[..., Range]] = {
    **_OWN_RULES,
    **dict.fromkeys(["Cast", "ReduceMax", "ReduceMin", "GlobalMaxPool", "TopK"], _same),
    **dict.fromkeys(["ReduceMean", "GlobalAveragePool"], _between),
    **dict.fromkeys(["Floor", "Ceil", "Round"], _widened),
    **dict.fromkeys(["Add", "Sum"], _sum),
    **dict.fromkeys(["Max", "Or"], _largest),
    **dict.fromkeys(["Min", "And"], _smallest),
}
_FOLLOWED = {*_RULES, *_SUMS, *_PLACES}
