"""Inputs that a caller fills with the outputs of the call before: caches and recurrent state."""

import re
from collections.abc import Sequence

from onnxdiff.evaluate.feeds import axes
from onnxdiff.inspection.ports import Port

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_DIRECTIONS = {
    *("past", "prev", "previous", "init", "initial", "old", "in", "input"),
    *("present", "next", "new", "final", "updated", "out", "output", "n"),
}
_RECURRENT = re.compile(r"state|cache|hidden|cell|memory|(^|[_.])[hc]\d*($|[_.])", re.I)


def is_recurrent(port: Port) -> bool:
    """Its size is fixed, apart from the batch."""
    is_small = len(port.shape or ()) >= 2 and len(axes.dynamic_axes(port)) <= 1
    return is_small and "FLOAT" in port.dtype and bool(_RECURRENT.search(port.name))


def fed_back(inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[str, str]:
    """For each cache or state, the output that has its name but for words such as past and next."""
    by_stem = {_stem(port.name): port for port in outputs}
    return {
        port.name: output.name
        for port in inputs
        if axes.is_cache(port) or is_recurrent(port)
        if (output := by_stem.get(_stem(port.name))) and _fits(port, output)
    }


def empty_shape(port: Port, rows: int) -> tuple[int, ...]:
    """The first dynamic axis is the batch, and any other counts the tokens so far."""
    dynamic = [axis.position for axis in axes.dynamic_axes(port)]
    is_length = axes.is_cache(port) and len(dynamic) == 1 and dynamic[0] > 1
    batch = dynamic[0] if dynamic and not is_length else None
    shape = enumerate(port.shape or ())
    return tuple(d if isinstance(d, int) else rows if i == batch else 0 for i, d in shape)


def _stem(name: str) -> tuple[str, ...]:
    name = re.sub(r"^([hc])[n0]$", r"\1", re.sub(r"key_values?(?=[._]\d)", "", name))
    return tuple(word for word in map(str.lower, _WORD.findall(name)) if word not in _DIRECTIONS)


def _fits(port: Port, output: Port) -> bool:
    old, new = port.shape or (), output.shape or port.shape or ()
    return (port.dtype, len(old)) == (output.dtype, len(new)) and all(
        a == b for a, b in zip(old, new, strict=True) if isinstance(a, int) and isinstance(b, int)
    )
