"""Spreads matches through two graphs, trying the surest kind of step first.

A match is only a guess. What it asserts is checked afterwards, so a wrong one can cost a warning
but never a false pass.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from enum import IntEnum

from onnxdiff.differ.alignment import clamps, folding
from onnxdiff.differ.normalize.builder import COMMUTATIVE
from onnxdiff.differ.normalize.form import OUTPUT, Kind, Op, Role, Value
from onnxdiff.differ.regions.kernels import is_trusted
from onnxdiff.differ.weights import likeness
from onnxdiff.differ.weights.pairs import is_parameter
from onnxdiff.differ.weights.views import View

_WIDE = 8  # an op with more inputs is looked at only when its last one is paired
_OUTLOOK = 6  # ops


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
        elif base.kind.op in COMMUTATIVE and _is_crossed(base, candidate):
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
                if old.partner is None and _is_plain_copy(old, new):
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
        for old, new in (pair for group in groups.values() for pair in _assign(*group)):
            if _is_plausible(old, new, step) and self.match(old, new) and step is not Step.FORWARD:
                self._queues[Step.BACKWARD].append((old.outputs[0], new.outputs[0]))

    def _backward(self, base: Value, candidate: Value, step: Step) -> None:
        old, new = base.producer, candidate.producer
        if old is None or new is None or old.op != new.op:
            return
        if old.partner is None and new.partner is None:
            if step is Step.BACKWARD and not (old.kind is new.kind and _scalars_agree(old, new)):
                self._queues[Step.BACKWARD_LOOSELY].append((base, candidate))
            elif _reads_alike(old, new):
                self.match(old, new)
        if old.partner is new:
            self.pair_operands(old, new)

    def _is_ready(self, op: Op, step: Step) -> bool:
        start = self._first_unpaired.get((op, step), 0) if len(op.inputs) > _WIDE else 0
        for slot in range(start, len(op.inputs)):
            if (value := op.inputs[slot]) and not value.partner and _counts(value, op, step):
                if len(op.inputs) > _WIDE:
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


def weights_of(op: Op) -> list[View]:
    views = (value.constant for value in op.inputs if value)
    return [view for view in views if view and not is_parameter(view)]


def parameter_key(view: View) -> Hashable:
    # The type of a zero point matters, and that of an index does not.
    return view.shape, repr(view.values().tolist()), view.dtype.bits < 32 and view.dtype.code


def _unmatched(ops: list[Op]) -> list[Op]:
    return [op for op in ops if op.partner is None]


def _is_plain_copy(base: Op, candidate: Op) -> bool:
    """The commonest case by far, so it has a short cut."""
    if (
        base.kind is not candidate.kind
        or len(base.inputs) > _WIDE
        or len(base.inputs) != len(candidate.inputs)
    ):
        return False
    for old, new in zip(base.inputs, candidate.inputs, strict=True):
        if old is None or new is None:
            return False
        if old.partner is not new and not (old.constant and _are_alike(old, new)):
            return False
    return True


def _are_alike(old: Value, new: Value) -> bool:
    """Of two constants: the same, or weights that only their values can tell apart."""
    first, second = old.constant, new.constant
    if not first or not second or first.shape != second.shape:
        return False
    return (first.size > likeness.SCALAR and not is_parameter(first)) or old.key == new.key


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


def _assign(before: list[Op], after: list[Op]) -> Iterator[tuple[Op, Op]]:
    """Breaks ties: by what follows if that is unchanged, then by values, names and order."""
    if len(before) > 1 or len(after) > 1:
        groups = _grouped(before, after, _outlook)
        if any(len(old) != len(new) for old, new in groups):
            groups = _grouped(before, after, _weight_shapes)
        for old, new in groups:
            if old and new and len(old) + len(new) > 2 and weights_of(old[0]):
                yield from likeness.alike(old, new, weights_of)
            yield from likeness.equal_by(old, new, lambda op: op.label)
            yield from likeness.equal_by(old, new, _outlook)
            yield from likeness.equal_by(old, new, _weight_shapes)
        before, after = ([op for group in groups for op in group[side]] for side in (0, 1))
    yield from zip(before, after, strict=False)


def _grouped(
    before: list[Op], after: list[Op], key: Callable[[Op], Hashable]
) -> list[tuple[list[Op], list[Op]]]:
    groups: dict[Hashable, tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
    for side, ops in enumerate((before, after)):
        for op in ops:
            groups[key(op)][side].append(op)
    return list(groups.values())


def _weight_shapes(op: Op) -> Hashable:
    return tuple(view.shape for view in weights_of(op))


def _outlook(op: Op) -> Hashable:
    """The next few operators down, and the shapes of its weights."""
    found = [_weight_shapes(op)]
    for _ in range(_OUTLOOK):
        value = op.outputs[0]
        users = [user for user in value.users[:_WIDE] if user.kind.role is not Role.SHAPES]
        if len(users) != 1:
            break
        op = users[0]
        if op.op == OUTPUT:
            return *found, op if op.is_base else op.partner
        found.append((op.kind, op.inputs[0] is value or op.op in COMMUTATIVE))
    return tuple(found)


def _is_plausible(base: Op, candidate: Op, step: Step) -> bool:
    if step is Step.FORWARD:
        return _scalars_agree(base, candidate)
    if step is Step.FORWARD_ON_DATA:
        pairs = _constant_pairs(base, candidate)
        return _scalars_agree(base, candidate) and all(_fit(old, new) for old, new in pairs)
    next_ops = [
        {user.op for value in op.outputs for user in value.users} for op in (base, candidate)
    ]
    shapes = [
        [view.shape for view in weights_of(op) if view.size > likeness.SCALAR]
        for op in (base, candidate)
    ]
    return not next_ops[0].isdisjoint(next_ops[1]) and (shapes[0] == shapes[1] or not all(shapes))


def _fit(old: View, new: View) -> bool:
    return (
        parameter_key(old) == parameter_key(new)
        if is_parameter(old) and is_parameter(new)
        else old.shape == new.shape
    )


def _constant_pairs(base: Op, candidate: Op) -> Iterator[tuple[View, View]]:
    for old, new in zip(base.inputs, candidate.inputs, strict=False):
        if old and new and old.constant and new.constant and old.key != new.key:
            yield old.constant, new.constant


def _scalars_agree(base: Op, candidate: Op) -> bool:
    return all(
        old.shape == new.shape and likeness.are_near(old, new)
        for old, new in _constant_pairs(base, candidate)
        if old.size <= likeness.SCALAR and old.dtype.is_float
    )


def _is_crossed(base: Op, candidate: Op) -> bool:
    if len(base.inputs) != 2 or len(candidate.inputs) != 2:
        return False
    (a, b), (c, d) = base.inputs, candidate.inputs
    if a and a.partner is c and c:
        return False
    return _affinity(a, d) + _affinity(b, c) > _affinity(a, c) + _affinity(b, d)


def _affinity(old: Value | None, new: Value | None) -> int:
    if not old or not new or old.partner or new.partner:
        return 4 if old and old.partner is new else 0
    producers = [value.producer and value.producer.op for value in (old, new)]
    return 1 + (old.role is new.role) + (producers[0] == producers[1])


def _reads_alike(base: Op, candidate: Op) -> bool:
    """Going backward, whether the operands could be pairs. An opaque op always could."""
    if not is_trusted(base.op, base.kind.opset, base.kind.attributes):
        return True
    data = [
        [v for v in op.operands if v.role is op.outputs[0].role and not v.constant]
        for op in (base, candidate)
    ]
    paired = {value.partner for value in data[0] if value.partner}
    return len(data[0]) == len(data[1]) and paired == {value for value in data[1] if value.partner}
