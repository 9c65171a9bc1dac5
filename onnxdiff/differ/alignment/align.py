"""Aligns two normal forms, and lists what is still to be shown about them."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from onnxdiff.differ.alignment import anchors
from onnxdiff.differ.alignment.matcher import Matcher, Step
from onnxdiff.differ.alignment.resemblance import parameter_key
from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.weights.pairs import Part, WeightPair, is_parameter
from onnxdiff.differ.weights.strays import pair_strays
from onnxdiff.evaluate.kernels import is_trusted
from onnxdiff.ir.canonical import REVIEWED_OPSET
from onnxdiff.ir.graph import INDEXING, OUTPUT, Form, Op, Role, Value
from onnxdiff.ir.kinds import Kinds


class Cut(NamedTuple):
    """Two values that must be equal, though no pair of kept ops produces them."""

    base: Value
    candidate: Value


class Alignment(msgspec.Struct):
    """If every cut holds and every weight agrees, the models compute the same, by induction.

    An op has a `partner` only if it is kept: the same kind, with the same parameters.
    """

    base: Form
    candidate: Form
    cuts: list[Cut] = []
    weights: list[WeightPair] = []  # of kept ops
    strays: list[WeightPair] = []  # of other ops, paired by their values
    implied_clamps: list[Op] = []


def align(base: Form, candidate: Form, ports: list[PortDiff], kinds: Kinds) -> Alignment:
    names = [(p.side, p.base.name, p.candidate.name) for p in ports if p.base and p.candidate]
    outputs = [(base.outputs[a], candidate.outputs[b]) for side, a, b in names if side == "output"]
    for old_op, new_op in outputs:
        old_op.partner, new_op.partner = new_op, old_op
    # An output that only one model has is a matter of contract.
    base.keep_only([old_op for old_op, _ in outputs], is_base=True)
    candidate.keep_only([new_op for _, new_op in outputs], is_base=False)
    declared = [port.base for port in ports if port.base and port.base.name in base.inputs]
    ranks = {base.inputs[port.name]: len(port.shape or ()) for port in declared}
    matcher = Matcher(kinds.get("Add", REVIEWED_OPSET, {}, 1), ranks)
    for side, old, new in names:
        if side == "input" and old in base.inputs and new in candidate.inputs:
            matcher.pair(base.inputs[old], candidate.inputs[new])
    for old_op, new_op in anchors.constant_twins(base.ops, candidate.ops):
        matcher.match(old_op, new_op)
    matcher.spread(until=Step.ANCHOR)
    for old_op, new_op in anchors.by_weights(*_unmatched(base, candidate, matcher)):
        if matcher.match(old_op, new_op):
            outputs.append((old_op, new_op))
            matcher.spread(until=Step.ANCHOR)
    for old_op, new_op in outputs:
        matcher.pair_operands(old_op, new_op)
    matcher.spread(until=Step.HINT)
    if all(_unmatched(base, candidate, matcher)):
        _follow(anchors.by_names(base.ops, candidate.ops), matcher)
    alignment = Alignment(base, candidate, implied_clamps=matcher.implied_clamps)
    strays = pair_strays(*_unmatched(base, candidate, matcher))
    _follow(anchors.by_fused_weights(strays), matcher)
    _unmatched(base, candidate, matcher)
    changed = _settle(alignment)
    strays = [pair for pair in strays if not pair.op.partner and not pair.reader.partner]
    alignment.strays = [*changed, *strays]
    return alignment


def _unmatched(base: Form, candidate: Form, matcher: Matcher) -> tuple[list[Op], list[Op]]:
    if matcher.gone:
        for form in (base, candidate):
            form.ops = [op for op in form.ops if op not in matcher.gone]
    old, new = ([op for op in form.ops if op.partner is None] for form in (base, candidate))
    return old, new


def _follow(hints: Iterable[tuple[Value, Value]], matcher: Matcher) -> None:
    for old, new in hints:
        if not old.partner and not new.partner and old.producer and new.producer:
            matcher.pair(old, new)
    matcher.spread(until=Step.HINT)


def _settle(alignment: Alignment) -> list[WeightPair]:
    """Sorts matches into kept and changed. Returns the weights of the changed ones."""
    cuts: dict[Cut, None] = {}
    of_changed: list[WeightPair] = []
    for op in alignment.base.ops:
        if other := op.partner:
            weights, operand_cuts, is_kept = _compare_operands(op, other)
            if is_kept:
                alignment.weights += weights
                if operand_cuts:
                    cuts.update(dict.fromkeys(operand_cuts))
                continue
            op.partner = other.partner = None
            of_changed += weights
        for value in op.outputs:
            if value.partner and (value.users or value.partner.users):
                cuts[Cut(value, value.partner)] = None
    alignment.cuts = list(cuts)
    return of_changed


def _compare_operands(op: Op, other: Op) -> tuple[list[WeightPair], list[Cut], bool]:
    weights, cuts = [], []
    is_kept = op.kind is other.kind and len(op.inputs) == len(other.inputs)
    is_kept &= other.is_conditional or not op.is_conditional or op.op not in INDEXING
    for result, counterpart in zip(op.outputs, other.outputs, strict=False):
        is_kept &= result.partner is counterpart or op.op == OUTPUT
    for old, new in zip(op.inputs, other.inputs, strict=False):
        if old is None or new is None:
            is_kept &= old is new
        elif old.partner is new:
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
    is_shape = max(old.role, new.role) < Role.DATA and not old.dtype.is_float
    return is_shape and is_trusted(op.op, op.kind.opset, op.kind.attributes)
