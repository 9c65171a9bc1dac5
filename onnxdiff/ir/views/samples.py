"""A few values of a constant, to tell it from others without reading it all."""

from functools import cache

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.tensors import Box, Shape, extent
from onnxdiff.ir.views.basic import View

_SAMPLE = 128
_CLAMP = 1e4  # the lowest limit that a float16 converter imposes


@cache
def sample_box(shape: Shape) -> Box:
    """A block in the middle, since the first rows are often padding."""
    lengths, remaining = {}, float(_SAMPLE)
    for done, axis in enumerate(sorted(range(len(shape)), key=shape.__getitem__)):
        lengths[axis] = min(shape[axis], max(1, round(remaining ** (1 / (len(shape) - done)))))
        remaining /= max(lengths[axis], 1)
    starts = [(size - lengths[axis]) // 2 for axis, size in enumerate(shape)]
    return tuple(slice(start, start + lengths[axis]) for axis, start in enumerate(starts))


def sample(view: View) -> Array:
    """The caller must not write to it."""
    if not hasattr(view, "sampled"):
        view.sampled = _read_sample(view)
    return view.sampled


def _read_sample(view: View) -> Array:
    box = sample_box(view.shape)
    try:
        if view.dtype.is_number:
            return np.fmax(np.fmin(view.read(box).astype(np.float64), _CLAMP), -_CLAMP)
    except UnreadableError:
        pass  # reported when the values are compared
    return np.zeros(extent(box))
