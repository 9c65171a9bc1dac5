"""The inputs that say which tokens are real, and the positions whose results do not count."""

from collections.abc import Mapping

import numpy as np

from onnxdiff.evaluate import feeds
from onnxdiff.evaluate.feeds import Feed, Padding, axes
from onnxdiff.evaluate.feeds.roles import Meaning, roles
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Shape

_MASKS = (Meaning.MASK, Meaning.PADDING_MASK)
_LENGTHS = (Meaning.LENGTHS, Meaning.LAST_POSITIONS, Meaning.PAST_LENGTH, Meaning.TOTAL_LENGTH)


def inputs(model: Model) -> list[str]:
    """Masks and lengths. A mask of more than two axes can hold any pattern, so it is data."""
    return [
        name
        for name, role in roles(model).items()
        if role.kind in _LENGTHS or (role.kind in _MASKS and len(role.port.shape or ()) == 2)
    ]


def generate(model: Model, shapes: Mapping[str, Shape], padding: Padding) -> Feed:
    names = inputs(model)
    return feeds.generate(model, shapes, 0, padding=padding, only=names) if names else {}


def real_tokens(model: Model, feed: Feed) -> Array | None:
    """True for each token of each row that is not padding, if the model has such a mask."""
    for name in inputs(model):
        role = roles(model)[name]
        if name in feed and role.kind in _MASKS and not axes.is_cross_attention(role.port):
            return np.asarray(feed[name].astype(bool) == (role.kind is Meaning.MASK))
    return None


def as_before_at_padding(old: Array, new: Array, real: Array, new_tokens: int) -> Array:
    """A result at a padded token does not count, unless it is not finite, which would spread."""
    return np.where(counting(new.shape, real, new_tokens) | ~np.isfinite(new), new, old)


def counting(shape: Shape, real: Array, new_tokens: int) -> Array:
    """Which elements of a result belong to real tokens: all, if it has no axis of tokens.

    Such an axis is the last but one, or the second. It holds all tokens, or only the new ones.
    """
    rows = len(real)
    if len(shape) == 2 and shape[0] == rows * new_tokens != rows:
        return np.broadcast_to(real[:, -new_tokens:].reshape(-1, 1), shape)
    for axis in (len(shape) - 2, 1) if len(shape) > 1 and shape[0] == rows else ():
        if axis > 0 and shape[axis] in (new_tokens, real.shape[1]) and shape[axis] <= real.shape[1]:
            placed = [rows, *(shape[axis] if n == axis else 1 for n in range(1, len(shape)))]
            return np.broadcast_to(real[:, real.shape[1] - shape[axis] :].reshape(placed), shape)
    return np.ones(shape, bool)
