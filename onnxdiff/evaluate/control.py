"""If, Loop and Scan in the flat graph.

An If reads its condition, then the results of its else branch, then those of its then branch.
A loop reads its own operands, the first output of its ENTER op, and then its body's results.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from onnxdiff.evaluate.results import Failure, Result
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.graph import Op, Value
from onnxdiff.ir.refusals import decline_unless, reject_unless
from onnxdiff.ir.traits import ENTER

MOST_ITERATIONS = 4096  # a probe can ask for billions

type Step = Callable[[Sequence[Array]], list[Result]]


class Body(NamedTuple):
    enter: Op
    ops: list[Op]  # those that depend on the iteration. The others are as good as hoisted.


class Loops:
    """`inside` has, for each op of a body, the ENTER ops of the loops that it must run in."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self.inside: dict[Op, frozenset[Op]] = {}
        self.bodies: dict[Op, Body] = {}  # by the Loop or Scan
        if not any(op.kind.op == ENTER for op in ops):
            return
        within: dict[Value, frozenset[Op]] = {}
        entries = {op.outputs[0]: op for op in ops if op.op == ENTER}
        members: dict[Op, list[Op]] = defaultdict(list)
        for op in ops:
            loops = frozenset[Op]().union(*(within.get(value, ()) for value in op.operands))
            if op.op == ENTER:
                loops |= {op}
            elif enter := _entry_of(op, entries):
                self.bodies[op], loops = Body(enter, members[enter]), loops - {enter}
            if loops:
                self.inside[op] = loops
                within |= dict.fromkeys(op.outputs, loops)
                for enter in loops:
                    members[enter].append(op)

    @property
    def are_whole(self) -> bool:
        """Whether every body has its loop."""
        entered = {enter for loops in self.inside.values() for enter in loops}
        return entered == {body.enter for body in self.bodies.values()}


def is_loop(op: Op) -> bool:
    return op.traits.is_control and op.op not in ("If", ENTER)


def _entry_of(op: Op, entries: dict[Value, Op]) -> Op | None:
    slot = len(op.inputs) - op.kind.attributes.get("body", 0) - 1 if is_loop(op) else -1
    value = op.inputs[slot] if slot >= 0 else None
    return entries.get(value) if value else None


def is_covered(op: Op) -> bool:
    """Scan had a batch axis until opset 8."""
    return op.op in ("If", "Loop", ENTER) or (op.op == "Scan" and op.kind.opset > 8)


def branch_taken(op: Op, operands: Sequence[Result]) -> Sequence[Result]:
    condition, count = operands[0], op.kind.outputs
    if isinstance(condition, Failure):
        return [condition] * count
    reject_unless(condition.size == 1, f"its condition has {condition.size} elements, not one")
    reject_unless(len(operands) == 1 + 2 * count, "a branch has the wrong number of results")
    return operands[1 + count * bool(condition.item()) :][:count]


def iterate(loop: Op, operands: list[Result | None], step: Step) -> Sequence[Result]:
    """`step` runs the body once on its inputs."""
    try:
        arrays = [None if operand is None else _array(operand) for operand in operands]
        run = _loop if loop.op == "Loop" else _scan
        return run(loop, arrays, lambda formals: [_array(result) for result in step(formals)])
    except _StoppedError as stop:
        return [stop.args[0]] * loop.kind.outputs


class _StoppedError(Exception):
    """Carries a Failure out of a loop."""


def _array(result: Result) -> Array:
    if isinstance(result, Failure):
        raise _StoppedError(result)
    return result


def _loop(
    loop: Op, operands: list[Array | None], step: Callable[[Sequence[Array]], list[Array]]
) -> list[Array]:
    trips, condition, *given = [*operands, None, None][: max(len(operands), 2)]
    carried = [array for array in given if array is not None]
    reject_unless(all(n is None or n.size == 1 for n in (trips, condition)), "it needs scalars")
    goes_on, rows = np.array(True) if condition is None else condition, []
    for number in count():
        if not goes_on.all() or (trips is not None and number >= trips.item()):
            break
        decline_unless(number < MOST_ITERATIONS, "it runs too long")
        goes_on, *results = step([np.array(number, np.int64), goes_on, *carried])
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    decline_unless(rows or loop.kind.outputs <= len(carried), "it makes no iteration")
    return [*carried, *(_stacked(column, 0) for column in zip(*rows, strict=True))]


def _scan(
    scan: Op, operands: list[Array | None], step: Callable[[Sequence[Array]], list[Array]]
) -> list[Array]:
    arrays = [array for array in operands if array is not None]
    states = len(arrays) - scan.kind.attributes["num_scan_inputs"]
    scanned = []
    for index, x in enumerate(arrays[states:]):
        axis, is_reversed = scan_order(scan, "input", index)
        reject_unless(-x.ndim <= axis < x.ndim, "a scanned axis is out of range")
        scanned.append(np.moveaxis(x, axis, 0)[:: -1 if is_reversed else 1])
    reject_unless(len(set(map(len, scanned))) == 1, "the scanned inputs differ in length")
    decline_unless(0 < len(scanned[0]) <= MOST_ITERATIONS, "it is empty, or runs too long")
    carried, rows = arrays[:states], []
    for items in zip(*scanned, strict=True):
        results = step([*carried, *map(np.asarray, items)])
        is_steady = [x.shape for x in results[:states]] == [x.shape for x in carried]
        reject_unless(is_steady, "a state changes shape")
        carried = results[:states]
        rows.append(results[states:])
    for index, column in enumerate(zip(*rows, strict=True)):
        axis, is_reversed = scan_order(scan, "output", index)
        carried.append(_stacked(column[:: -1 if is_reversed else 1], axis))
    return carried


def scan_order(scan: Op, side: str, index: int) -> tuple[int, int]:
    """The axis of one scanned input or output, and whether it runs backward."""
    axes, directions = (
        scan.kind.attributes.get(f"scan_{side}_{name}", ())[index:]
        for name in ("axes", "directions")
    )
    return (*axes, 0)[0], (*directions, 0)[0]


def _stacked(parts: Sequence[Array], axis: int) -> Array:
    reject_unless(len({part.shape for part in parts}) == 1, "a result changes shape in the loop")
    reject_unless(-parts[0].ndim - 1 <= axis <= parts[0].ndim, "a scanned axis is out of range")
    return np.stack(parts, axis)
