"""Lowerings that turn a rearranged constant into a view of it."""

from collections.abc import Callable
from math import prod

from onnxdiff.ir.builder import Builder, Call, Lowering
from onnxdiff.ir.graph import Value
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views.basic import Sliced, View

_MOST_AXES = 64


def _numbers(call: Call, slot: int) -> list[int] | None:
    if call.given(slot) is None:
        return None
    if call.view(slot).size > _MOST_AXES:
        raise ValueError("too many axes")
    return [int(number) for number in call.view(slot).values().flat]


def _axis(axis: int, rank: int) -> int:
    return range(rank)[axis]


def _transpose(view: View, call: Call) -> View:
    return views.transposed(view, call.kind.attributes.get("perm", range(len(view.shape))[::-1]))


def _reshape(view: View, call: Call) -> View:
    copies_zeros = not call.kind.attributes["allowzero"]
    target = enumerate(_numbers(call, 1) or [])
    shape = [view.shape[axis] if size == 0 and copies_zeros else size for axis, size in target]
    if -1 in shape:
        shape[shape.index(-1)] = view.size // -prod(shape)
    return views.reshaped(view, tuple(shape))


def _flatten(view: View, call: Call) -> View:
    axis = call.kind.attributes["axis"]
    return views.reshaped(view, (prod(view.shape[:axis]), prod(view.shape[axis:])))


def _squeeze(view: View, call: Call) -> View:
    ones = [axis for axis, size in enumerate(view.shape) if size == 1]
    axes = {_axis(axis, len(view.shape)) for axis in _numbers(call, 1) or ones}
    return views.reshaped(view, tuple(n for axis, n in enumerate(view.shape) if axis not in axes))


def _unsqueeze(view: View, call: Call) -> View:
    shape, axes = list(view.shape), _numbers(call, 1) or []
    for axis in sorted(_axis(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return views.reshaped(view, tuple(shape))


def _slice(view: View, call: Call) -> View:
    starts, ends, axes, steps = (_numbers(call, slot) or [] for slot in (1, 2, 3, 4))
    if set(steps) - {1}:
        raise ValueError("the slice has a step")
    for start, end, axis in zip(starts, ends, axes or range(len(starts)), strict=True):
        kept = range(view.shape[axis])[start:end]
        view = Sliced(view, _axis(axis, len(view.shape)), kept.start, max(kept.start, kept.stop))
    return view


def _folding(rearrange: Callable[[View, Call], View]) -> Lowering:
    def lowering(builder: Builder, call: Call) -> list[Value] | None:
        view = call.input(0).constant
        if view is None or not view.dtype.bits or len(view.layers) > _MOST_AXES:
            return None
        return builder.fold(rearrange(view, call), call.names[0])

    return lowering


LOWERINGS = {
    "Transpose": _folding(_transpose),
    "Reshape": _folding(_reshape),
    "Flatten": _folding(_flatten),
    "Squeeze": _folding(_squeeze),
    "Unsqueeze": _folding(_unsqueeze),
    "Slice": _folding(_slice),
}
