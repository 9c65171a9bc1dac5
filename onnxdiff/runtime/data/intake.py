"""Which of the base's inputs takes which of a preprocessor's arrays, whatever their names."""

from collections.abc import Collection, Mapping

import numpy as np

from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.feeds.roles import Meaning, Role, roles
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Port
from onnxdiff.runtime.data.feeds import fitted
from onnxdiff.runtime.process.requests import Values
from onnxdiff.words import code

_CONTENTS = ("input_ids", "pixel_values", "input_values", "input_features")
_MASKS = ("attention_mask", "pixel_mask")


class Intake:
    def __init__(self, base: Model, frozen: Mapping[str, int], carried: Collection[str]) -> None:
        self.base, self.carried = base, carried
        self.roles = [
            role._replace(port=_with_sizes(role.port, frozen))
            for role in roles(base).values()
            if not role.port.is_optional and role.port.name not in carried
        ]
        if not self.roles:
            raise OnnxdiffError(f"--inputs: {base.source.label} takes no input")
        self.main = max(self.roles, key=_prominence)  # takes the tokens, pixels or sound

    def fixed_size(self, axis: int) -> int | None:
        shape = self.main.port.shape or ()
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        return size if isinstance(size, int) else None

    def feed(self, arrays: Mapping[str, Array], label: str) -> Values:
        """`arrays` are for a batch of one, under the names that transformers gives them."""
        feed = {}
        for role in self.roles:
            if (array := self._source(role, arrays)) is None:
                raise OnnxdiffError(
                    f"{label}: gives nothing for the base's input {code(role.port.name)}, "
                    f"{role.port.type_text}. Make the feeds with `--inputs FILE.py:FUNCTION`."
                )
            is_widened = role.dtype.is_float and array.dtype.kind in "iu"
            feed[role.port.name] = _batched(array.astype(float) if is_widened else array, role.port)
        return fitted(feed, self.base, label, self.carried)

    def _source(self, role: Role, arrays: Mapping[str, Array]) -> Array | None:
        if role.port.name in arrays:
            return arrays[role.port.name]
        if role is self.main:
            return next((arrays[name] for name in _CONTENTS if name in arrays), None)
        if role.kind is Meaning.INDEX or "type" in role.port.name or "segment" in role.port.name:
            # A decoder beside the encoder reads the text again, as its own.
            return arrays.get("input_ids" if role.tables == self.main.tables else "token_type_ids")
        if (mask := next((arrays[name] for name in _MASKS if name in arrays), None)) is None:
            return None
        lengths = mask.sum(-1)
        return {
            Meaning.MASK: mask,
            Meaning.PADDING_MASK: 1 - mask,
            Meaning.LENGTHS: lengths[:, None] if len(role.port.shape or ()) == 2 else lengths,
            Meaning.POSITIONS: np.arange(mask.shape[-1])[None],
        }.get(role.kind)


def table_size(role: Role) -> int | None:
    """How many ids the input can take, if it is an index into a stored table."""
    return min((size for size in role.tables if isinstance(size, int) and size > 2), default=None)


def _prominence(role: Role) -> tuple[bool, bool, int, int]:
    is_content = role.kind in (Meaning.DATA, Meaning.INDEX)
    rank = len(role.port.shape or ())
    return role.port.name in _CONTENTS, is_content, table_size(role) or 0, rank


def _with_sizes(port: Port, frozen: Mapping[str, int]) -> Port:
    sizes = (frozen.get(f"{port.name}:{axis}", dim) for axis, dim in enumerate(port.shape or ()))
    return Port(port.name, port.dtype, port.shape and tuple(sizes))


def _batched(array: Array, port: Port) -> Array:
    """With no batch axis if the input has none, and with copies if its batch is fixed."""
    if port.shape is None:
        return array
    if len(port.shape) == array.ndim - 1:
        return np.asarray(array[0])
    if len(port.shape) == array.ndim + 1 and port.shape[1] == 1:  # one channel of sound
        array = array[:, None]
    return array.repeat(port.shape[0], 0) if port.shape and type(port.shape[0]) is int else array
