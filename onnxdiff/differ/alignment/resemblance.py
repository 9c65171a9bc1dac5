"""Whether two ops look like each other, and which look most alike."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import partial

from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.weights import likeness
from onnxdiff.differ.weights.pairs import is_parameter
from onnxdiff.ir.graph import Op, Value
from onnxdiff.ir.traits import OUTPUT
from onnxdiff.ir.views.basic import View

WIDE = 8  # an op with more inputs is looked at only when its last one is paired
_OUTLOOK = 6  # ops


def weights_of(op: Op) -> list[View]:
    views = (value.constant for value in op.inputs if value)
    return [view for view in views if view and not is_parameter(view)]


def parameter_key(view: View) -> Hashable:
    # The type of a zero point matters, and that of an index does not.
    return view.shape, repr(view.values().tolist()), view.dtype.bits < 32 and view.dtype.code


def is_plain_copy(match: Correspondence, base: Op, candidate: Op) -> bool:
    """The commonest case by far, so it has a short cut."""
    if (
        base.kind is not candidate.kind
        or len(base.inputs) > WIDE
        or len(base.inputs) != len(candidate.inputs)
    ):
        return False
    for old, new in zip(base.inputs, candidate.inputs, strict=True):
        if old is None or new is None:
            return False
        if match.values.get(old) is not new and not (old.constant and _are_alike(old, new)):
            return False
    return True


def _are_alike(old: Value, new: Value) -> bool:
    """Of two constants: the same, or weights that only their values can tell apart."""
    first, second = old.constant, new.constant
    if not first or not second or first.shape != second.shape:
        return False
    return (first.size > likeness.SCALAR and not is_parameter(first)) or old.key == new.key


def assign(match: Correspondence, before: list[Op], after: list[Op]) -> Iterator[tuple[Op, Op]]:
    """Breaks ties: by what follows if that is unchanged, then by values, names and order."""
    if len(before) > 1 or len(after) > 1:
        outlook = partial(_outlook, match)
        groups = _grouped(before, after, outlook)
        if any(len(old) != len(new) for old, new in groups):
            groups = _grouped(before, after, _weight_shapes)
        for old, new in groups:
            if old and new and len(old) + len(new) > 2 and weights_of(old[0]):
                yield from likeness.alike(old, new, weights_of)
            yield from likeness.equal_by(old, new, lambda op: op.label)
            yield from likeness.equal_by(old, new, outlook)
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


def _outlook(match: Correspondence, op: Op) -> Hashable:
    """The next few operators down, and the shapes of its weights."""
    found = [_weight_shapes(op)]
    for _ in range(_OUTLOOK):
        value = op.outputs[0]
        readers = [
            reader for reader in match.readers_of(value)[:WIDE] if not reader.traits.measures
        ]
        if len(readers) != 1:
            break
        op = readers[0]
        if op.op == OUTPUT:
            return *found, frozenset((op, match.ops.get(op)))
        found.append((op.kind, op.inputs[0] is value or op.traits.commutes))
    return tuple(found)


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


def scalars_agree(base: Op, candidate: Op) -> bool:
    return all(
        old.shape == new.shape and likeness.are_near(old, new)
        for old, new in _constant_pairs(base, candidate)
        if old.size <= likeness.SCALAR and old.dtype.is_float
    )


def is_crossed(match: Correspondence, base: Op, candidate: Op) -> bool:
    if len(base.inputs) != 2 or len(candidate.inputs) != 2:
        return False
    (a, b), (c, d) = base.inputs, candidate.inputs
    if a and c and match.values.get(a) is c:
        return False
    affinity = partial(_affinity, match)
    return affinity(a, d) + affinity(b, c) > affinity(a, c) + affinity(b, d)


def _affinity(match: Correspondence, old: Value | None, new: Value | None) -> int:
    if not old or not new or old in match.values or new in match.values:
        return 4 if old and match.values.get(old) is new else 0
    first, second = (op.op if (op := match.producers.get(value)) else None for value in (old, new))
    return 1 + (old.origin is new.origin) + (first == second)


def has_kernel(op: Op) -> bool:
    from onnxdiff.evaluate.kernels import is_trusted  # slow to import, and often not needed

    return is_trusted(op.op, op.kind.opset, op.kind.attributes)


def reads_alike(match: Correspondence, base: Op, candidate: Op) -> bool:
    """Going backward, whether the operands could be pairs. An opaque op always could."""
    if not has_kernel(base):
        return True
    data = [
        [v for v in op.operands if v.origin is op.origin and not v.constant]
        for op in (base, candidate)
    ]
    old, new = ([value for value in side if value in match.values] for side in data)
    return len(data[0]) == len(data[1]) and {match.values[value] for value in old} == set(new)


def have_like_surroundings(match: Correspondence, base: Op, candidate: Op) -> bool:
    both = (base, candidate)
    readers = [{r.op for value in op.outputs for r in match.readers_of(value)} for op in both]
    shapes = [[v.shape for v in weights_of(op) if v.size > likeness.SCALAR] for op in both]
    return not readers[0].isdisjoint(readers[1]) and (shapes[0] == shapes[1] or not all(shapes))


def have_same_settings(base: Op, candidate: Op) -> bool:
    return base.kind is candidate.kind and scalars_agree(base, candidate)


def constants_fit(base: Op, candidate: Op) -> bool:
    return all(_fit(old, new) for old, new in _constant_pairs(base, candidate))
