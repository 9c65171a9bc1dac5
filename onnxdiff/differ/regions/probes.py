"""The seeded values that regions are tried on."""

import random
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import combinations, product
from math import inf, isfinite, prod
from typing import NamedTuple

import numpy as np

from onnxdiff.evaluate.feeds import HIDDEN, Padding
from onnxdiff.evaluate.ranges import Range, of_type
from onnxdiff.inspection.dtypes import Array, DType
from onnxdiff.inspection.tensors import Shape

_POOL = 32749  # a prime, so that no axis lines up with the period
_NUDGE = 1 + 3 * np.finfo(np.float32).eps
_LARGEST_WHOLE = 2.0**52  # up to here, float64 holds every whole number
_USUAL_SCORE = 50  # of an attention


class Probe(NamedTuple):
    magnitude: float  # of floats
    integers: tuple[float, float] | None = None  # from and up to; None for valid indices
    sign: int = 0  # of every float, if not 0. Flags are then all true, or all false.
    offset: float = 0  # with a sign, away from zero
    sweep: int | None = None  # which pass through the region's own constants this is
    spoiled: tuple[int, str] | None = None  # which input has some "nan", "inf" or "-inf"
    is_tied: bool = False  # floats are whole numbers, so that many are equal
    padding: Padding = Padding.NONE
    uneven: int | None = None  # along this axis, every other row is below zero
    is_for_overflow: bool = False  # only whether results stay finite counts
    spike: tuple[int, float] | None = None  # an element, and its value

    @property
    def is_finite(self) -> bool:
        return self.spoiled is None

    @property
    def is_smooth(self) -> bool:
        """Whether a slight change of the inputs should change the results only slightly."""
        return self.is_finite and self.sweep is None and not self.is_tied


ORDINARY = Probe(1)
_POSITIVE, _TINY, _ZERO = Probe(1, (0, 2), sign=1), Probe(1e-3, (-3, 4)), Probe(0, (0, 1))
NEGATIVE = Probe(0.3, (0, 2), sign=-1)
FOR_OTHER_SIZES = [ORDINARY, _POSITIVE]
STANDARD = [
    *FOR_OTHER_SIZES,
    _TINY,
    Probe(30, (-300, 300)),
    NEGATIVE,
    Probe(1e4, (-100_000, 100_000)),
    Probe(1e-7, (1, 4)),
    _ZERO,
]
TIED = Probe(1, (0, 2), is_tied=True)
MODERATE = [*FOR_OTHER_SIZES, NEGATIVE, Probe(2, (-3, 4)), TIED]
OVERFLOWING = Probe(100, is_for_overflow=True)
ALL_SELECTED = Probe(30, sign=1)  # so that a selection comes up against its cap
SHORT_LENGTHS = Probe(1, (1, 3))  # of sequences
FROM_THE_END = Probe(1, (-2, 3))  # as indices
# Beyond this, scores would outweigh a mask of -10,000, which no trained model's do.
FOR_ATTENTION = [*FOR_OTHER_SIZES, _TINY, Probe(10, (0, 100_000)), _ZERO]
PADDED = [Probe(1, padding=Padding.RIGHT), Probe(1, padding=Padding.LEFT)]
LOUD_AND_PADDED = Probe(10, padding=Padding.RIGHT)  # a weak mask lets large scores through
SPIKES = [Probe(1, spike=both) for both in product((0, -1), (20, -20))]  # an end wins a maximum
ALL_MASKED = Probe(1, padding=Padding.WHOLE)  # where a Softmax of minus infinity gives NaN
WITH_HOLES = Probe(1, padding=Padding.INSIDE)
OFFSET = Probe(1, offset=1e4)  # a variance worked out in one pass loses every digit here
HUGE_INTEGERS = [Probe(1, (-(2.0**40), 2.0**40)), Probe(1, (0, 2.0**27))]  # past int32 and float32


def beyond(threshold: float) -> list[Probe]:
    """Values on either side of a threshold that the standard probes did not cross."""
    size = abs(threshold)
    one_sided = [Probe(2 * size, (-2 * size, 2 * size), sign, offset=size) for sign in (1, -1)]
    return [Probe(4 * size, (-4 * size, 4 * size)), *one_sided]


def not_finite(inputs: Iterable[int]) -> list[Probe]:
    """For a base that may guard against such values. One at a time, or nothing would be finite."""
    return [Probe(1, spoiled=both) for both in product(inputs, ("nan", "inf", "-inf"))]


def uneven(rank: int) -> list[Probe]:
    """Noise has much the same mean and maximum in every row, which hides what they are of."""
    return [Probe(magnitude, uneven=axis) for axis in range(rank) for magnitude in (1, 100)]


def for_scores_beyond(levels: Sequence[float], padding: Padding) -> list[Probe]:
    """For a clamp, a cap or a mask in an attention that its usual probes stay short of.

    Scores grow with the square of the inputs, and queries, keys and values in proportion.
    """
    level = max((abs(n) for n in levels if _USUAL_SCORE < abs(n) < -HIDDEN), default=0)
    sizes = np.geomspace(level**0.5 / 4, 4 * level, 10).tolist() if level else []
    return [Probe(size, padding=padding) for size in sizes]


def worth_hitting(numbers: Sequence[float], has_jumps: bool) -> tuple[float, ...]:
    """The values to sweep through, given a region's constants."""
    found = [0, 1, *numbers, *(2.5 * number for number in numbers[-2:])]
    found += [a + b for a, b in combinations(numbers[:4], 2)]
    if has_jumps:  # where a quotient is whole, and next to a constant
        few = [step for n in numbers[:8] if n for step in (n, round(1 / n))]
        found += [k * step for step in few for k in (1, 2, 3, 5, 7)]
        found += [number + step for number in numbers[:8] for step in (-1, 0.5, 1)]
    return tuple(dict.fromkeys([*found, *(-number for number in found)]))


@cache
def _pool() -> tuple[Array, Array]:
    """Uniform and normal values. numpy.random would take longer to import than they take to use."""
    words = np.frombuffer(random.Random(0).randbytes(8 * _POOL), "<u4").reshape(2, _POOL)
    radius, angle = (words + 0.5) / 2**32
    return angle, (np.sqrt(-2 * np.log(radius)) * np.cos(2e3 * np.pi * angle)).astype(np.float32)


def _drawn(pool: Array, shape: Shape, seed: int) -> Array:
    start, count = seed * 7919 % _POOL, prod(shape)
    if start + count <= _POOL:
        return pool[start : start + count].reshape(shape)
    # Each lap starts somewhere else, so that the values have no period.
    turns = [(start + lap * lap) % _POOL for lap in range(count // _POOL + 1)]
    laps = [part for turn in turns for part in (pool[turn:], pool[:turn])]
    return np.concatenate(laps)[:count].reshape(shape)


def normal(shape: Shape, seed: int) -> Array:
    return _drawn(_pool()[1], shape, seed)


class Aim(NamedTuple):
    rows: int = 10  # of the smallest table, which bounds a valid index
    numbers: Sequence[float] = ()


def draw(probe: Probe, shape: Shape, kind: DType, seed: int, valid: Range, aim: Aim) -> Array:
    """Values of one tensor, all within `valid`."""
    if probe.uneven is not None and probe.uneven < len(shape):
        is_low = (
            np.arange(shape[probe.uneven]).reshape(-1, *[1] * len(shape[probe.uneven + 1 :])) % 2
        )
        rows = Probe(probe.magnitude, (1, 100)), Probe(1e-4, (0, 1), offset=-5 / probe.magnitude**2)
        high, low = (draw(one, shape, kind, seed, valid, aim) for one in rows)
        return np.where(is_low, low, high)
    valid &= of_type(kind)
    if not (kind.is_float or kind.is_integer):
        flags = normal(shape, seed) * probe.magnitude + min(probe.offset, 0) > 0
        values = np.full(shape, probe.sign > 0) if probe.sign else flags
    elif probe.sweep is not None:
        values = _swept(probe.sweep, shape, seed, valid, aim.numbers)
    elif valid.is_whole:
        values = _whole(probe.integers or (0, aim.rows), shape, seed, valid)
    else:
        values = _reflected(_floats(probe, shape, seed), valid)
    return np.asarray(values).astype(kind.computed_as, copy=False)


def _floats(probe: Probe, shape: Shape, seed: int) -> Array:
    values = np.asarray(normal(shape, seed) * np.float32(probe.magnitude))
    if probe.sign:
        np.abs(values, out=values)
        values += np.float32(0.1 + probe.offset)
        return values if probe.sign > 0 else -values
    if probe.spike and values.size:
        values.flat[probe.spike[0]] = probe.spike[1]
    if probe.is_tied:
        return np.asarray(values.round())
    if probe.spoiled:
        return np.where(
            values >= values.max(initial=-inf).clip(max=1), float(probe.spoiled[1]), values
        )
    return values + np.float32(probe.offset) if probe.offset else values


def _reflected(values: Array, valid: Range) -> Array:
    """Mirrors what lies outside at the nearer end, so that not half of all values sit on it."""
    if valid.low > -inf:
        values = valid.low + np.abs(values - valid.low)
    elif valid.high < inf:
        values = valid.high - np.abs(values - valid.high)
    return np.minimum(values, valid.high) if valid.high < inf else values


def _whole(wanted: tuple[float, float], shape: Shape, seed: int, valid: Range) -> Array:
    least, most = max(valid.low, -_LARGEST_WHOLE), min(valid.high, _LARGEST_WHOLE)
    low, high = (min(max(end, least), most) for end in (wanted[0], wanted[1] - 1))
    return np.asarray(np.floor(low + _drawn(_pool()[0], shape, seed) * (high + 1 - low)))


def _swept(sweep: int, shape: Shape, seed: int, valid: Range, numbers: Sequence[float]) -> Array:
    """Successive sweeps go through all the numbers, however small the tensor."""
    ends = [end for end in valid[:2] if isfinite(end) and abs(end) <= 2**20]
    choices = np.array([*numbers, *ends], np.float64).clip(valid.low, valid.high)
    choices = choices.clip(-_LARGEST_WHOLE, _LARGEST_WHOLE).round() if valid.is_whole else choices
    count = prod(shape)
    order = _drawn(_pool()[0], (count,), seed).argsort() if count <= _POOL else np.arange(count)
    return choices[(order + sweep * count + seed * (count >= len(choices))) % len(choices)].reshape(
        shape
    )


def nudged(values: Array) -> Array:
    """Moved by a few roundings, to see how much the base itself amplifies them."""
    if values.dtype.kind != "f":
        return values
    return np.where(normal(values.shape, 1) > 0, values * _NUDGE, values / _NUDGE)
