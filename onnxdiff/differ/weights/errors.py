"""Sums up how two views differ, one tile at a time."""

from math import inf

import msgspec
import numpy as np

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.tensors import Box
from onnxdiff.ir.views.basic import View

FLOAT16_LIMITS = (10000.0, 65504.0)  # where converters clamp
_SAFE_RANGE = (1e-15, 1e15)  # whose squares float32 can sum


class Errors(msgspec.Struct, gc=False):
    """The sums leave out values that are not finite in either model."""

    signal: float = 0.0
    noise: float = 0.0
    largest: float = 0.0
    largest_error: float = 0.0
    unexplained: int = 0  # values further apart than the encodings allow
    shrunk: int = 0  # those of them that moved towards zero
    clamped: int = 0  # those of them that sit on a float16 limit
    new_nan: int = 0
    new_infinite: int = 0
    new_positive_infinite: int = 0
    not_finite_in_both: int = 0

    def add(self, other: Errors) -> None:
        for name in self.__struct_fields__:
            mine, theirs = getattr(self, name), getattr(other, name)
            setattr(self, name, max(mine, theirs) if "largest" in name else mine + theirs)

    @property
    def is_zero(self) -> bool:
        return not (self.largest_error or self.unexplained or self.new_nan or self.new_infinite)


def measure(base: View, candidate: View, box: Box) -> Errors:
    old, new = base.read(box), candidate.read(box)
    if not box:
        old, new = old.reshape(1), new.reshape(1)
    if not (base.dtype.is_float and candidate.dtype.is_float):
        return _exact(old, new)
    if not candidate.is_lossy and (energy := _energy_if_equal(old, new)) is not None:
        return Errors(signal=energy)
    errors, gap = Errors(), old - new
    errors.largest = max(float(old.max()), -float(old.min()))
    errors.largest_error = float(np.abs(gap, out=gap).max())
    if errors.largest_error == 0:
        errors.signal = _energy(old, errors.largest)
        return errors
    if not errors.largest_error < inf:
        old, new = _without_non_finite(old, new, errors)
        gap = np.abs(old - new)
        errors.largest, errors.largest_error = float(np.abs(old).max()), float(gap.max())
    errors.signal, errors.noise = _energy(old, errors.largest), _energy(gap, errors.largest_error)
    if box and candidate.covers(gap, errors.largest_error, box):
        return errors
    slack = base.slack(box) + candidate.slack(box)
    relative = base.relative_slack + candidate.relative_slack
    if dtypes.DOUBLE in (base.dtype, candidate.dtype) and base.dtype is not candidate.dtype:
        relative += float(np.finfo(np.float32).eps)
    allowed = np.abs(old)
    allowed *= relative
    allowed += np.nan_to_num(slack) if errors.new_nan else slack
    if (beyond := gap > allowed).any():
        was, now = old[beyond], new[beyond]
        smaller = (np.abs(now) < np.abs(was)) & (np.sign(now) != -np.sign(was))
        errors.unexplained, errors.shrunk = was.size, int(smaller.sum())
        errors.clamped = int((smaller & np.isin(np.abs(now), FLOAT16_LIMITS)).sum())
    return errors


def _energy_if_equal(old: Array, new: Array) -> float | None:
    """Most weights are unchanged, and two passes show it. A finite sum has only finite terms."""
    if old.flat[old.size // 2] != new.flat[old.size // 2] or not (old == new).all():
        return None
    flat = old.ravel("K")
    return energy if (energy := float(np.dot(flat, flat))) < inf else None


def _exact(old: Array, new: Array) -> Errors:
    """For integers, booleans, strings and complex numbers, which no encoding may change."""
    differs = (old != new) & ((old == old) | (new == new))
    errors = Errors(unexplained=int(np.count_nonzero(differs)))
    if old.dtype.kind in "iub" and new.dtype.kind in "iub":
        gap = np.abs(old[differs].astype(np.float64) - new[differs])
        errors.signal, errors.noise = _energy(old, inf), _energy(gap, inf)
        errors.largest_error = float(gap.max(initial=0))
    return errors


def _without_non_finite(old: Array, new: Array, errors: Errors) -> tuple[Array, Array]:
    was_finite, is_finite = np.isfinite(old), np.isfinite(new)
    same = (old == new) | (np.isnan(old) & np.isnan(new))
    errors.not_finite_in_both = int((same & ~was_finite).sum())
    errors.new_nan = int((np.isnan(new) & ~same).sum())
    errors.new_infinite = int((np.isinf(new) & ~same).sum())
    errors.new_positive_infinite = int((np.isposinf(new) & ~same).sum())
    # An infinity that became finite stands in as the largest number, so that it shows as a change.
    stand_in = np.nan_to_num(old, nan=1e38, posinf=1e38, neginf=-1e38).astype(np.float64)
    return np.where(is_finite, stand_in, 0), np.where(is_finite, new, 0)


def _energy(values: Array, largest: float) -> float:
    is_safe = _SAFE_RANGE[0] < largest < _SAFE_RANGE[1]
    flat = (values if is_safe else values.astype(np.float64)).ravel("K")
    return float(np.dot(flat, flat))
