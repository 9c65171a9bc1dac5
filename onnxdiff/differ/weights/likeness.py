"""Finds which constant resembles which from small samples. Nothing here proves anything."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from math import sqrt
from typing import Generic, TypeVar

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.views.basic import View
from onnxdiff.ir.views.samples import sample

T = TypeVar("T")

SCALAR = 4  # a constant of at most this many elements is no fingerprint
ALIKE = 0.4  # unrelated values are 0.7 apart, and the coarsest sound quantization 0.3
_SAME = 0.05
_SPOT_CHECKS = 3
_NEIGHBOURS = 512  # in a longer list, only this many either side are searched


def distance(first: Array, second: Array) -> float:
    """From 0 for equal values to 1 for opposite ones."""
    return _norm(first - second) / (_norm(first) + _norm(second) + 1e-30)


def are_near(first: View, second: View) -> bool:
    """For scalars: equal, up to what any encoding does to them."""
    old, new = sample(first), sample(second)
    return distance(old, new) < 0.02 or float(np.abs(old - new).max(initial=0)) < 2e-7


def fingerprint(views: Sequence[View]) -> Array:
    return np.concatenate([np.zeros(1), *(_unscaled(sample(view)) for view in views)])


def _unscaled(values: Array) -> Array:
    """Without the scale that a fold changes: that of each filter, or else that of the whole."""
    if values.ndim > 2 and values.size > SCALAR * len(values):
        rows = values.reshape(len(values), -1)
        scales = np.copysign(np.sqrt((rows * rows).sum(axis=1)) + 1e-30, rows.sum(axis=1))
        values = rows / scales[:, None]
    return values.ravel() / (_norm(values) or 1) if values.size > SCALAR else values.ravel()


class Pool(Generic[T]):
    """Items with one weight each, all of one shape, to be searched many times."""

    def __init__(self, items: list[T], weight: Callable[[T], View]) -> None:
        self._items, self._prints = items, np.stack([fingerprint([weight(item)]) for item in items])
        self._lengths = np.linalg.norm(self._prints, axis=1)
        self._taken = np.zeros(len(items))

    def take_like(self, view: View) -> T | None:
        apart = _distances(self._prints, self._lengths, fingerprint([view])) + self._taken
        if apart[best := int(apart.argmin())] >= ALIKE:
            return None
        self._taken[best] = np.inf
        return self._items[best]


def equal_by(
    before: list[T], after: list[T], key: Callable[[T], Hashable]
) -> Iterator[tuple[T, T]]:
    """Pairs items with equal keys in order, and takes them off both lists."""
    if not before or not after:
        return
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, item in enumerate(before):
        waiting[key(item)].append(index)
    pairs = {
        new: queue.popleft() for new, item in enumerate(after) if (queue := waiting[key(item)])
    }
    yield from _taken(before, after, pairs)


def alike(
    before: list[T], after: list[T], weights: Callable[[T], Sequence[View]], margin: float = 1.0
) -> Iterator[tuple[T, T]]:
    """Pairs items whose weights look alike, and takes them off both lists.

    All must have weights of the same shapes. The runner-up must be `margin` times as far away.
    """
    yield from equal_by(before, after, lambda item: tuple(v.identity for v in weights(item)))
    yield from _by_telling_names(before, after, weights)
    if not before or not after:
        return
    prints = {id(item): fingerprint(weights(item)) for item in before + after}

    def named(item: T) -> Hashable:
        return prints[id(item)].tobytes(), *(view.name for view in weights(item))

    yield from equal_by(before, after, named)
    yield from equal_by(before, after, lambda item: prints[id(item)].tobytes())
    if before and after:
        old, new = (np.stack([prints[id(item)] for item in side]) for side in (before, after))
        yield from _taken(before, after, _nearest(old, new, margin))


def _by_telling_names(
    before: list[T], after: list[T], weights: Callable[[T], Sequence[View]]
) -> list[tuple[T, T]]:
    """Spares most samples where names were kept, or got a suffix. A few samples test that."""
    if min(len(before), len(after)) <= 2 * _SPOT_CHECKS:
        return []
    names = {weights(item)[0].name: index for index, item in enumerate(before)}
    stems = (weights(item)[0].name for item in after)
    found = (names.get(name, names.get(name.rpartition("_")[0])) for name in stems)
    pairs = {new: old for new, old in enumerate(found) if old is not None}
    if len(names) < len(before) or len(set(pairs.values())) < len(pairs):
        return []
    for new, old in list(pairs.items())[:: len(pairs) // _SPOT_CHECKS + 1]:
        if distance(*(fingerprint(weights(item)) for item in (before[old], after[new]))) > _SAME:
            return []
    return _taken(before, after, pairs)


def _nearest(old: Array, new: Array, margin: float) -> dict[int, int]:
    offers, lengths = [], np.linalg.norm(old, axis=1)
    for index, row in enumerate(new):
        first = max(0, index * len(old) // len(new) - _NEIGHBOURS)
        window = slice(first, first + 2 * _NEIGHBOURS)
        apart = _distances(old[window], lengths[window], row)
        best = int(apart.argmin())
        nearest, apart[best] = apart[best], np.inf
        if nearest < ALIKE and nearest * margin <= apart.min():
            offers.append((nearest, index, first + best))
    claimed = {choice: index for _, index, choice in sorted(offers, reverse=True)}
    return {index: choice for choice, index in sorted(claimed.items())}


def _distances(rows: Array, lengths: Array, row: Array) -> Array:
    squared = lengths**2 + _norm(row) ** 2 - 2 * (rows @ row)
    return np.asarray(np.sqrt(squared.clip(0)) / (lengths + _norm(row) + 1e-30))


def _taken(before: list[T], after: list[T], pairs: dict[int, int]) -> list[tuple[T, T]]:
    found, used = [(before[old], after[new]) for new, old in pairs.items()], set(pairs.values())
    before[:] = [item for index, item in enumerate(before) if index not in used]
    after[:] = [item for index, item in enumerate(after) if index not in pairs]
    return found


def _norm(values: Array) -> float:
    return sqrt(np.vdot(values, values))
