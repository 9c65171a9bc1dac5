"""Channels that mattered and became constant, as scores do when they share a scale with boxes."""

from typing import NamedTuple

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.ports import Dim

_ENOUGH_ROWS = 16
_MOST_CHANNELS = 4096  # of a vocabulary, only the sum of the errors tells anything
_SCORE_SPREAD = 0.1
_TYPICAL_SHARE = 0.5


class Channels(NamedTuple):
    """One entry for each channel along an axis."""

    rows: int
    active: Array  # the rows in which the base is not zero
    low: Array
    high: Array
    candidate_low: Array
    candidate_high: Array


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
            found[axis] = Channels(len(a), np.count_nonzero(a, axis=0), *ends)
    return found


def collapsed(feeds: list[Channels]) -> list[int]:
    """Faint channels vanish in sound 8-bit models too, so a channel has to have mattered."""
    rows = sum(feed.rows for feed in feeds)
    if rows < _ENOUGH_ROWS or len({feed.low.size for feed in feeds}) > 1:
        return []
    low, high = np.min([f.low for f in feeds], 0), np.max([f.high for f in feeds], 0)
    lowest = np.min([feed.candidate_low for feed in feeds], 0)
    is_constant = lowest == np.max([feed.candidate_high for feed in feeds], 0)
    with np.errstate(all="ignore"):
        spread = np.nan_to_num(high - low, posinf=0)
    is_typical = spread >= _TYPICAL_SHARE * np.sqrt(np.mean(spread**2))
    # Among much larger values, a score that is never exactly zero matters however small it is.
    is_dense = np.sum([feed.active for feed in feeds], 0) == rows
    is_score = is_dense & (low >= 0) & (high <= 1)
    is_dwarfed = high.max() > 2 and (is_score | (high > 2)).all()
    matters = is_typical | (is_score & ((spread >= _SCORE_SPREAD) | is_dwarfed))
    return [int(channel) for channel in np.flatnonzero(is_constant & (spread > 0) & matters)]
