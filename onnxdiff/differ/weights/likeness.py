"""Finds which constant resembles which from small samples. Nothing here proves anything."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from math import sqrt

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.views.basic import View
from onnxdiff.ir.views.samples import sample

SCALAR = 4  # a constant of at most this many elements is no fingerprint
ALIKE = 0.4  # unrelated values are 0.7 apart, and the coarsest sound quantization 0.3
_AS_NEAR = 2.0  # times the least distance
_NEIGHBOURS = 512  # in a longer list, only this many are searched at a time
_LINES = 2


def distance(first: Array, second: Array) -> float:
    """From 0 for equal values to 1 for opposite ones."""
    return _norm(first - second) / (_norm(first) + _norm(second) + 1e-30)


def are_near(first: View, second: View) -> bool:
    """For scalars: equal, up to what any encoding does to them."""
    old, new = sample(first), sample(second)
    return distance(old, new) < 0.02 or float(np.abs(old - new).max(initial=0)) < 2e-7


def fingerprint(views: Sequence[View]) -> Array:
    return np.concatenate([_unscaled(sample(view)) for view in views])


def _unscaled(values: Array) -> Array:
    """Without the scale that a fold changes: that of each filter, or else that of the whole."""
    if values.ndim > 2 and values.size > SCALAR * len(values):
        rows = values.reshape(len(values), -1)
        scales = np.copysign(np.sqrt((rows * rows).sum(axis=1)) + 1e-30, rows.sum(axis=1))
        values = rows / scales[:, None]
    return values.ravel() / (_norm(values) or 1) if values.size > SCALAR else values.ravel()


class Pool[T]:
    """Items with one weight each, all of one shape, to be searched many times."""

    def __init__(self, items: list[T], weight: Callable[[T], View]) -> None:
        self._items, self._prints = items, np.stack([fingerprint([weight(item)]) for item in items])
        self._lengths = np.linalg.norm(self._prints, axis=1)
        self._taken = np.zeros(len(items))

    def take_like(self, view: View) -> T | None:
        apart = _distances(self._prints, self._lengths, fingerprint([view])[None])[0] + self._taken
        if apart[best := int(apart.argmin())] >= ALIKE:
            return None
        self._taken[best] = np.inf
        return self._items[best]


def equal_by[T](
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


def alike[T](
    before: list[T], after: list[T], weights: Callable[[T], Sequence[View]], margin: float = 1.0
) -> Iterator[tuple[T, T]]:
    """Pairs items whose weights look alike, and takes them off both lists.

    All must have weights of the same shapes. The runner-up must be `margin` times as far away.
    """
    yield from equal_by(before, after, lambda item: tuple(v.identity for v in weights(item)))
    if not before or not after:
        return
    prints = {id(item): fingerprint(weights(item)) for item in before + after}
    names = {id(item): weights(item)[0].name for item in before + after}

    def named(item: T) -> Hashable:
        return prints[id(item)].tobytes(), *(view.name for view in weights(item))

    yield from equal_by(before, after, named)
    yield from equal_by(before, after, lambda item: prints[id(item)].tobytes())
    while before and after:  # each search of a long list leaves a shorter one
        old, new = (np.stack([prints[id(item)] for item in side]) for side in (before, after))
        namesakes = _namesakes(*([names[id(item)] for item in side] for side in (before, after)))
        pairs = _nearest(old, new, namesakes, margin)
        yield from _taken(before, after, pairs)
        if len(old) <= _NEIGHBOURS or len(pairs) * 10 < min(len(old), len(new)):
            return


def _namesakes(before: list[str], after: list[str]) -> Array:
    """Where each name is in `before`, perhaps without a suffix such as `_quantized`, or -1."""
    places = {name: index for index, name in enumerate(before)}
    return np.array([places.get(name, places.get(name.rpartition("_")[0], -1)) for name in after])


def _nearest(old: Array, new: Array, namesakes: Array, margin: float) -> dict[int, int]:
    """Each row of `new` asks for its nearest in `old`, which takes the nearest that asks.

    A name decides only where the values cannot: if its row is about as near as the nearest.
    """
    shortlist, rows = _shortlist(old, new), np.arange(len(new))
    apart = np.stack([_row_distances(old[column], new) for column in shortlist.T], axis=1)
    best, nearest = shortlist[rows, apart.argmin(axis=1)], apart.min(axis=1)
    runner_up = np.where(shortlist == best[:, None], np.inf, apart).min(axis=1)
    to_namesake = _row_distances(old[namesakes], new)
    by_name = (namesakes >= 0) & (to_namesake <= _AS_NEAR * nearest)
    best, gap = np.where(by_name, namesakes, best), np.where(by_name, to_namesake, nearest)
    asking = np.flatnonzero((gap < ALIKE) & (by_name | (nearest * margin <= runner_up)))
    nearest_last = asking[np.argsort(gap[asking], kind="stable")[::-1]]
    taken = dict(zip(best[nearest_last].tolist(), nearest_last.tolist(), strict=True))
    return {index: choice for choice, index in sorted(taken.items())}


def _shortlist(old: Array, new: Array) -> Array:
    """For each row of `new`, a few rows of `old` among which its two nearest should be.

    Rows that are near stay near when projected on a line. So a long list is sorted along random
    lines, and only neighbours on those are compared.
    """
    if len(old) <= _NEIGHBOURS:
        parts = np.split(new, range(_NEIGHBOURS, len(new), _NEIGHBOURS))
        return np.concatenate([_two_nearest(old, part) for part in parts])
    found, step = np.empty((len(new), _LINES, 2), int), _NEIGHBOURS // 4
    lines = np.random.default_rng(len(old)).standard_normal((_LINES, old.shape[1]))
    for number, line in enumerate(lines):
        (places, order), (asked, turns) = (_sorted(side @ line) for side in (old, new))
        for first in range(0, len(new), step):
            rows, middle = turns[first : first + step], np.median(asked[first : first + step])
            start = max(
                0, min(int(places.searchsorted(middle)) - _NEIGHBOURS // 2, len(old) - _NEIGHBOURS)
            )
            window = order[start : start + _NEIGHBOURS]
            found[rows, number] = window[_two_nearest(old[window], new[rows])]
    return found.reshape(len(new), -1)


def _sorted(values: Array) -> tuple[Array, Array]:
    order = values.argsort()
    return values[order], order


def _two_nearest(old: Array, new: Array) -> Array:
    apart = _distances(old, np.linalg.norm(old, axis=1), new)
    best = apart.argmin(axis=1)
    apart[np.arange(len(new)), best] = np.inf
    return np.stack([best, apart.argmin(axis=1)], axis=1)


def _row_distances(old: Array, new: Array) -> Array:
    gaps, first, second = (np.linalg.norm(rows, axis=1) for rows in (old - new, old, new))
    return np.asarray(gaps / (first + second + 1e-30))


def _distances(old: Array, lengths: Array, new: Array) -> Array:
    """From each row of `new` to each of `old`, whose `lengths` are given."""
    others = np.linalg.norm(new, axis=1, keepdims=True)
    squared = lengths**2 + others**2 - 2 * (new @ old.T)
    return np.asarray(np.sqrt(squared.clip(0)) / (lengths + others + 1e-30))


def _taken[T](before: list[T], after: list[T], pairs: dict[int, int]) -> list[tuple[T, T]]:
    found, used = [(before[old], after[new]) for new, old in pairs.items()], set(pairs.values())
    before[:] = [item for index, item in enumerate(before) if index not in used]
    after[:] = [item for index, item in enumerate(after) if index not in pairs]
    return found


def _norm(values: Array) -> float:
    return sqrt(np.vdot(values, values))
