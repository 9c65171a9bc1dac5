"""Channels that mattered and were ruined, as scores are when they share a scale with boxes."""

from typing import Any, NamedTuple

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.ports import Dim

_ENOUGH_ROWS = 16
_MOST_CHANNELS = 4096  # of a vocabulary, only the sum of the errors tells anything
_SCORE_SPREAD = 0.1
_TYPICAL_SHARE = 0.5
_FEW_COLUMNS = 16  # as of a table, where each has a meaning and a unit of its own
_DWARFED = 0.5  # of the whole output's size


class Channels(NamedTuple):
    """One entry for each channel along an axis."""

    rows: int
    active: Array  # the rows in which the base is not zero
    low: Array
    high: Array
    candidate_low: Array
    candidate_high: Array
    energy: Array  # the base's sum of squares
    error: Array  # that of the differences


def channels(
    old: Array, new: Array, declared: tuple[Dim, ...] | None, tokens: Array | None
) -> dict[int, Channels]:
    """Along the second and the last axis, unless the model says that one is dynamic."""
    found = {}
    for axis in {1, old.ndim - 1} if old.ndim > 1 else ():
        is_dynamic = declared and len(declared) == old.ndim and isinstance(declared[axis], str)
        if is_dynamic or not 1 < old.shape[axis] <= _MOST_CHANNELS:
            continue
        a, b = (np.moveaxis(x, axis, -1).reshape(-1, old.shape[axis]) for x in (old, new))
        if tokens is not None:
            real = np.moveaxis(tokens, axis, -1).reshape(a.shape).all(1)
            a, b = a[real], b[real]
        if len(a):
            ends = (end.astype(np.float64) for end in (a.min(0), a.max(0), b.min(0), b.max(0)))
            with np.errstate(all="ignore"):
                pairs = a.astype(np.float64), np.subtract(b, a, dtype=np.float64)
                sums = [np.nan_to_num(np.einsum("ij,ij->j", x, x), posinf=0) for x in pairs]
            found[axis] = Channels(len(a), np.count_nonzero(a, axis=0), *ends, *sums)
    return found


def merged(one: Channels | None, other: Channels) -> Channels | None:
    if one is None or one.low.size != other.low.size:
        return None
    joins: list[Any] = [np.add, np.add, *[np.minimum, np.maximum] * 2, np.add, np.add]
    return Channels(*(join(a, b) for join, a, b in zip(joins, one, other, strict=True)))


def collapsed(found: Channels) -> list[int]:
    """Faint channels vanish in sound 8-bit models too, so a channel has to have mattered."""
    if found.rows < _ENOUGH_ROWS:
        return []
    spread, is_score = _spread(found), _is_score(found)
    is_typical = spread >= _TYPICAL_SHARE * np.sqrt(np.mean(spread**2))
    # Among much larger values, a score that is never exactly zero matters however small it is.
    is_dwarfed = found.high.max() > 2 and (is_score | (found.high > 2)).all()
    matters = is_typical | (is_score & ((spread >= _SCORE_SPREAD) | is_dwarfed))
    is_constant = found.candidate_low == found.candidate_high
    return [int(channel) for channel in np.flatnonzero(is_constant & (spread > 0) & matters)]


def ruined(found: Channels, level: float) -> dict[int, float]:
    """The small channels whose own relative error is beyond `level`, though the whole's is not."""
    if found.rows < _ENOUGH_ROWS or found.error.sum() > level**2 * found.energy.sum():
        return {}
    is_dwarfed = found.energy < _DWARFED**2 * found.energy.mean()
    is_score = _is_score(found) & (_spread(found) >= _SCORE_SPREAD) & (found.high.max() > 2)
    is_column = (found.active == found.rows) & (found.low.size <= _FEW_COLUMNS)
    errors = np.sqrt(found.error / np.where(found.energy > 0, found.energy, np.inf))
    lost = np.flatnonzero(is_dwarfed & (is_score | is_column) & (errors > level))
    return {int(channel): float(errors[channel]) for channel in lost}


def _spread(found: Channels) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(found.high - found.low, posinf=0))


def _is_score(found: Channels) -> Array:
    return np.asarray((found.active == found.rows) & (found.low >= 0) & (found.high <= 1))
