"""Lowerings that turn a rearranged constant into a view of it."""

from collections.abc import Callable
from math import prod

from onnxdiff.ir.builder import Builder, Lowering
from onnxdiff.ir.call import Call
from onnxdiff.ir.graph import Value
from onnxdiff.ir.refusals import decline_unless
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views.basic import Sliced, View

_MOST_AXES = 64


def _numbers(call: Call, slot: int) -> list[int] | None:
    if call.given(slot) is None:
        return None
    view = call.view(slot)
    decline_unless(view.dtype.is_integer and view.size <= _MOST_AXES, "it is no list of axes")
    return [int(number) for number in call.view(slot).values().flat]


def _axis(axis: int, rank: int) -> int:
    decline_unless(-rank <= axis < rank, "an axis is out of range")
    return axis % rank


def _transpose(view: View, call: Call) -> View:
    return views.transposed(view, call.attribute("perm", tuple(range(len(view.shape)))[::-1]))


def _reshape(view: View, call: Call) -> View:
    copies_zeros = not call.attribute("allowzero", 0)
    target = enumerate(_numbers(call, 1) or [])
    shape = [
        view.shape[_axis(axis, len(view.shape))] if size == 0 and copies_zeros else size
        for axis, size in target
    ]
    if -1 in shape and all(shape):
        shape[shape.index(-1)] = view.size // -prod(shape)
    return views.reshaped(view, tuple(shape))


def _flatten(view: View, call: Call) -> View:
    axis = call.attribute("axis", 1)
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
    axes = [_axis(axis, len(view.shape)) for axis in axes or range(len(starts))]
    decline_unless(set(steps) <= {1}, "the slice has a step")
    decline_unless(len(starts) == len(ends) == len(set(axes)) == len(axes), "the lists do not fit")
    for start, end, axis in zip(starts, ends, axes, strict=True):
        kept = range(view.shape[axis])[start:end]
        view = Sliced(view, axis, kept.start, max(kept.start, kept.stop))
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
