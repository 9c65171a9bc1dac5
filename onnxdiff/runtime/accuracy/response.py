"""Whether an output still follows the input.

A trained classifier gives nearly the same logits for any noise image. A candidate that has lost
its input then has a small error, and only the part that varies shows the loss.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onnxdiff.inspection.dtypes import Array

_ROWS, _COLUMNS = 32, 256  # kept from each feed
_ENOUGH_VALUES = 16
_ENOUGH_IF_CONSTANT = 3
_LEAST_SPREAD = 0.01  # of the output's size: rounding may erase less than this


class Excerpt(NamedTuple):
    """The same few places in each row, from both models."""

    row_shape: tuple[int, ...]
    values: Array  # base and candidate, by row, by place


def excerpt(old: Array, new: Array, mask_level: float) -> Excerpt:
    rows = [array.reshape(len(array) if array.ndim else 1, -1)[:_ROWS] for array in (old, new)]
    places = np.arange(width := rows[0].shape[1])
    if width > _COLUMNS:
        places = np.random.default_rng(0).integers(0, width, _COLUMNS)
    values = np.array([each[:, places] for each in rows], np.float64)
    usable = (np.isfinite(values) & (values > mask_level)).all(0)
    return Excerpt(old.shape[1:], np.where(usable, values, 0))


def variation_kept(excerpts: Iterable[Excerpt]) -> float | None:
    """The correlation of the departures from the mean row, less if the candidate's are fainter.

    None if the base varies too little to tell.
    """
    alike = defaultdict(list)
    for each in excerpts:
        alike[each.row_shape].append(each.values)
    groups = [np.concatenate(group, axis=1) for group in alike.values()]
    is_constant = all((group[1] == group[1, :1]).all() for group in groups)
    enough = _ENOUGH_IF_CONSTANT if is_constant else _ENOUGH_VALUES
    if sum(group[0, 1:].size for group in groups) < enough:
        return None
    with np.errstate(all="ignore"):
        old, new = np.hstack([(g - g.mean(1, keepdims=True)).reshape(2, -1) for g in groups])
        if not old @ old > _LEAST_SPREAD**2 * sum(np.square(group[0]).sum() for group in groups):
            return None
        return max(0.0, float(old @ new / np.sqrt(old @ old) / np.sqrt(max(old @ old, new @ new))))
