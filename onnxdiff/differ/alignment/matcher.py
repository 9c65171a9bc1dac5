"""Spreads matches through two graphs, trying the surest kind of step first.

A match is only a guess. What it asserts is checked afterwards, so a wrong one can cost a warning
but never a false pass.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from enum import IntEnum

from onnxdiff.differ.alignment import clamps, folding, resemblance
from onnxdiff.differ.alignment.resemblance import WIDE, parameter_key
from onnxdiff.differ.weights.pairs import is_parameter
from onnxdiff.ir.builder import COMMUTATIVE
from onnxdiff.ir.graph import Kind, Op, Role, Value


class Step(IntEnum):
    FORWARD = 0  # the same op on the same operands
    FORWARD_ON_DATA = 1  # the same op on the same data, whatever its shape operands
    ANCHOR = 2  # ops with the same weights, anywhere
    BACKWARD = 3  # the same op behind paired values
    FORWARD_LOOSELY = 4  # the same operator, with other attributes or constants
    BACKWARD_LOOSELY = 5
    HINT = 6


class Matcher:
    def __init__(self, add: Kind, input_ranks: dict[Value, int]) -> None:
        self.gone: set[Op] = set()  # folded into another op, or implied by a quantizer
        self.implied_clamps: list[Op] = []
        self._add, self._input_ranks = add, input_ranks
        self._queues: list[deque[tuple[Value, Value]]] = [deque() for _ in Step]
        self._first_unpaired: dict[tuple[Op, Step], int] = {}

    def spread(self, until: Step) -> None:
        """Takes every step that is surer than `until`."""
        queues = list(zip(Step, self._queues[:until], strict=False))
        surest = self._queues[Step.FORWARD]
        while True:
            while surest:
                self._forward(*surest.popleft(), Step.FORWARD)
            step, queue = next((entry for entry in queues if entry[1]), (until, None))
            if queue is None:
                return
            take = (
                self._backward if step in (Step.BACKWARD, Step.BACKWARD_LOOSELY) else self._forward
            )
            take(*queue.popleft(), step)

    def pair(self, base: Value, candidate: Value, look_back: bool = True) -> None:
        if candidate.users and candidate.users[0].edges:
            self._drop_implied_clamp(base, candidate)
        if base.users and base.users[0].edges:
            self._drop_implied_clamp(candidate, base)
        base.partner, candidate.partner = candidate, base
        self._queues[Step.FORWARD].append((base, candidate))
        if look_back:
            self._queues[Step.BACKWARD].append((base, candidate))

    def match(self, base: Op, candidate: Op) -> bool:
        if base.partner or candidate.partner or base in self.gone or candidate in self.gone:
            return False
        for old, new in zip(base.outputs, candidate.outputs, strict=False):
            if old.partner is not new and (old.partner or new.partner):
                return False
        base.partner, candidate.partner = candidate, base
        if base.kind.op in folding.LINEAR:
            self.gone.update(folding.fold(base, candidate, self._add, self._input_ranks))
        elif base.kind.op in COMMUTATIVE and resemblance.is_crossed(base, candidate):
            candidate.inputs = candidate.inputs[::-1]
            candidate.edges = candidate.edges and candidate.edges[::-1]
        for old, new in zip(base.outputs, candidate.outputs, strict=False):
            if old.partner is None and new.partner is None:
                self.pair(old, new, look_back=False)
        return True

    def pair_operands(self, base: Op, candidate: Op) -> None:
        """Integer operands that come from shapes are left alone: many spellings mean the same."""
        for slot in range(min(len(base.inputs), len(candidate.inputs))):
            old, new = (
                self._behind_clamp(base, candidate, slot),
                self._behind_clamp(candidate, base, slot),
            )
            if not old or not new or old.partner or new.partner or old.constant or new.constant:
                continue
            if old.role is new.role and (old.role is Role.DATA or not old.dtype.is_integer):
                self.pair(old, new)

    def _forward(self, base: Value, candidate: Value, step: Step) -> None:
        before, after = base.users, candidate.users
        has_no_tie = len(before) == 1 or (len(before) == 2 and before[0].kind is not before[1].kind)
        if has_no_tie and step is Step.FORWARD and len(before) == len(after):
            for old, new in zip(before, after, strict=True):
                if old.partner is None and resemblance.is_plain_copy(old, new):
                    self.match(old, new)
        if (before := _unmatched(before)) and (after := _unmatched(after)):
            self._forward_among(before, after, step)
            if step is not Step.FORWARD_LOOSELY and _unmatched(before) and _unmatched(after):
                later = Step.FORWARD_ON_DATA if step is Step.FORWARD else Step.FORWARD_LOOSELY
                self._queues[later].append((base, candidate))

    def _forward_among(self, before: list[Op], after: list[Op], step: Step) -> None:
        groups: dict[Hashable, tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
        for op in after:
            if self._is_ready(op, step):
                groups[_key(op, step, lambda value: value.partner)][1].append(op)
        for op in before if groups else ():
            if self._is_ready(op, step) and (key := _key(op, step, lambda value: value)) in groups:
                groups[key][0].append(op)
        for old, new in (pair for group in groups.values() for pair in resemblance.assign(*group)):
            if _is_plausible(old, new, step) and self.match(old, new) and step is not Step.FORWARD:
                self._queues[Step.BACKWARD].append((old.outputs[0], new.outputs[0]))

    def _backward(self, base: Value, candidate: Value, step: Step) -> None:
        old, new = base.producer, candidate.producer
        if old is None or new is None or old.op != new.op:
            return
        if old.partner is None and new.partner is None:
            if step is Step.BACKWARD and not resemblance.have_same_settings(old, new):
                self._queues[Step.BACKWARD_LOOSELY].append((base, candidate))
            elif resemblance.reads_alike(old, new):
                self.match(old, new)
        if old.partner is new:
            self.pair_operands(old, new)

    def _is_ready(self, op: Op, step: Step) -> bool:
        start = self._first_unpaired.get((op, step), 0) if len(op.inputs) > WIDE else 0
        for slot in range(start, len(op.inputs)):
            if (value := op.inputs[slot]) and not value.partner and _counts(value, op, step):
                if len(op.inputs) > WIDE:
                    self._first_unpaired[op, step] = slot
                return False
        return True

    def _drop_implied_clamp(self, value: Value, other: Value) -> None:
        clamp = value.users[0] if value.users else None
        if clamp and clamp.op in clamps.CLAMPS and clamp.inputs[0] is value:
            self._drop(clamp, other)

    def _behind_clamp(self, op: Op, other_op: Op, slot: int) -> Value | None:
        value, other = op.inputs[slot], other_op.inputs[slot]
        clamp = value.producer if value and other and other_op.edges else None
        if (
            clamp
            and other
            and clamp.op in clamps.CLAMPS
            and not (other.producer and other.producer.op == clamp.op)
        ):
            self._drop(clamp, other)
        return op.inputs[slot]

    def _drop(self, clamp: Op, other: Value) -> None:
        if clamps.is_implied(clamp, other):
            clamps.bypass(clamp)
            self.implied_clamps.append(clamp)
            self.gone.add(clamp)


def _unmatched(ops: list[Op]) -> list[Op]:
    return [op for op in ops if op.partner is None]


def _counts(value: Value, op: Op, step: Step) -> bool:
    """Whether this step needs the operand to be paired already."""
    if value.constant:
        return False
    return step is Step.FORWARD or value.role is Role.DATA or op.outputs[0].role is not Role.DATA


def _key(op: Op, step: Step, in_base: Callable[[Value], Value | None]) -> Hashable:
    slots: list[Hashable] = []
    for value in op.inputs:
        if value and _counts(value, op, step):
            slots.append(in_base(value))
        elif step is Step.FORWARD and value and (view := value.constant):
            slots.append(parameter_key(view) if is_parameter(view) else view.shape)
        elif step is not Step.FORWARD_LOOSELY:
            slots.append(value is None)
    operands = frozenset(slots) if op.op in COMMUTATIVE and len(slots) == 2 else tuple(slots)
    return op.op if step is Step.FORWARD_LOOSELY else op.kind, operands


def _is_plausible(base: Op, candidate: Op, step: Step) -> bool:
    if step is Step.FORWARD_LOOSELY:
        return resemblance.have_like_surroundings(base, candidate)
    return resemblance.scalars_agree(base, candidate) and (
        step is Step.FORWARD or resemblance.constants_fit(base, candidate)
    )
