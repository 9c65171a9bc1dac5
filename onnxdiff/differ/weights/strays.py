"""Pairs, by their values, the weights of nodes that alignment could not match."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from itertools import product

from onnxdiff.differ.weights import likeness
from onnxdiff.differ.weights.pairs import Part, WeightPair, is_parameter
from onnxdiff.ir.graph import Op, Value
from onnxdiff.ir.views.samples import sample

# Transposed matrices, and convolution weights with their channels last.
_PERMS: dict[int, list[tuple[int, ...]]] = {
    2: [(1, 0)],
    3: [(0, 2, 1)],
    4: [(0, 2, 3, 1), (2, 3, 1, 0), (0, 3, 1, 2)],
}
_MOST_PIECES = 64
_MOST_SHAPES = 8

type _Readers = dict[Value, Op]
type _Matches = Iterator[tuple[Part, Part]]


def pair_strays(base: list[Op], candidate: list[Op]) -> list[WeightPair]:
    old, new = _weights(base), _weights(candidate)
    before, after = dict(old), dict(new)
    pairs = []
    for search in (_rearranged, _packed, _split):
        for first, second in list(search(before, after)):
            pairs.append(WeightPair(first, second, old[first.value], new[second.value]))
            before.pop(first.value, None)
            after.pop(second.value, None)
    # What is left may repeat a weight that is already paired: a merged or duplicated one.
    for first, second in [*_rearranged(before, dict(new)), *_rearranged(dict(old), after)]:
        pairs.append(WeightPair(first, second, old[first.value], new[second.value]))
    return pairs


def _weights(ops: list[Op]) -> _Readers:
    readers: dict[Hashable, tuple[Value, Op]] = {}
    for op in ops:
        for value in op.operands:
            if value.constant and value.constant.size and not is_parameter(value.constant):
                readers.setdefault(value.key, (value, op))
    return dict(readers.values())


def _part(
    value: Value, span: tuple[int, int, int] | None = None, perm: tuple[int, ...] | None = None
) -> Part:
    assert value.constant
    return Part(value, value.constant, span, perm, is_squeezed=True)


def _form(part: Part) -> Hashable:
    """Floats are never paired with codes that could not be decoded."""
    return part.view.shape, part.whole.dtype.is_float


def _by_form(parts: Iterator[Part]) -> dict[Hashable, list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[_form(part)].append(part)
    return groups


def _alike(before: list[Part], after: list[Part]) -> _Matches:
    for old, new in likeness.alike(before, after, lambda part: [part.view]):
        is_scalar = old.whole.size <= likeness.SCALAR
        if not is_scalar or likeness.are_near(old.view, new.view):
            yield old, new


def _rearranged(before: _Readers, after: _Readers) -> _Matches:
    if not before or not after:
        return
    groups, waiting = _by_form(map(_part, before)), list(after)
    for turn in range(-1, max(map(len, _PERMS.values()))):
        matched = set()
        for form, parts in _by_form(_turned(waiting, turn)).items():
            for old, new in _alike(groups[form], parts) if groups.get(form) else ():
                matched.add(new.value)
                yield old, new
        waiting = [value for value in waiting if value not in matched]


def _turned(values: list[Value], turn: int) -> Iterator[Part]:
    for value in values:
        perms = _PERMS.get(len(value.constant.shape), []) if value.constant else []
        if turn < len(perms):
            yield _part(value, perm=perms[turn] if turn >= 0 else None)


def _packed(pieces: _Readers, wholes: _Readers) -> _Matches:
    """Tensors that the other model keeps side by side in one, such as Q, K and V."""
    groups = _by_form(_part(value) for value in pieces)
    sizes = sorted({parts[0].whole.size for parts in groups.values()})
    pool = cache(lambda form: likeness.Pool(groups[form], lambda part: part.view))

    def piece_like(part: Part) -> Part | None:
        return pool(_form(part)).take_like(part.view) if _form(part) in groups else None

    for value in wholes if groups else ():
        rank = len(_part(value).whole.shape)
        ways = product(range(rank), [None, *_PERMS[2]] if rank == 2 else [None])
        found = (_pieces(value, axis, perm, sizes, piece_like) for axis, perm in ways)
        yield from next(filter(None, found), [])


def _split(before: _Readers, after: _Readers) -> _Matches:
    return ((whole, piece) for piece, whole in _packed(after, before))


def _repeated(found: list[tuple[Part, Part]], part: Part) -> Part | None:
    """The last piece again, as in a table of angles that is written out twice."""
    for piece, earlier in found[-1:]:
        if (
            earlier.view.shape == part.view.shape
            and (sample(earlier.view) == sample(part.view)).all()
        ):
            return piece
    return None


def _pieces(
    value: Value,
    axis: int,
    perm: tuple[int, ...] | None,
    sizes: list[int],
    piece_like: Callable[[Part], Part | None],
) -> list[tuple[Part, Part]]:
    """The run of known pieces that starts the axis. `sizes` are those that a piece can have.

    A packed bias can have a gap, where a layer had none.
    """
    whole = _part(value).whole
    length, row = whole.shape[axis], whole.size // whole.shape[axis]
    steps = [size // row for size in sizes if size % row == 0 and size > likeness.SCALAR]
    steps = [step for step in steps if length / _MOST_PIECES <= step < length][-_MOST_SHAPES:]
    found: list[tuple[Part, Part]] = []
    start = 0
    while start < length:
        for step in (step for step in steps if start + step <= length):
            part = _part(value, (axis, start, start + step), perm)
            if piece := piece_like(part) or _repeated(found, part):
                found.append((piece, part))
                start += step
                break
        else:
            start += found[-1][1].view.shape[0] if found and len(whole.shape) == 1 else length
    return found
