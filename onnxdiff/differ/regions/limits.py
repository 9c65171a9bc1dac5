"""The sizes at which a region starts to do something else: windows, tables and caps on a length."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import permutations
from math import isfinite, remainder
from typing import NamedTuple

import numpy as np

from onnxdiff.differ.regions.sides import TracedOps
from onnxdiff.evaluate.ranges import LAST_POSITION, LONGEST_AXIS, of_type
from onnxdiff.evaluate.shapes.trace import Trace
from onnxdiff.inspection import dtypes
from onnxdiff.ir.graph import Op, Origin, Value, cone, producers_in

_COVERED_DIVISOR = 4  # the sizes of `Sizings.many` have every remainder by this
_NO_SIZE = 2.0**62
# Which operand is a count
_CAPS = {"Trilu": 1, "TopK": 1, "DFT": 1, "SplitToSequence": 1, "NonMaxSuppression": 2}
_WINDOWS = ("local_window_size", "left_window_size", "right_window_size", "max_distance")

# How large a size must be to make up for a constant
_SHIFTS: dict[str, Callable[[float], list[float]]] = {
    **dict.fromkeys(["Add", "Sub", "Div"], lambda number: [number]),
    "Mul": lambda number: [round(1 / part)] if (part := remainder(number, 1)) else [],
}

type Extent = Callable[[Trace], float | None]  # the quantity that a limit applies to, at some sizes


class Limit(NamedTuple):
    number: int
    operator: str
    is_table: bool = False  # so its last row is worth reading too
    is_on_each_axis: bool = False  # as it applies to a whole shape

    @property
    def is_indirect(self) -> bool:
        """Whether it is only inferred, from arithmetic ahead of a step."""
        return self.operator in ("Add", "Sub", "Mul")


def limits(
    side: TracedOps, own: Sequence[Op], is_shared: Callable[[Value], bool]
) -> dict[Limit, Extent]:
    """The thresholds of the side's `own` ops, and the tables that the other side lacks."""
    found = [(op, True, *t) for op in side.ops if op.operands for t in _tables(is_shared, op, side)]
    found += [(op, False, *limit) for op in own if op.operands for limit in _thresholds(op, side)]
    found += [(op, False, *limit) for op in _before_steps(own, side) for limit in _shifts(op, side)]
    return {
        Limit(int(abs(number)), op.op, is_table, _reads_a_shape(op, side)): extent
        for op, is_table, number, extent in found
        if 1 < abs(number) < LONGEST_AXIS
    }


def shifts_a_size(op: Op, trace: Trace) -> bool:
    """Whether it moves a size so far that a step downstream is crossed only on long inputs."""
    return op.origin is Origin.SHAPES and any(
        abs(number) > _COVERED_DIVISOR
        for value in op.operands
        if value.origin is Origin.CONSTANTS and op.op in _SHIFTS and (fact := trace[value])
        if fact.size == 1 and fact.contents is not None and isfinite(fact.contents.item())
        for number in _SHIFTS[op.op](fact.contents.item())
    )


def is_size_sensitive(side: TracedOps) -> bool:
    """Whether two ordinary sizes are too few: an op rounds, cuts, broadcasts or compares sizes."""
    for op in side.ops:
        if op.origin is Origin.SHAPES:
            is_exact = op.traits.is_smooth and not op.outputs[0].dtype.is_integer
            is_sensitive = not (op.traits.keeps_sizes or is_exact)
        elif op.op in ("If", "Where"):
            is_sensitive = op.operands[0].origin is Origin.SHAPES
        elif op.op == "Slice":
            is_sensitive = any(True for _ in side.slice_bounds(op))
        else:
            is_sensitive = "strides" in op.kind.attributes or op.op in ("Expand", "Resize")
            is_sensitive |= op.op in ("ReduceProd", "CumProd")  # underflow along a long axis
            is_sensitive |= op.op in ("Squeeze", "Split") and not op.inputs[1:]
            is_sensitive |= op.kind.attributes.get("mode") == b"reflect"  # refuses short axes
        if is_sensitive and any(map(side.varies, op.operands)):
            return True
    return False


def decides(op: Op, side: TracedOps) -> bool:
    """Whether it makes one choice from sizes: true or false, or which of two is the larger."""
    is_choice = op.outputs[0].dtype is dtypes.BOOL or op.op in ("Min", "Max")
    return (
        op.origin is Origin.SHAPES
        and is_choice
        and op.traits.is_elementwise
        and any(map(side.varies, op.operands))
        and all(fact.size == 1 for fact in side.facts(op.outputs[0]))
    )


def outcome(op: Op, trace: Trace) -> bool | None:
    """Of an op that `decides`."""
    result, first = trace[op.outputs[0]], trace[op.operands[0]]
    if not result or not first or result.contents is None or first.contents is None:
        return None
    is_flag = result.dtype is dtypes.BOOL
    return bool(np.all(result.contents if is_flag else result.contents == first.contents))


def largest_constant(side: TracedOps) -> int:
    """Among those that sizes are computed with."""
    ops = (op for op in side.ops if op.origin is Origin.SHAPES and op.traits.is_elementwise)
    numbers = (abs(n) for op in ops for value in op.operands for n in side.numbers(value) or ())
    return int(max((n for n in numbers if n < LONGEST_AXIS), default=0))


def asks_if_empty(side: TracedOps) -> bool:
    """Whether an op compares one size with zero."""
    return any(
        side.varies(size) and side.facts(size)[0].size == 1 and side.numbers(other) == [0]
        for op in side.ops
        if op.origin is Origin.SHAPES and op.outputs[0].dtype is dtypes.BOOL and op.traits.jumps
        for size, other in permutations(op.operands, 2)
    )


def caps_a_size(side: TracedOps) -> bool:
    """Whether a Slice makes a dynamic axis look fixed at all but the smallest sizes."""
    return any(
        1 < abs(bound) <= min(side.lengths(op.operands[0], axis))
        for op in side.ops
        if op.op == "Slice"
        for bound, axis in side.slice_bounds(op)
    )


def _reads_a_shape(op: Op, side: TracedOps) -> bool:
    """Whether it works on a short vector of sizes, element by element."""
    shapes = {fact.shape for fact in side.facts(op.outputs[0])}
    is_vector = len(shapes) == 1 and len(shape := shapes.pop()) == 1 and shape[0] > 1
    return is_vector and op.origin is Origin.SHAPES and op.traits.is_elementwise


def _tables(
    is_shared: Callable[[Value], bool], op: Op, side: TracedOps
) -> Iterator[tuple[float, Extent]]:
    """Constants that are read as far as a size says."""
    first, *others = op.operands
    if op.traits.attends or op.op.endswith("RotaryEmbedding"):  # the angles of each position
        for view in (value.constant for value in others if value.constant and not is_shared(value)):
            if len(view.shape) == 2 and view.shape[0] <= LAST_POSITION and side.varies(first):
                yield view.shape[0], partial(_tokens, op)
    elif first.origin is Origin.CONSTANTS and op.origin is Origin.SHAPES and not is_shared(first):
        for shape in (fact.shape for fact in side.facts(first)[:1] if fact.shape):
            if op.op == "Slice":
                for axis, length in enumerate(shape):
                    if len(side.lengths(op.outputs[0], axis)) > 1:
                        yield length, partial(_length, op.outputs[0], axis)
            elif op.traits.indexes and side.varies(others[0]):
                rows = shape[op.kind.attributes.get("axis", 0) % len(shape)]
                yield rows, partial(_rows_read, others[0])


def _thresholds(op: Op, side: TracedOps) -> Iterator[tuple[float, Extent]]:
    data, attributes = op.operands[0], op.kind.attributes
    if op.op == "Slice":
        for bound, axis in side.slice_bounds(op, with_steps=True):
            if abs(bound) >= min(side.lengths(data, axis)):
                yield bound, partial(_length, data, axis)
    elif op.op in _CAPS and side.varies(data):
        axes = [attributes["axis"]] if "axis" in attributes else [-2, -1]
        is_dynamic = any(len(side.lengths(data, axis)) > 1 for axis in axes)
        for number in side.numbers(op.input(_CAPS[op.op])) or () if is_dynamic else ():
            yield number, partial(_longest, data, axes)
    elif op.origin is Origin.SHAPES and (op.op == "Div" or not op.traits.is_smooth):
        yield from _on_sizes(op, side)
    elif op.traits.slides:
        taps, steps = attributes.get("kernel_shape", ()), attributes.get("dilations", ())
        for axis, reach in [*enumerate(taps, 2), *enumerate((2 * step for step in steps), 2)]:
            if len(lengths := side.lengths(data, axis)) > 1 and reach >= max(lengths):
                yield reach, partial(_length, data, axis)
    elif any(map(side.varies, op.operands)):
        yield from ((attributes[n], partial(_tokens, op)) for n in _WINDOWS if n in attributes)


def _on_sizes(op: Op, side: TracedOps) -> Iterator[tuple[float, Extent]]:
    """A size is compared with a constant, or divided by one with a remainder."""
    moving = [v for v in op.operands if side.varies(v) and side.numbers(v) is None]
    numbers = [number for value in op.operands for number in side.numbers(value) or ()]
    if op.op in ("Div", "Mod"):
        has_remainder = op.op == "Mod" or op.outputs[0].dtype.is_integer
        numbers = [n for n in numbers if has_remainder and n > _COVERED_DIVISOR]
        numbers = [] if not numbers or not moving or _divides(op, side) else numbers
        reached = (
            max(_largest(moving[0], side, trace) or 0 for trace in side.traces) if numbers else 0
        )
        numbers = [(reached // n + 1) * n for n in numbers]  # where the quotient next changes
    elif op.op == "Where":  # its condition has the threshold
        numbers = []
    elif op.op == "Cast" and op.outputs[0].dtype.is_integer:
        numbers = [of_type(op.outputs[0].dtype).high]
    for number in numbers if moving else ():
        yield number, partial(_largest, moving[0], side)


def _before_steps(own: Sequence[Op], side: TracedOps) -> list[Op]:
    """The arithmetic on sizes that leads to a comparison, a rounding or the bound of a Slice."""
    stepped = [v for op in own if op.op == "Slice" for v in op.operands[1:]]
    for op in own:
        is_exact = op.traits.is_smooth or (op.op == "Cast" and op.outputs[0].dtype.is_float)
        stepped += op.operands if op.origin is Origin.SHAPES and not is_exact else []
    on_sizes = producers_in([op for op in side.ops if op.origin is Origin.SHAPES] * bool(stepped))
    return cone(stepped, on_sizes.get)


def _shifts(op: Op, side: TracedOps) -> Iterator[tuple[float, Extent]]:
    """`key > query - 100` has a limit of 100, though the comparison has no constant."""
    if not shifts_a_size(op, side.traces[0]) or (op.op == "Div" and op.outputs[0].dtype.is_integer):
        return
    for size, constant in permutations(op.operands, 2):
        for number in side.numbers(constant) or () if side.varies(size) else ():
            yield from ((n, partial(_largest, size, side)) for n in _SHIFTS[op.op](number))


def _divides(op: Op, side: TracedOps) -> bool:
    """Whether the division is exact at every size, as when a width is split into heads."""
    pairs = zip(*map(side.facts, op.operands), strict=False)
    return all(a.contents is not None and not (a.contents % b.stand_in()).any() for a, b in pairs)


def _length(value: Value, axis: int, trace: Trace) -> float | None:
    return fact.shape[axis] if (fact := trace[value]) else None


def _longest(value: Value, axes: Sequence[int], trace: Trace) -> float | None:
    shape = fact.shape if (fact := trace[value]) else ()
    return max((shape[axis] for axis in axes if -len(shape) <= axis < len(shape)), default=None)


def _tokens(op: Op, trace: Trace) -> float | None:
    """Of the query and the cache together."""
    facts = [fact for value in (op.operands[0], *op.outputs) if (fact := trace[value])]
    return max((fact.shape[-2] for fact in facts if fact.shape[2:]), default=None)


def _rows_read(index: Value, trace: Trace) -> float | None:
    fact = trace[index]
    return None if not fact or fact.contents is None else fact.contents.max(initial=-1) + 1


def _largest(value: Value, side: TracedOps, trace: Trace) -> float | None:
    """Among the elements that change with the sizes. A matrix too large to hold spans its axes."""
    if not (fact := trace[value]):
        return None
    if fact.contents is None:
        return max(fact.shape, default=0) - 1
    sizes = np.abs(fact.contents.astype(np.float64))
    known = [
        f.contents for f in side.facts(value) if f.shape == fact.shape and f.contents is not None
    ]
    moves = (np.stack(known) != known[0]).any(axis=0) if known[1:] else True
    is_a_size = sizes < _NO_SIZE  # and not what a Cast makes of the logarithm of zero
    return float(sizes.max(initial=0, where=moves & is_a_size))
