"""Which axis of a model's inputs is the batch, the sequence, or the length of a KV cache."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnxdiff.inspection.ports import Port

type Shapes = dict[str, tuple[int, ...]]

_CACHE = re.compile(r"past|(key|value|kv|[kv])_?cache|cache_?(key|value|[kv]\b)", re.I)
_CROSS_ATTENTION = re.compile(r"encoder|cross", re.I)


class Axis(NamedTuple):
    input: str
    position: int

    @property
    def name(self) -> str:
        return f"{self.input}:{self.position}"

    def size(self, shapes: Mapping[str, Sequence[int]]) -> int:
        return shapes[self.input][self.position]


class Axes(NamedTuple):
    batch: Axis | None
    sequence: Axis | None
    past: Axis | None


def is_mask(port: Port) -> bool:
    return "mask" in port.name.lower()


def is_cross_attention(port: Port) -> bool:
    return bool(_CROSS_ATTENTION.search(port.name))


def is_cache(port: Port) -> bool:
    return len(port.shape or ()) >= 3 and bool(_CACHE.search(port.name))


def dynamic_axes(port: Port) -> list[Axis]:
    return [Axis(port.name, i) for i, dim in enumerate(port.shape or ()) if type(dim) is not int]


def find(inputs: Sequence[Port]) -> Axes:
    matrices = [port for port in inputs if len(port.shape or ()) >= 2]
    matrices.sort(key=lambda port: (is_cache(port), is_cross_attention(port), is_mask(port)))
    if not matrices:
        return Axes(None, None, None)
    dim = {axis: (p.shape or ())[axis.position] for p in matrices for axis in dynamic_axes(p)}
    named = (axis for axis in dim if "batch" in str(dim[axis]).lower())
    batch = next(named, None) or next((axis for axis in dim if axis.position == 0), None)

    def lengths(port: Port) -> list[Axis]:
        """Its dynamic axes, less the batch."""
        axes = dynamic_axes(port)
        if batch is None or dim[batch] is None:
            return [axis for axis in axes if axis.position > 0]
        return [axis for axis in axes if dim[axis] != dim[batch]]

    lead = matrices[0]
    caches = [p for p in matrices if is_cache(p) and not is_cross_attention(p) and p is not lead]
    past = next((lengths(port)[-1] for port in caches if lengths(port)), None)
    return Axes(batch, next(iter(lengths(lead)), Axis(lead.name, 1)), past)


class Buffer(NamedTuple):
    """A cache of fixed length, so that no axis of it says how full it is."""

    input: str
    room: int
    total: Axis | None  # of the mask, which spans the cached tokens and the new ones


def buffer(inputs: Sequence[Port]) -> Buffer | None:
    own = [port for port in inputs if not is_cross_attention(port)]
    cache = next((port for port in own if is_cache(port) and len(port.shape or ()) == 4), None)
    if not cache or type(room := (cache.shape or ())[-2]) is not int or find(inputs).past:
        return None
    masks = (Axis(port.name, 1) for port in own if is_mask(port) and len(port.shape or ()) == 2)
    return Buffer(cache.name, room, next(masks, None))


def cached_tokens(inputs: Sequence[Port], shapes: Mapping[str, Sequence[int]]) -> int:
    """Where no size tells, an even number of new tokens is a prompt, and others find it full."""
    _, sequence, past = find(inputs)
    if past or not sequence or not (fixed := buffer(inputs)):
        return past.size(shapes) if past else 0
    new = sequence.size(shapes)
    if fixed.total:
        return max(fixed.total.size(shapes) - new, 0)
    return fixed.room - new if new % 2 and 2 * new <= fixed.room else 0
