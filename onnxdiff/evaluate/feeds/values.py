"""Seeded values for each input, consistent with one another and valid for the graph."""

import random
from collections.abc import Container, Mapping
from enum import Enum
from functools import cached_property
from math import prod

import numpy as np

from onnxdiff.evaluate.feeds import axes
from onnxdiff.evaluate.feeds.roles import Meaning, Role, roles
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Shape

type Feed = dict[str, Array]

_WORDS = ["the", "Quick", "brown fox", "jumps", "over", "a", "lazy dog.", "42"]
_SETTING = 4  # a float input this small is a speed, a temperature or a scale
HIDDEN = -10_000.0  # a score this low hides a token, and counts as minus infinity
MASK_LEVEL = HIDDEN / 2  # a value below it is such a fill, with a score added


class Padding(Enum):
    """Where a mask has its zeros."""

    NONE = "no"
    RIGHT = "right"
    LEFT = "left"
    WHOLE = "whole of a row"  # as when a batch is filled up
    INSIDE = "inside"  # as when tokens are generated after a prompt that was padded on the right


def generate(
    model: Model,
    shapes: Mapping[str, Shape],
    seed: int,
    counterpart: Model | None = None,
    padding: Padding = Padding.RIGHT,
    only: Container[str] | None = None,
) -> Feed:
    """A value for each required input in `shapes`, or `only` for some of them.

    If only `counterpart` quantizes an input, its values keep to the range that is encoded there.
    """
    wanted = [role for name, role in roles(model).items() if name in shapes]
    ranges = quantized_ranges(model, counterpart)
    drawer = _Drawer(wanted, shapes, seed, padding)
    feed = {}
    for role in (role for role in wanted if only is None or role.port.name in only):
        name = role.port.name
        values = drawer.draw(role._replace(quantized_range=ranges.get(name)), shapes[name])
        feed[name] = np.broadcast_to(values, shapes[name]).astype(role.dtype.numpy, order="C")
    return feed


def quantized_ranges(model: Model, counterpart: Model | None) -> dict[str, tuple[float, float]]:
    return {
        name: role.quantized_range
        for source in filter(None, (counterpart, model))
        for name, role in roles(source).items()
        if role.quantized_range
    }


class _Drawer:
    def __init__(
        self, wanted: list[Role], shapes: Mapping[str, Shape], seed: int, padding: Padding
    ) -> None:
        self._padding = padding
        self._shapes, self._seed = shapes, seed
        found = axes.find([role.port for role in wanted])
        self._past = axes.cached_tokens([role.port for role in wanted], shapes)
        self._length = found.sequence.size(shapes) if found.sequence else 1
        self._lead = shapes[found.sequence.input] if found.sequence else ()
        # Graphs take the longest of the lengths for the size of the axis.
        self._pads_only_row = seed % 2 == 0 and all(r.kind is not Meaning.LENGTHS for r in wanted)
        self._flags = 0

    @cached_property
    def _rng(self) -> np.random.Generator:
        """Masks need none, and it is slow to import."""
        return np.random.default_rng(self._seed)

    def draw(self, role: Role, shape: Shape) -> Array:
        sizes = [t if isinstance(t, int) else t.size(self._shapes) for t in role.tables]
        table = max(1, min(sizes)) if sizes else None
        match role.kind:
            case Meaning.MASK:
                return self._mask(role, shape)
            case Meaning.PADDING_MASK:
                return ~self._mask(role, shape)
            case Meaning.ADDITIVE_MASK:
                return np.where(self._mask(role, shape), 0.0, HIDDEN)
            case Meaning.LENGTHS:
                return self._lengths(prod(shape), self._steps(prod(shape))).reshape(shape)
            case Meaning.LAST_POSITIONS:
                return np.reshape(self._past + self._lengths(prod(shape), self._length) - 1, shape)
            case Meaning.POSITIONS:
                positions = self._past + (np.arange(shape[-1]) if shape else 0)
                return np.asarray(positions % table if table else positions)
            case Meaning.PAST_LENGTH:
                return np.array(self._past)
            case Meaning.TOTAL_LENGTH:
                return np.array(self._past + self._length)
            case Meaning.INDEX:
                highest = role.dtype.integer_range[1] if role.dtype.is_integer else 2048
                return self._rng.integers(0, min(table or 1, highest), shape)
        return self._data(role, shape)

    def _steps(self, rows: int) -> int:
        """A recurrent layer takes time first, and has its rows on the second axis."""
        is_time_first = self._lead[1:2] == (rows,) != self._lead[:1]
        return self._lead[0] if is_time_first else self._length

    def _lengths(self, rows: int, full: int) -> Array:
        """The same for every input of a feed. One row is whole, and the others are padded."""
        rng = random.Random(self._seed)
        lengths = np.array([rng.uniform(0.5, 0.9) * full for _ in range(rows)])
        if rows > 1 or not self._pads_only_row:
            lengths[:1] = full
        if self._padding is Padding.NONE:
            lengths[:] = full
        return np.maximum(lengths.astype(np.int64), min(full, 1))

    def _mask(self, role: Role, shape: Shape) -> Array:
        if not shape:
            return np.array(True)
        rows = shape[0] if len(shape) > 1 else 1
        spans_cache = shape[-1] > self._past and not axes.is_cross_attention(role.port)
        past = self._past if spans_cache else 0
        lengths = past + self._lengths(rows, shape[-1] - past)
        mask = np.arange(shape[-1]) < lengths.reshape(-1, *[1] * (len(shape) - 1))
        if self._padding is Padding.WHOLE:
            mask[-1:] = False
        if self._padding is Padding.INSIDE:
            return np.roll(mask, -1, -1)
        return mask[..., ::-1] if self._padding is Padding.LEFT else mask

    def _data(self, role: Role, shape: Shape) -> Array:
        rng, kind = self._rng, role.dtype
        if kind is dtypes.STRING:
            return rng.choice(np.array(role.choices or _WORDS, object), shape or (1,)).reshape(
                shape
            )
        if kind is dtypes.BOOL and prod(shape) == 1:
            self._flags += 1  # successive seeds take both sides of each branch
            return np.array(self._seed >> (self._flags - 1) % 2 & 1 == 0)
        if kind is dtypes.BOOL:
            return np.asarray(rng.random(shape) < 0.5)
        if kind.is_integer:
            return self._integers(role, shape)
        if role.quantized_range:
            low, high = role.quantized_range
            if low >= 0 or high <= 0:
                return rng.uniform(low, high, shape)
            # A calibrated range ends at the extremes, and most values lie well inside it.
            return np.clip(rng.normal((low + high) / 2, (high - low) / 8, shape), low, high)
        if role.domain:
            return rng.uniform(*role.domain, shape)
        is_fixed = not axes.dynamic_axes(role.port)
        if is_fixed and len(shape) < 2 and prod(shape) <= _SETTING:
            return rng.uniform(0.7, 1.1, shape)
        return rng.standard_normal(shape, np.float32)

    def _integers(self, role: Role, shape: Shape) -> Array:
        count = prod(shape)
        if role.choices and (count == 1 or len(role.choices) > 1):
            if count == 1:
                return np.array(role.choices[self._seed % len(role.choices)])
            return self._rng.choice(np.array(role.choices), shape)
        if role.dtype.bits <= 8:
            low, high = role.dtype.integer_range
            return self._rng.integers(1 if role.domain else low, high + 1, shape)
        return self._rng.integers(1, 4 if count <= _SETTING else 10, shape)  # never a zero divisor
