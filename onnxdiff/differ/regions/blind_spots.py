"""What a region does that no probe reaches. Both sides must have the same, or it is unverified."""

from collections.abc import Callable, Container, Hashable, Iterator
from typing import NamedTuple

from onnxdiff.differ.weights.pairs import is_parameter
from onnxdiff.evaluate.facts import Fact
from onnxdiff.evaluate.trace import Trace
from onnxdiff.ir.graph import INDEXING, Op, Role, Value
from onnxdiff.words import code

# On sizes, these behave one way below a constant and another way above it.
_STEPPING = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Min", "Max", "Clip"}
_STEPPING |= {"Mod", "Div"}
_LIMITING = {"Slice": (1, 2), "Trilu": (1,), "TopK": (1,), "NonMaxSuppression": (2,)}
_PLUMBING = {"Shape", "Size", "Gather", "Slice", "Concat", "Unsqueeze", "Squeeze", "Reshape", "Mul"}
_PLUMBING |= {"Cast", "Split", "ReduceProd", "ConstantOfShape"}
_UNBOUNDED = 1 << 30
_COVERED_DIVISOR = 4  # the sizes tried have every remainder by this


class BlindSpot(NamedTuple):
    why: str
    key: Hashable = None


class Side(NamedTuple):
    """One side of a region, at several sizes."""

    ops: list[Op]
    traces: list[Trace]

    def facts(self, value: Value) -> list[Fact]:
        return [fact for trace in self.traces if (fact := trace[value])]

    def numbers(self, value: Value | None) -> list[float] | None:
        """Its contents, if they are known and the same at every size."""
        facts = set(self.facts(value)) if value else set()
        contents = facts.pop().contents if len(facts) == 1 else None
        return None if contents is None else contents.ravel().tolist()

    def lengths(self, value: Value, axis: int) -> set[int]:
        return {
            fact.shape[axis]
            for fact in self.facts(value)
            if -len(fact.shape) <= axis < len(fact.shape)
        }

    def varies(self, value: Value) -> bool:
        return len(set(self.facts(value))) > 1


def is_size_sensitive(side: Side) -> bool:
    """Whether two ordinary sizes are too few: an op rounds, cuts, broadcasts or compares sizes."""
    for op in (op for op in side.ops if not op.partner):
        if op.outputs[0].role is Role.SHAPES:
            is_sensitive = op.op not in _PLUMBING and op.outputs[0].dtype.is_integer
            is_sensitive |= op.op in ("Floor", "Ceil", "Round", *_STEPPING)
        elif op.op == "Slice":
            is_sensitive = any(len(lengths) > 1 for _, lengths in _cut_axes(op, side))
        else:
            is_sensitive = "strides" in op.kind.attributes or op.op in ("Expand", "Resize")
            is_sensitive |= op.op == "Squeeze" and not op.inputs[1:]
        if is_sensitive and any(map(side.varies, op.operands)):
            return True
    return False


def of(
    side: Side, overridable: Container[str], twin: Callable[[Value], Hashable]
) -> set[BlindSpot]:
    """`twin` is equal for constants of the two models that agree."""
    found = {spot for op in side.ops for spot in (*_limits(op, side), *_unseen(op, side, twin))}
    for op in side.ops:
        names = {value.constant.name for value in op.operands if value.constant}
        for name in filter(overridable.__contains__, names):
            found.add(BlindSpot(f"holds only for the default of {code(name)}", op.op))
    return found


def _unseen(op: Op, side: Side, twin: Callable[[Value], Hashable]) -> Iterator[BlindSpot]:
    first, *others = op.operands
    is_table = op.op in (*INDEXING, "Slice") and first.constant and not is_parameter(first.constant)
    if is_table and any(side.numbers(index) is None for index in others):
        yield BlindSpot("a table differs, and probes read few of its rows", twin(first))
    if op.op == "If" and first.producer not in side.ops:
        yield BlindSpot("probes may take only one branch of an If", op)
    if op.is_conditional and op.op in INDEXING and any(v.role is Role.DATA for v in others):
        yield BlindSpot("an index is no longer guarded by its If")
    is_guessed = any(fact.is_assumed for fact in side.facts(first)) and not side.varies(first)
    if op.is_conditional and op.kind.role is Role.SHAPES and is_guessed:
        yield BlindSpot("a shape may change from one iteration to the next")


def caps_a_size(side: Side) -> bool:
    """Whether a Slice makes a dynamic axis look fixed at all but the smallest sizes."""
    cuts = (cut for op in side.ops if op.op == "Slice" for cut in _cut_axes(op, side))
    return any(len(lengths) > 1 and 1 < abs(bound) <= min(lengths) for bound, lengths in cuts)


def _limits(op: Op, side: Side) -> Iterator[BlindSpot]:
    limits: list[float] = []
    if op.op == "Slice":
        cuts = _cut_axes(op, side)
        limits = [n for n, lengths in cuts if len(lengths) > 1 and abs(n) >= max(lengths)]
    elif op.op in _LIMITING and side.varies(op.operands[0]):
        numbers = (side.numbers(op.edge(slot)) for slot in _LIMITING[op.op])
        limits = [n for found in numbers for n in found or () if abs(n) > 1]
    elif op.op in _STEPPING and op.outputs[0].role is Role.SHAPES:
        if any(side.varies(value) and side.numbers(value) is None for value in op.operands):
            limits = [n for value in op.operands for n in side.numbers(value) or () if n >= 0]
        if op.op in ("Div", "Mod"):
            is_whole = op.op == "Mod" or op.outputs[0].dtype.is_integer
            limits = [
                n for n in limits if is_whole and n > _COVERED_DIVISOR and not _divides(op, side)
            ]
    elif len(lengths := side.lengths(op.operands[0], -1) if op.operands else set()) > 1:
        limits = [n for n in op.kind.attributes.get("dilations", ()) if 2 * n >= max(lengths)]
    for limit in (abs(n) for n in limits if abs(n) < _UNBOUNDED):
        yield BlindSpot(f"may differ where a dynamic axis reaches {limit:g}", op.op)


def _divides(op: Op, side: Side) -> bool:
    """Whether the division is exact at every size, as when a width is split into heads."""
    pairs = zip(*map(side.facts, op.operands), strict=False)
    return all(a.contents is not None and not (a.contents % b.stand_in()).any() for a, b in pairs)


def _cut_axes(op: Op, side: Side) -> Iterator[tuple[float, set[int]]]:
    """Each constant bound of a Slice, and the lengths that its axis has had."""
    for bounds in (side.numbers(op.edge(slot)) or [] for slot in _LIMITING["Slice"]):
        for bound, axis in zip(
            bounds, side.numbers(op.edge(3)) or range(len(bounds)), strict=False
        ):
            yield bound, side.lengths(op.operands[0], int(axis))
