"""Guesses which ops of two graphs stand for each other, and lists what is still to be shown."""

from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import TYPE_CHECKING

from onnxdiff.differ.alignment import anchors
from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.alignment.matcher import Matcher, Step
from onnxdiff.differ.alignment.settle import settle
from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.weights.strays import pair_strays
from onnxdiff.ir.graph import FlatGraph, Op, Value

if TYPE_CHECKING:
    from onnxdiff.evaluate.shapes.trace import Trace


def align(
    base: FlatGraph,
    candidate: FlatGraph,
    ports: list[PortDiff],
    traced: Callable[[FlatGraph], Trace],
) -> Correspondence:
    """Spreads matches from the inputs. Where that stops short, shapes rule out wrong guesses.

    `traced` gives the shapes in the part of the base that is compared.
    """
    names = [(p.side, p.base.name, p.candidate.name) for p in ports if p.base and p.candidate]
    ends = [(base.outputs[a], candidate.outputs[b]) for side, a, b in names if side == "output"]
    starts = [
        (base.inputs[old], candidate.inputs[new])
        for side, old, new in names
        if side == "input" and old in base.inputs and new in candidate.inputs
    ]
    # An output that only one model has is a matter of contract.
    graphs = base.needed_for(op for op, _ in ends), candidate.needed_for(op for _, op in ends)

    def is_matrix(value: Value) -> bool:
        fact = traced(graphs[0])[value]
        return fact is not None and len(fact.shape) == 2

    matcher = _from_inputs(Matcher(Correspondence(*graphs), is_matrix), starts, ends)
    if any(_unmatched(matcher.found)):
        from onnxdiff.differ.alignment import misfits  # slow to import, and often not needed

        matcher.veto = veto = misfits.veto(matcher.found, traced(graphs[0]))
        if veto and any(veto(*both) for both in matcher.found.values.items()):
            matcher = _from_inputs(Matcher(Correspondence(*graphs), is_matrix, veto), starts, ends)
    return _completed(matcher, ends)


def _from_inputs(
    matcher: Matcher, starts: list[tuple[Value, Value]], ends: list[tuple[Op, Op]]
) -> Matcher:
    match = matcher.found
    for old_op, new_op in ends:
        match.ops[old_op], match.ops[new_op] = new_op, old_op
    for old, new in starts:
        matcher.pair(old, new)
    for old_op, new_op in anchors.constant_twins(*_unmatched(match)):
        matcher.match(old_op, new_op)
    matcher.spread(until=Step.ANCHOR)
    return matcher


def _completed(matcher: Matcher, ends: list[tuple[Op, Op]]) -> Correspondence:
    """Spreads matches from like weights, the outputs and names."""
    match, ends = matcher.found, list(ends)
    for old_op, new_op in anchors.by_weights(match, *_unmatched(match)):
        if matcher.match(old_op, new_op):
            ends.append((old_op, new_op))
            matcher.spread(until=Step.ANCHOR)
    for old_op, _ in ends:
        matcher.pair_operands(old_op)
    matcher.spread(until=Step.HINT)
    if all(_unmatched(match)):
        _follow(anchors.by_names(match), matcher)
    strays = pair_strays(*_unmatched(match))
    _follow(anchors.by_fused_weights(strays), matcher)
    _follow(anchors.by_second_results(match), matcher)
    settle(match, strays)
    return match


def _unmatched(match: Correspondence) -> tuple[list[Op], list[Op]]:
    return match.unmatched(match.base.ops), match.unmatched(match.candidate.ops)


def _unreshaped(value: Value, producers: Mapping[Value, Op]) -> list[Value]:
    """The value, and then what it is a reshaped form of."""
    op = producers.get(value)
    return [value, op.operands[0]] if op and op.op in ("Reshape", "Flatten") else [value]


def _follow(hints: Iterable[tuple[Value, Value]], matcher: Matcher) -> None:
    paired, computed = matcher.found.values, matcher.found.producers
    for old, new in hints:
        for first, second in product(_unreshaped(old, computed), _unreshaped(new, computed)):
            is_free = all(value in computed and value not in paired for value in (first, second))
            if not is_free or matcher.pair(first, second):
                break
    matcher.spread(until=Step.HINT)
