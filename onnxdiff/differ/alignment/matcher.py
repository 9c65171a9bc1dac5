"""Spreads matches through two graphs, trying the surest kind of step first.

Each pair of values is queued. A forward step matches ops that read it, and a backward step those
that produce it; either pairs more values. A looser step is taken only when no surer one is left.

A match is only a guess. What it asserts is checked afterwards, so a wrong one can cost a warning
but never a false pass.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from enum import IntEnum

from msgspec.structs import replace

from onnxdiff.differ.alignment import clamps, folding, resemblance
from onnxdiff.differ.alignment.correspondence import Correspondence, Edit, Why
from onnxdiff.differ.alignment.resemblance import WIDE, parameter_key
from onnxdiff.differ.weights.pairs import is_parameter
from onnxdiff.ir.graph import Op, Origin, Value


class Step(IntEnum):
    FORWARD = 0  # the same op on the same operands
    FORWARD_ON_DATA = 1  # the same op on the same data, whatever its shape operands
    ANCHOR = 2  # ops with the same weights, anywhere
    BACKWARD = 3  # the same op behind paired values
    FORWARD_LOOSELY = 4  # the same operator, with other attributes or constants
    BACKWARD_LOOSELY = 5
    HINT = 6


class Matcher:
    def __init__(
        self,
        found: Correspondence,
        is_matrix: Callable[[Value], bool],
        veto: Callable[[Value, Value], bool] | None = None,
    ) -> None:
        """`is_matrix` is about the base, and `veto` about two values that cannot be equal."""
        self.found, self._is_matrix, self.veto = found, is_matrix, veto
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
            is_backward = step in (Step.BACKWARD, Step.BACKWARD_LOOSELY)
            (self._backward if is_backward else self._forward)(*queue.popleft(), step)

    def pair(self, base: Value, candidate: Value, look_back: bool = True) -> bool:
        """False if it is vetoed."""
        found = self.found
        if self.veto and self.veto(base, candidate):
            return False
        before, after = found.readers.get(base), found.readers.get(candidate)
        if before and after:
            if after[0].edges and before[0].inputs[0] is base:
                self._bypass(before[0], candidate)
            if before[0].edges and after[0].inputs[0] is candidate:
                self._bypass(after[0], base)
        found.values[base], found.values[candidate] = candidate, base
        self._queues[Step.FORWARD].append((base, candidate))
        if look_back:
            self._queues[Step.BACKWARD].append((base, candidate))
        return True

    def match(self, base: Op, candidate: Op) -> bool:
        found, partners = self.found, self.found.values
        if base in found.ops or candidate in found.ops:
            return False
        if base in found.successors or candidate in found.successors:
            return False
        for old, new in zip(base.outputs, candidate.outputs, strict=False):
            if partners.get(old, new) is not new or partners.get(new, old) is not old:
                return False
            if self.veto and self.veto(old, new):
                return False
        found.ops[base], found.ops[candidate] = candidate, base
        traits = base.kind.traits
        if traits.is_layer or base.op == "Gather":
            for edit in folding.edits(found, base, candidate, self._is_matrix):
                found.apply(edit)
            base = found.latest(base) or base
            candidate = found.ops[base]
        elif traits.commutes and resemblance.is_crossed(found, base, candidate):
            edges = candidate.edges and candidate.edges[::-1]
            swapped = replace(candidate, inputs=candidate.inputs[::-1], edges=edges)
            found.apply(Edit(Why.SWAP, {candidate: swapped}))
        for old, new in zip(base.outputs, candidate.outputs, strict=False):
            if old not in partners and new not in partners:
                self.pair(old, new, look_back=False)
        return True

    def pair_operands(self, matched: Op) -> None:
        """Integer operands that come from shapes are left alone: many spellings mean the same."""
        for slot in range(len(matched.inputs)):
            self._look_behind_clamps(matched, slot)
            old, new = (op.input(slot) for op in self._current(matched))
            if not old or not new or old.constant or new.constant:
                continue
            if old in self.found.values or new in self.found.values or old.origin != new.origin:
                continue
            if old.origin is Origin.DATA or not old.dtype.is_integer:
                self.pair(old, new)

    def _current(self, matched: Op) -> tuple[Op, Op]:
        base = self.found.latest(matched) or matched
        return base, self.found.ops[base]

    def _forward(self, base: Value, candidate: Value, step: Step) -> None:
        found = self.found
        before, after = found.readers.get(base, ()), found.readers.get(candidate, ())
        has_no_tie = len(before) == 1 or (len(before) == 2 and before[0].kind is not before[1].kind)
        if has_no_tie and step is Step.FORWARD and len(before) == len(after):
            for old, new in zip(before, after, strict=True):
                if old not in found.ops and resemblance.is_plain_copy(found, old, new):
                    self.match(old, new)
        if (before := self._waiting(base)) and (after := self._waiting(candidate)):
            self._forward_among(before, after, step)
            if (
                step is not Step.FORWARD_LOOSELY
                and self._waiting(base)
                and self._waiting(candidate)
            ):
                later = Step.FORWARD_ON_DATA if step is Step.FORWARD else Step.FORWARD_LOOSELY
                self._queues[later].append((base, candidate))

    def _waiting(self, value: Value) -> list[Op]:
        matched = self.found.ops
        return [op for op in self.found.readers.get(value, ()) if op not in matched]

    def _forward_among(self, before: list[Op], after: list[Op], step: Step) -> None:
        found = self.found
        groups: dict[Hashable, tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
        for op in after:
            if self._is_ready(op, step):
                groups[_key(op, step, found.values.get)][1].append(op)
        for op in before if groups else ():
            if self._is_ready(op, step) and (key := _key(op, step, lambda value: value)) in groups:
                groups[key][0].append(op)
        for group in groups.values():
            for old, new in resemblance.assign(found, *group):
                is_matched = self._is_plausible(old, new, step) and self.match(old, new)
                if is_matched and step is not Step.FORWARD:
                    old, new = self._current(old)
                    self._queues[Step.BACKWARD].append((old.outputs[0], new.outputs[0]))

    def _backward(self, base: Value, candidate: Value, step: Step) -> None:
        found = self.found
        old, new = found.producers.get(base), found.producers.get(candidate)
        if old is None or new is None or old.op != new.op:
            return
        if found.ops.get(old) is new:
            self.pair_operands(old)
        elif old not in found.ops and new not in found.ops:
            if step is Step.BACKWARD and not resemblance.have_same_settings(old, new):
                self._queues[Step.BACKWARD_LOOSELY].append((base, candidate))
            elif resemblance.reads_alike(found, old, new) and self.match(old, new):
                self.pair_operands(old)

    def _is_ready(self, op: Op, step: Step) -> bool:
        start = self._first_unpaired.get((op, step), 0) if len(op.inputs) > WIDE else 0
        for slot in range(start, len(op.inputs)):
            value = op.inputs[slot]
            if value and value not in self.found.values and _counts(value, op, step):
                if len(op.inputs) > WIDE:
                    self._first_unpaired[op, step] = slot
                return False
        return True

    def _is_plausible(self, base: Op, candidate: Op, step: Step) -> bool:
        if step is Step.FORWARD_LOOSELY:
            return resemblance.have_like_surroundings(self.found, base, candidate)
        return resemblance.scalars_agree(base, candidate) and (
            step is Step.FORWARD or resemblance.constants_fit(base, candidate)
        )

    def _look_behind_clamps(self, matched: Op, slot: int) -> None:
        for direction in (1, -1):
            op, other_op = self._current(matched)[::direction]
            value, other = op.input(slot), other_op.input(slot)
            if value and other and other_op.edges and (clamp := self.found.producers.get(value)):
                counterpart = self.found.producers.get(other)
                if not counterpart or counterpart.op != clamp.op:
                    self._bypass(clamp, other)

    def _bypass(self, clamp: Op, other: Value) -> None:
        if clamp not in self.found.successors and (edit := clamps.bypass(self.found, clamp, other)):
            self.found.apply(edit)


def _counts(value: Value, op: Op, step: Step) -> bool:
    """Whether this step needs the operand to be paired already."""
    if value.constant:
        return False
    return step is Step.FORWARD or value.origin is Origin.DATA or op.origin is not Origin.DATA


def _key(op: Op, step: Step, in_base: Callable[[Value], Value | None]) -> Hashable:
    """Equal for two ops that this step may match."""
    slots: list[Hashable] = []
    for value in op.inputs:
        if value and _counts(value, op, step):
            slots.append(in_base(value))
        elif step is Step.FORWARD and value and (view := value.constant):
            slots.append(parameter_key(view) if is_parameter(view) else view.shape)
        elif step is not Step.FORWARD_LOOSELY:
            slots.append(value is None)
    operands = frozenset(slots) if op.traits.commutes and len(slots) == 2 else tuple(slots)
    return op.op if step is Step.FORWARD_LOOSELY else op.kind, operands
