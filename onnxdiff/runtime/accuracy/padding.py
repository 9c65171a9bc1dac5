"""Which values stand for padded tokens. Callers discard those, and quantization ruins them."""

import numpy as np

from onnxdiff.evaluate.feeds import axes
from onnxdiff.evaluate.feeds.roles import Meaning, roles
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Dim
from onnxdiff.inspection.tensors import Shape
from onnxdiff.runtime.process.requests import Values


class Padding:
    def __init__(self, model: Model, feed: Values) -> None:
        found = roles(model)
        sequence = axes.find([role.port for role in found.values()]).sequence
        is_fed = sequence is not None and isinstance(feed.get(sequence.input), np.ndarray)
        length = feed[sequence.input].shape[sequence.position] if sequence and is_fed else 0
        self._masks: list[tuple[Array, bool]] = []  # true for tokens; whether its length is fixed
        self.is_leading = False
        for name, role in found.items():
            value = feed.get(name)
            if not isinstance(value, np.ndarray) or axes.is_cross_attention(role.port):
                continue
            if role.kind in (Meaning.MASK, Meaning.PADDING_MASK) and value.ndim == 2:
                tokens = value.astype(bool) ^ (role.kind is Meaning.PADDING_MASK)
                is_fixed = isinstance((role.port.shape or (None,))[-1], int)
                if tokens.any() and not tokens.all():
                    self.is_leading |= not tokens[:, 0].all()
                    # The new tokens come last, unless the mask has room to spare there.
                    self._masks += [(m, is_fixed) for m in (tokens, tokens[:, -length:]) if m.any()]

    def tokens(self, shape: Shape, declared: tuple[Dim, ...] | None = None) -> Array | None:
        """True where a tensor holds a real token's values, or None if it has no padded axis."""
        for mask, is_fixed in self._masks:
            rows, length = mask.shape
            if rows not in shape[:2]:
                continue
            batch = shape.index(rows)
            for axis in range(batch + 1, len(shape)):
                is_stated = declared is not None and len(declared) == len(shape)
                is_other = is_stated and isinstance((declared or ())[axis], int) and not is_fixed
                if shape[axis] == length and not is_other:
                    spread = [size if i in (batch, axis) else 1 for i, size in enumerate(shape)]
                    return np.broadcast_to(mask.reshape(spread), shape)
        return None
