"""The seeded values that regions are tried on, and how two results are told apart."""

import random
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from math import inf, prod
from typing import NamedTuple

import numpy as np

from onnxdiff.inspection.dtypes import Array, DType
from onnxdiff.inspection.tensors import Shape

TOLERANCE = 2e-5  # for each element, relative to its own size plus the typical one
_POOL = 32749  # a prime, so that no axis lines up with the period
_NUDGE = 1 + 3 * np.finfo(np.float32).eps


class Probe(NamedTuple):
    magnitude: float
    integers: tuple[int, int] | None = None  # a range; None for valid indices
    sign: int = 0  # of every value, if not 0
    hits_constants: bool = False
    is_finite: bool = True

    @property
    def is_smooth(self) -> bool:
        """Whether a slight change of the inputs should change the results only slightly."""
        return self.is_finite and not self.hits_constants


PROBES = [
    Probe(1),
    Probe(1, (0, 2), sign=1),
    Probe(1e-3, (-3, 4)),
    Probe(30),
    Probe(0.3, (0, 2), sign=-1),
    Probe(1, hits_constants=True),
    Probe(1e4, (-100_000, 100_000)),
    Probe(1e-7, (1, 4)),
    Probe(0, (0, 1)),
]
NOT_FINITE = Probe(1, is_finite=False)  # for a base that may guard against such values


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
    return np.resize(np.roll(pool, -start), shape)


def normal(shape: Shape, seed: int) -> Array:
    return _drawn(_pool()[1], shape, seed)


def draw(
    probe: Probe, shape: Shape, kind: DType, seed: int, rows: int, constants: Sequence[float]
) -> Array:
    """`rows` bounds a valid index, and `constants` are numbers that the region compares with."""
    if probe.hits_constants and kind.bits > 8:
        sums = [a + b for a, b in combinations(constants[:4], 2)]
        choices = np.array([0, 1, -1, *constants, *sums, *(2.5 * c for c in constants[-2:])])
        choices = np.append(choices, -choices) if kind.is_float else choices.clip(-rows, 1e9)
        values = choices[(_drawn(_pool()[0], shape, seed) * len(choices)).astype(int)]
    elif kind.is_float:
        values = normal(shape, seed) * np.float32(probe.magnitude)
        values = probe.sign * (np.abs(values) + np.float32(0.1)) if probe.sign else values
        if not probe.is_finite:
            values = np.select([values < -1, values > 1.5, values > 1], [-inf, np.nan, inf], values)
    elif kind.is_integer:
        low, high = probe.integers or (0, rows)
        low, high = max(low, kind.integer_range[0]), min(high, kind.integer_range[1] + 1)
        values = np.floor(low + _drawn(_pool()[0], shape, seed) * (high - low))
    else:
        values = normal(shape, seed) * probe.magnitude > 0
    return np.asarray(values).astype(kind.computed_as)


def nudged(values: Array) -> Array:
    """Moved by a few roundings, to see how much the base itself amplifies them."""
    if values.dtype.kind != "f":
        return values
    return np.where(normal(values.shape, 1) > 0, values * _NUDGE, values / _NUDGE)


class Gap(NamedTuple):
    """`error` is 0 within tolerance, else the RMS relative error or a tenth of the worst."""

    error: float
    is_informative: bool


def gap(old: Array, new: Array, probe: Probe, shaken: Array | None = None) -> Gap:
    """Where the base gives NaN, the probe is outside its domain and anything will do."""
    if old.dtype.kind != "f" or new.dtype.kind != "f":
        return Gap(float(np.mean(old != new)) ** 0.5 if old.size else 0.0, True)
    counts = np.isfinite(old) if probe.magnitude > 1 or not probe.is_finite else ~np.isnan(old)
    differs = counts & (old != new)
    if not differs.any():
        return Gap(0.0, bool(counts.any()) or not old.size)
    was, now = old[differs].astype(np.float64), new[differs].astype(np.float64)
    if not (np.isfinite(was).all() and np.isfinite(now).all()):
        return Gap(inf, True)
    sizes = np.sort(np.abs(old[np.isfinite(old) & (old != 0)][:4096]))
    scale = np.abs(was) + (sizes[len(sizes) // 2] if len(sizes) else np.abs(now))
    # Tiny probes are for what amplifies them, such as an epsilon, and drown in other rounding.
    allowed = TOLERANCE * scale + (5e-7 if 0 < probe.magnitude < 1 else 0)
    if shaken is not None and shaken.shape == old.shape:
        noise = np.nan_to_num(np.abs(shaken[differs] - was))
        allowed += 8 * (
            noise.max() if probe.magnitude > 1 else noise + np.sort(noise)[noise.size // 2]
        )
    apart = np.abs(was - now)
    if (apart <= allowed).all():
        return Gap(0.0, True)
    errors = np.where(apart > allowed, apart / scale, 0)
    spread = float(np.sqrt(np.sum(errors**2) / np.count_nonzero(counts)))
    return Gap(max(spread, float(errors.max()) / 10), True)
