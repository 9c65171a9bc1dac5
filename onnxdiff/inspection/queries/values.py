"""A tensor's first values and statistics, read in bounded memory."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.queries.records import Statistics, Value
from onnxdiff.inspection.tensors import SparseTensor, Tensor, tile_shape, tiles

FIRST = 16

_HUGE = 2.0**600  # in this unit, no sum of squared doubles overflows
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def plain(value: Any) -> Value:
    """A numpy scalar or bytes as JSON holds it. A float32 keeps only the digits that matter."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, np.floating):
        text = str(value)
        return _NOT_FINITE.get(text) or float(text)
    return str(value) if isinstance(value, np.complexfloating) else value.item()


def first_values(tensor: Tensor) -> list[Value]:
    """In row-major order."""
    shape = tensor.shape
    # Each axis is cut short first, because `tiles` lists every step of every axis.
    corner = tuple(min(size, FIRST) for size in shape)
    boxes = tiles(corner, tile_shape(corner, range(len(shape)), FIRST))
    values = chain.from_iterable(tensor.read(box).flat for box in boxes)
    return [plain(value) for value in islice(values, FIRST)]


def statistics(tensor: Tensor, unit: float = 1) -> Statistics | None:
    """Sums are kept in multiples of `unit`."""
    if tensor.dtype.computed_as.kind not in "biuf":
        return None
    count = zeros = nans = infinities = 0
    mean = squares = np.float64(0)  # `squares` sums the squared distances from the mean
    extremes = []
    with np.errstate(over="ignore", invalid="ignore"):
        for values, repeats in _batches(tensor):
            low, high = values.min(), values.max()
            if not (math.isfinite(low) and math.isfinite(high)):
                nans += int(np.isnan(values).sum())
                infinities += int(np.isinf(values).sum())
                if not (values := values[np.isfinite(values)]).size:
                    continue
                low, high = values.min(), values.max()
            extremes += [low, high]
            zeros += int(np.count_nonzero(values == 0)) * repeats
            wide, added = np.multiply(values, 1 / unit, dtype=np.float64), values.size * repeats
            wide -= (centre := wide.mean())
            count, shift = count + added, centre - mean
            squares += wide @ wide + shift * (count - added) / count * added * shift
            mean += shift * (added / count)
    if not count:
        return Statistics(None, None, None, None, zeros, nans, infinities)
    if not math.isfinite(squares):  # only doubles can be so large
        return statistics(tensor, _HUGE)
    moments = mean * unit, np.sqrt(squares / count) * unit
    least, most, mean_, std = map(plain, (min(extremes), max(extremes), *moments))
    return Statistics(least, most, mean_, std, zeros, nans, infinities)


def _batches(tensor: Tensor) -> Iterator[tuple[Array, int]]:
    """Flat runs of values, and how often each occurs. A sparse tensor's zeros are one run."""
    if isinstance(tensor, SparseTensor):
        yield from _batches(tensor.entries)
        if (absent := tensor.size - tensor.entries.size) > 0:
            yield np.zeros(1, tensor.dtype.computed_as), absent
    else:
        yield from ((tensor.read(box).reshape(-1), 1) for box in tiles(tensor.shape))
