"""Where in the model the error arises."""

from collections.abc import Callable
from contextlib import suppress
from itertools import batched
from math import hypot
from typing import NamedTuple

import numpy as np

from onnxdiff.differ.diff import Diff
from onnxdiff.differ.records import Checkpoint
from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.accuracy import branches, exclusions
from onnxdiff.runtime.accuracy.judge import Judge
from onnxdiff.runtime.accuracy.padding import Padding
from onnxdiff.runtime.accuracy.samples import relative_error
from onnxdiff.runtime.accuracy.taps import TappedBase, own_error, start_forcing
from onnxdiff.runtime.language.decoder import vocabulary
from onnxdiff.runtime.pair import Pair
from onnxdiff.runtime.process.child import ModelError
from onnxdiff.runtime.process.requests import Edit, Values
from onnxdiff.runtime.process.session import Session
from onnxdiff.runtime.records import LayerError

_MOST_BYTES = 512 << 20  # of inner tensors, from each model
_TRIALS = (12, 96)  # the least, and the most
# Of weights and inner tensors, over all trials. A limit in seconds would make the advice depend on
# the machine's load.
_BUDGET_BYTES = 12 << 30
_LANGUAGE_BYTES = 1 << 30  # its layers are many and alike


class Drift(NamedTuple):
    layers: list[LayerError]
    first_divergence: str | None
    nodes_to_exclude: list[str]


def locate(
    base: Session, pair: Pair, diff: Diff, judge: Judge, feed: Values, outputs: list[str]
) -> Drift:
    if not (points := diff.checkpoints()):
        return Drift([], None, [])
    narrowed = exclusions.narrowed_nodes(
        diff, points, pair.candidate.model, judge.tolerance.precision
    )
    expected, actual = _inner_values(
        base, pair, sorted(points, key=lambda p: p.node not in narrowed), feed
    )
    # The base goes into both workers: one finds each node's own error, the other what it costs.
    forced = _forcible(judge, expected, actual)
    forcing = start_forcing(base.moved_to(pair.candidate.child), feed, forced) if forced else dict
    suspects = {p.base: expected[p.base] for p in points if p.node in narrowed and p.base in actual}
    tapped = TappedBase(base, feed, suspects, outputs) if suspects else None
    padding, layers = Padding(base.model, feed), {}
    for point in points:
        name = point.base
        if (
            name in actual
            and (error := relative_error(expected[name], actual[name], padding)) is not None
        ):
            layers[name] = LayerError(
                tensor=name, node=point.node, op=point.op, relative_error=error, added_error=0.0
            )
    for point in points:  # for those that cannot be forced, the growth has to do
        if point.base in layers and point.base not in forced:
            before = [layers.get(points[index].base) for index in point.upstream]
            inherited = max((layer.relative_error for layer in before if layer), default=0.0)
            layers[point.base].added_error = max(0.0, layers[point.base].relative_error - inherited)
    with suppress(ModelError):
        computed = forcing()
        for name in computed.keys() & layers.keys():
            layers[name].added_error = relative_error(computed[name], forced[name], padding) or 0.0
        if tapped:
            erring = [layers[name] for name in suspects if name in computed and name in layers]
            budget = _LANGUAGE_BYTES if vocabulary(base.model) else _BUDGET_BYTES
            stored = base.model.storage.tensors
            work = sum(each.nbytes for each in (*stored, *expected.values()))
            count = int(np.clip(budget // max(work, 1), *_TRIALS))
            _try_out(tapped, erring, lambda name: own_error(computed[name], forced[name]), count)

    first = _first_divergence(points, layers, judge.tolerance.passes)
    # If all their errors together stay well within tolerance, the cause lies elsewhere.
    total = hypot(*(layer.output_error or 0 for layer in layers.values()))
    if total < judge.tolerance.passes / 4:
        return Drift(list(layers.values()), first, [])
    excluded = exclusions.worth_excluding(points, layers, narrowed, pair.candidate.model)
    return Drift(list(layers.values()), first, excluded)


def _inner_values(
    base: Session, pair: Pair, points: list[Checkpoint], feed: Values
) -> tuple[Values, Values]:
    """Both under the base's names. If they are too many to keep, the first points are kept."""
    sides = (base, feed), (pair.candidate, pair.bridge.feed(feed))
    taken = [branches.taken(session.model, values) for session, values in sides]
    old, new = map(branches.computed, (base.model, pair.candidate.model), taken, strict=True)
    names = {p.base: p.candidate for p in points if p.base in old and p.candidate in new}
    base.start_loading(Edit(tuple(names), branch=taken[0]), optimized=False)
    pair.candidate.load(Edit(tuple(names.values()), branch=taken[1]), optimized=False)
    base.finish_loading()
    wanted = list(dict.fromkeys(names.values()))
    answer = pair.candidate.start_asking("floats", sides[1][1], wanted, 2 * _MOST_BYTES)
    expected, actual = base.ask("floats", feed, list(names), _MOST_BYTES), answer()
    return expected, {name: actual[names[name]] for name in expected if names[name] in actual}


def _forcible(judge: Judge, expected: Values, actual: Values) -> Values:
    """The candidate's values that the base can take in place of its own."""
    alike = {name for name, value in actual.items() if value.shape == expected[name].shape}
    if len(alike) < len(actual):  # forcing the earlier values changes the sizes that follow
        alike -= judge.decisions.resized
    with np.errstate(over="ignore"):
        cast = {n: v.astype(expected[n].dtype, copy=False) for n, v in actual.items() if n in alike}
    return {
        n: v for n, v in cast.items() if np.isfinite(v).all() and np.isfinite(expected[n]).all()
    }


def _try_out(
    base: TappedBase, layers: list[LayerError], error_of: Callable[[str], Array], count: int
) -> None:
    """Trials take time, so the layers with the most error of their own go first."""
    waiting = sorted((x for x in layers if x.added_error), key=lambda layer: -layer.added_error)
    for turn in batched(waiting[:count], _TRIALS[0], strict=False):
        found = base.output_errors({layer.tensor: error_of(layer.tensor) for layer in turn})
        for layer, error in zip(turn, found, strict=True):
            layer.output_error = error


def _first_divergence(
    points: list[Checkpoint], layers: dict[str, LayerError], level: float
) -> str | None:
    """A mean near zero has a large relative error that nothing after it feels: that is skipped."""
    errors = [layers[p.base].relative_error if p.base in layers else None for p in points]
    felt: dict[int, float] = {}
    for point, error in zip(points, errors, strict=True):
        for index in point.upstream if error is not None else ():
            felt[index] = max(felt.get(index, 0.0), error or 0.0)
    beyond = [index for index, error in enumerate(errors) if error and error > level]
    lasting = [index for index in beyond if felt.get(index, np.inf) > level]
    return next((points[index].base for index in lasting or beyond), None)
