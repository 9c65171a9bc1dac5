"""What a region does that no probe reaches. Both sides must have the same, or it is unverified."""

from collections.abc import Callable, Container, Hashable, Iterator
from typing import NamedTuple

from onnxdiff.differ.regions.plan import Plan
from onnxdiff.differ.regions.sides import TracedOps
from onnxdiff.differ.weights.pairs import is_parameter
from onnxdiff.ir.graph import Op, Origin, Value, cone, producers_in
from onnxdiff.words import code

_NARROW = 16  # elements to a maximum, of which each wins on some probe


class BlindSpot(NamedTuple):
    why: str
    key: Hashable = None
    is_freedom: bool = False  # the runtime may choose, so the candidate may well give it up


def first_unshared(plan: Plan, sides: list[TracedOps]) -> str | None:
    """In a grown region every one counts, as it could hide the difference that it began with."""
    before, after = (of(side, plan.overridable, plan.constants.is_shared) for side in sides)
    new, gone = after - before, before - after if plan.manner.explains is None else before
    return min((s.why for s in new | {s for s in gone if not s.is_freedom}), default=None)


def of(
    side: TracedOps, overridable: Container[str], is_shared: Callable[[Value], bool]
) -> set[BlindSpot]:
    """`is_shared` says whether the other side has a constant too."""
    loops = any(op.traits.is_control and op.op != "If" for op in side.ops)
    found = {spot for op in side.ops if op.operands for spot in _unseen(op, side, is_shared, loops)}
    for op in side.ops:
        found.update(_seldom_winning(op, side, is_shared), _criteria(op, side))
        if op.traits.ranks and not op.kind.attributes.get("sorted", 1):
            found.add(BlindSpot("the order of its results is now left open", is_freedom=True))
        names = {value.constant.name for value in op.operands if value.constant}
        for name in filter(overridable.__contains__, names):
            found.add(BlindSpot(f"holds only for the default of {code(name)}", op.op))
    return found


def _criteria(op: Op, side: TracedOps) -> Iterator[BlindSpot]:
    """Those of a selection, such as a cap on boxes. Each may hide another from every probe."""
    given = [side.numbers(value) for value in op.inputs[2:]] if op.traits.selects else []
    if given and op.origin is Origin.DATA:
        criteria = tuple(tuple(numbers or ()) for numbers in given)
        yield BlindSpot(f"{code(op.op)} selects by other limits", (op.kind, criteria))


def _seldom_winning(
    op: Op, side: TracedOps, is_shared: Callable[[Value], bool]
) -> Iterator[BlindSpot]:
    """An element shows in a wide maximum only if it wins. So no step before may single one out."""
    if not (op.traits.takes_extremes or op.traits.ranks) or op.origin is not Origin.DATA:
        return
    sizes = zip(side.facts(op.operands[0]), side.facts(op.outputs[0]), strict=False)
    if all(source.size <= _NARROW * result.size for source, result in sizes):
        return
    for step in cone(op.operands[:1], producers_in(side.ops).get):
        own = [v.constant for v in step.operands if v.constant and not is_shared(v)]
        is_by_place = step.traits.is_elementwise and any(view.size > _NARROW for view in own)
        is_cut = step.traits.picks and not step.traits.is_uniform and step.op != op.op
        if step.origin is Origin.DATA and (is_by_place or is_cut or step.op == "ScatterND"):
            key = step.outputs[0] if is_by_place else step.op
            yield BlindSpot(f"few elements ever win {code(op.op)}, after {code(step.op)}", key)


def _unseen(
    op: Op, side: TracedOps, is_shared: Callable[[Value], bool], has_its_loop: bool
) -> Iterator[BlindSpot]:
    first, *others = op.operands
    if (
        not (is_on_data := any(value.origin is Origin.DATA for value in others))
        and not op.is_conditional
    ):
        return
    is_table = first.constant and not is_parameter(first.constant) and not is_shared(first)
    if (op.traits.indexes or op.op == "Slice") and is_table and is_on_data and not has_its_loop:
        yield BlindSpot("a table differs, and probes read few of its rows", first)
    if op.is_conditional and not has_its_loop:
        if op.traits.indexes and is_on_data:
            yield BlindSpot("an index is no longer guarded by its If")
        may_be_short = op.traits.needs_room and side.varies(first)
        if (op.traits.demands_a_size or may_be_short) and first.origin is Origin.DATA:
            yield BlindSpot(f"{code(op.op)} is no longer guarded by its If")
        is_guessed = any(fact.is_assumed for fact in side.facts(first)) and not side.varies(first)
        if op.traits.measures and is_guessed:
            yield BlindSpot("a shape may change from one iteration to the next")
