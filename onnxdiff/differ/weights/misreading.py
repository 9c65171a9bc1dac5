"""Finds changed weights that hold the base's very values, in a wrong way or a wrong place.

No training or pruning does that, so such a change cannot excuse an output that differs.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from onnxdiff.differ.records import Fault
from onnxdiff.differ.weights import stream
from onnxdiff.differ.weights.errors import Errors
from onnxdiff.differ.weights.likeness import SCALAR, distance
from onnxdiff.differ.weights.pairs import WeightPair
from onnxdiff.ir.graph import FlatGraph
from onnxdiff.ir.views.basic import Scaled, Transposed, View
from onnxdiff.ir.views.samples import sample
from onnxdiff.words import code

_SAME = 1e-5  # a relative error that float32 leaves


def mark(pairs: Sequence[WeightPair], base: FlatGraph) -> None:
    """Sets `is_misread`, and the cause."""
    changed = [
        (pair, pair.result)
        for pair in pairs
        if pair.result and pair.result.fault in (Fault.CHANGED, Fault.UNRELATED)
        if _is_plain(pair.base.view) and _is_plain(pair.candidate.view)
    ]
    shapes = {pair.base.view.shape for pair, _ in changed}
    views = (value.constant for op in (base.ops if changed else ()) for value in op.operands)
    others = {_look(v): v for v in views if v and v.shape in shapes and _is_plain(v)}
    for pair, result in changed:
        old, new = pair.base.view, pair.candidate.view
        for how, guess in _guesses(old, new, others):
            if _are_same(guess, new):
                pair.is_misread, result.fault = True, Fault.CHANGED
                result.cause = f"it is the base's{how}"
                break


def _is_plain(view: View) -> bool:
    return view.dtype.is_float and not view.is_lossy and view.size > SCALAR


def _look(view: View) -> Hashable:
    return view.shape, sample(view).tobytes()


def _guesses(old: View, new: View, others: Mapping[Hashable, View]) -> Iterator[tuple[str, View]]:
    was, now = sample(old), sample(new)
    if np.array_equal(was, now) or np.ptp(now) == 0:  # a few values changed, or all were reset
        return
    if other := others.get(_look(new)):
        yield f" {code(other.name)}", other
    if len(old.shape) == 2 and old.shape[0] == old.shape[1]:
        yield ", transposed", Transposed(old, (1, 0))
    if was.any():
        factor = np.vdot(was, now) / np.vdot(was, was)
        yield f", times {factor:.4g}", Scaled(old, np.full([1] * len(old.shape), factor), [])


def _are_same(guess: View, actual: View) -> bool:
    if distance(sample(guess), sample(actual)) > _SAME:
        return False
    (errors,) = stream.compare_all([(guess, actual)])
    return isinstance(errors, Errors) and errors.noise <= _SAME**2 * errors.signal
