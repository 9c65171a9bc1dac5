"""Turns guesses into claims: kept ops, pairs of weights, and cuts."""

from onnxdiff.differ.alignment.correspondence import Correspondence, Cut
from onnxdiff.differ.alignment.resemblance import has_kernel, parameter_key
from onnxdiff.differ.weights.pairs import Part, WeightPair, is_parameter
from onnxdiff.evaluate.control import Loops
from onnxdiff.ir.graph import Op, Origin, Value
from onnxdiff.ir.traits import OUTPUT


def settle(match: Correspondence, strays: list[WeightPair]) -> None:
    """Establishes what the docstring of `Correspondence` promises, whatever was guessed."""
    _leave_changed_loops_whole(match)
    cuts: dict[Cut, None] = {}
    strays = [
        pair
        for pair in strays
        if all(op not in match.ops and op not in match.successors for op in (pair.op, pair.reader))
    ]
    for op in match.base.ops:
        if other := match.ops.get(op):
            weights, operand_cuts, is_kept = _compare_operands(match, op, other)
            if is_kept:
                match.weights += weights
                if operand_cuts:
                    cuts.update(dict.fromkeys(operand_cuts))
                continue
            match.unpair(ops=[op])
            match.strays += weights
        for value in op.outputs:
            partner = match.values.get(value)
            if partner and (match.readers_of(value) or match.readers_of(partner)):
                cuts[Cut(value, partner)] = None
    match.cuts = list(cuts)
    match.strays += strays


def _leave_changed_loops_whole(match: Correspondence) -> None:
    """A value inside a body differs at each iteration, so it needs the same loop around it."""
    for graph in (match.base, match.candidate):
        for loop, body in Loops(graph.ops).bodies.items():
            if not all(_is_kept(match, op, graph is match.base) for op in (loop, body.enter)):
                values = [value for op in body.ops for value in op.outputs]
                match.unpair(values, [loop, *body.ops])


def _is_kept(match: Correspondence, op: Op, is_of_base: bool) -> bool:
    other = match.ops.get(op)
    return (
        other is not None and _compare_operands(match, *(op, other)[:: 1 if is_of_base else -1])[2]
    )


def _compare_operands(
    match: Correspondence, op: Op, other: Op
) -> tuple[list[WeightPair], list[Cut], bool]:
    weights, cuts, partners = [], [], match.values
    is_kept = op.kind is other.kind and len(op.inputs) == len(other.inputs)
    if op.is_conditional and not other.is_conditional:  # its If may have guarded it
        traits = op.traits
        is_kept &= not (
            traits.indexes or traits.demands_a_size or traits.needs_room or traits.is_random
        )
    for result, counterpart in zip(op.outputs, other.outputs, strict=False):
        is_kept &= partners.get(result) is counterpart or op.op == OUTPUT
    for old, new in zip(op.inputs, other.inputs, strict=False):
        if old is None or new is None:
            is_kept &= old is new
        elif partners.get(old) is new:
            continue
        elif (first := old.constant) and (second := new.constant):
            if first.shape != second.shape or first.dtype.is_float != second.dtype.is_float:
                is_kept = False
            elif not is_parameter(first):
                weights.append(WeightPair(Part(old, first), Part(new, second), op, other))
            elif old.key != new.key and parameter_key(first) != parameter_key(second):
                is_kept = False
        elif _is_spelling(op, old, new):
            is_kept = False
        else:
            cuts.append(Cut(old, new))
    if not is_kept and op.op == OUTPUT:  # an output marker cannot be evaluated, but its operand can
        return [], [Cut(op.operands[0], other.operands[0])], True
    return weights, cuts, is_kept


def _is_spelling(op: Op, old: Value, new: Value) -> bool:
    """Unequal shape operands can mean the same, so the op is evaluated along with them."""
    is_cut_to_size = op.op == "Slice" and old.origin is Origin.SHAPES
    is_shape = max(old.origin, new.origin) < Origin.DATA and (
        is_cut_to_size or not old.dtype.is_float
    )
    return is_shape and has_kernel(op)
