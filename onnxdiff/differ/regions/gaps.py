"""How far apart two results are, beyond what rounding explains."""

from math import inf
from typing import NamedTuple

import numpy as np

from onnxdiff.differ.regions.probes import Probe
from onnxdiff.evaluate.feeds import MASK_LEVEL
from onnxdiff.inspection.dtypes import Array

_TOLERANCE = 2e-5  # of an element's size plus the typical one: float32 sums in another order
_TINY_NOISE = 5e-7  # tiny probes are for what amplifies them, and drown in other rounding
_NOISE_MARGIN = 8  # times what the base does to inputs that are off by a few roundings
_OFFSET = 256  # times the spread: values this far from zero are judged by their spread
_ROUNDINGS = 2e-6  # of such an offset: sixteen steps of float32
_WRONG_INTEGER = 0.1  # one is never an approximation, however many others agree
_SAMPLE = 4096


class Gap(NamedTuple):
    """`error` is 0 within tolerance, else the RMS relative error or a tenth of the worst."""

    error: float
    is_informative: bool = True
    is_exact: bool = False


class Strictness(NamedTuple):
    minds_nan: bool = False  # the base tests for it, so a NaN is a result like any other
    is_grown: bool = False  # so elements that stay the same must not drown those that differ


def gap(
    old: Array, new: Array, probe: Probe, strictness: Strictness, shaken: Array | None = None
) -> Gap:
    """Where the base gives NaN, the probe is as a rule outside its domain and anything will do.

    `shaken` is the base's result on nudged inputs.
    """
    if old.dtype.kind != "f" or new.dtype.kind != "f":
        share = float(np.mean(old != new)) if old.size else 0.0
        return Gap(max(share**0.5, _WRONG_INTEGER)) if share else Gap(0.0, is_exact=True)
    is_extreme = probe.magnitude > 1 or probe.offset > 0 or not probe.is_finite
    if strictness.minds_nan and not is_extreme and (np.isnan(old) & ~np.isnan(new)).any():
        return Gap(inf)
    counts = np.isfinite(old) if is_extreme else ~np.isnan(old)
    differs = counts & (old != new)
    if not differs.any():
        return Gap(0.0, bool(counts.any()) or not old.size, is_exact=True)
    was, now = old[differs].astype(np.float64), new[differs].astype(np.float64)
    if not (np.isfinite(was).all() and np.isfinite(now).all()):
        return Gap(inf)
    sample = _ordinary(old, probe)
    is_ordinary = probe.magnitude == 1 and probe.is_smooth
    typical = _median(np.abs(sample)) if sample.size else np.abs(now)
    if strictness.is_grown and is_ordinary:
        typical = np.minimum(typical, max(np.abs(was).max(), np.abs(now).max()))
    scale = np.abs(was) + typical
    allowed = _TOLERANCE * scale + (_TINY_NOISE if 0 < probe.magnitude < 1 else 0)
    if is_ordinary and sample.size > 2:
        centre = _median(sample)
        if 0 < _OFFSET * (spread := _median(np.abs(sample - centre))) < abs(centre):
            scale = np.minimum(scale, np.abs(was - centre) + spread + _ROUNDINGS * abs(centre))
            allowed = _TOLERANCE * scale + _ROUNDINGS * np.abs(was)
    if shaken is not None and shaken.shape == old.shape:
        noise = np.nan_to_num(np.abs(shaken[differs] - was))
        allowed += _NOISE_MARGIN * (noise.max() if is_extreme else noise + _median(noise))
    apart = np.abs(was - now)
    if (apart <= allowed).all():
        return Gap(0.0)
    errors = np.where(apart > allowed, apart / scale, 0)
    spread = float(np.sqrt(np.sum(errors**2) / np.count_nonzero(counts)))
    return Gap(max(spread, float(errors.max()) / 10))


def _ordinary(values: Array, probe: Probe) -> Array:
    """A sample that shows how large they typically are. Zeros and fills say nothing about that.

    Most scores of an attention can be masked, and beside a fill no error would be seen.
    """
    least_fill = -MASK_LEVEL * max(1, probe.magnitude**2, probe.offset)
    plain = values[(np.abs(values) < least_fill) & (values != 0)]
    found: Array = plain if plain.size else values[np.isfinite(values) & (values != 0)]
    return found[:: found.size // _SAMPLE + 1]


def _median(values: Array) -> float:
    """numpy's own imports its masked arrays."""
    return float(np.partition(values, values.size // 2)[values.size // 2])
