"""Which ops run at the traced sizes, and how often."""

from math import prod
from typing import NamedTuple

from onnxdiff.evaluate.control import Loops
from onnxdiff.evaluate.shapes.trace import Trace
from onnxdiff.ir.graph import FlatGraph, Op, Value
from onnxdiff.ir.traits import ENTER


class Schedule(NamedTuple):
    ops: list[Op]  # in order, without the branches that are not taken
    repeats: dict[Op, int]  # of those in a loop
    steady: set[Op]  # those in a loop whose sizes are the same at each turn
    guessed: list[Op]  # each If and Loop that the data steers, counted by one branch or one turn


def of(graph: FlatGraph, trace: Trace) -> Schedule:
    needed: set[Value | None] = {op.outputs[0] for op in graph.outputs.values()}
    ops, guessed = [], []
    for op in reversed(graph.ops):
        if needed.isdisjoint(op.outputs):
            continue
        ops.append(op)
        if op.op != "If":
            needed.update(op.inputs)
            continue
        condition = trace[op.operands[0]]
        contents = condition.contents if condition and not condition.is_assumed else None
        start = 1 + len(op.outputs) * (contents is not None and bool(contents.any()))
        needed.update([op.inputs[0], *op.inputs[start : start + len(op.outputs)]])
        if contents is None:
            guessed.append(op)
    ops.reverse()
    turns = {op: _turns(op, trace) for op in ops if op.op == ENTER}
    guessed += (entry for entry, count in turns.items() if count is None)
    loops = Loops(ops)
    repeats = {op: prod(turns[e] or 1 for e in entries) for op, entries in loops.inside.items()}
    even = {body.enter for loop, body in loops.bodies.items() if _is_even(loop, body.enter, trace)}
    return Schedule(ops, repeats, {op for op, own in loops.inside.items() if own <= even}, guessed)


def _is_even(loop: Op, entry: Op, trace: Trace) -> bool:
    """Whether each value that a Loop carries leaves its body in the known shape that it came in."""
    carried = zip(entry.inputs[2:], loop.outputs, strict=False)
    ends = [(trace[first] if first else None, trace[last]) for first, last in carried]
    is_kept = all(a and b and not a.is_assumed and a.shape == b.shape for a, b in ends)
    return loop.op == "Loop" and is_kept


def _turns(entry: Op, trace: Trace) -> int | None:
    if entry.kind.attributes["of"] == "Loop":
        limit = trace[given] if (given := entry.input(0)) else None
        if not limit or limit.is_assumed or limit.contents is None:
            return None
        turns = int(limit.contents.max(initial=0))
        return turns if turns < 1 << 30 else None  # a `while` states the largest integer
    whole, part = trace[entry.operands[-1]], trace[entry.outputs[-1]]
    return (
        whole.size // part.size if whole and part and part.size and not whole.is_assumed else None
    )
