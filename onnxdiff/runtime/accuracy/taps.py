"""Tells the error that a node makes from the error that it only passes on.

The base is run with the candidate's inner values forced on it. Each node then has the same inputs
in both models, so what differs is its own error. Adding that error alone to an ordinary run of the
base shows what it costs at the outputs.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from math import prod

import numpy as np

from onnxdiff.evaluate.feeds import MASK_LEVEL
from onnxdiff.evaluate.feeds.axes import Axis, dynamic_axes
from onnxdiff.evaluate.feeds.roles import roles
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.accuracy import branches
from onnxdiff.runtime.accuracy.padding import Padding
from onnxdiff.runtime.accuracy.samples import relative_error
from onnxdiff.runtime.language.decoder import vocabulary
from onnxdiff.runtime.process.child import ModelError
from onnxdiff.runtime.process.requests import Edit, Tap, Values
from onnxdiff.runtime.process.session import Session

_FEW_TOKENS = 32


def start_forcing(base: Session, feed: Values, forced: Values) -> Callable[[], Values]:
    """Gives what the base computes for these tensors, if its nodes read the `forced` values."""
    taps = _taps(forced)
    base.start_loading(Edit(forced=taps, branch=branches.taken(base.model, feed)), optimized=False)

    def computed() -> Values:
        base.finish_loading()
        found = base.ask("run", feed | forced, [tap.computed for tap in taps])
        return {tap.tensor: found[tap.computed] for tap in taps}

    return computed


class TappedBase:
    """Starts to load at once. Errors can be added to the `tensors`, whose types matter."""

    def __init__(self, base: Session, feed: Values, tensors: Values, outputs: list[str]) -> None:
        self._base, self._feed, self._outputs = base, feed, outputs
        self._taps = {tap.tensor: tap for tap in _taps(tensors)}
        self._edit = Edit(taps=(*self._taps.values(),), branch=branches.taken(base.model, feed))
        self._padding, ports = Padding(base.model, feed), roles(base.model)
        self._batched = {n for n, r in ports.items() if Axis(n, 0) in dynamic_axes(r.port)}
        # A run on a few tokens is mostly the reading of weights, so trials are rows of one batch.
        ids = words.ids.port.name if (words := vocabulary(base.model)) else ""
        is_brief = ids in self._batched and prod(feed[ids].shape[:2]) <= _FEW_TOKENS
        self._is_batched = is_brief and not base.is_random
        self._start_loading()

    def output_errors(self, errors: Values) -> list[float]:
        """For each tensor, the largest relative error of an output when it alone has its error."""
        if self._is_batched:
            with suppress(ValueError, ModelError):  # unless the batch is another axis
                expected, *found = self._as_rows(errors)
                return [self._distance(expected, each) for each in found]
            self._is_batched = False
        runs = (self._run({self._taps[name].offset: error}) for name, error in errors.items())
        return [self._distance(self._expected, found) for found in runs]

    def _as_rows(self, errors: Values) -> list[Values]:
        """The outputs without any error, and then with each."""
        copies = len(errors) + 1
        changes = {name: np.concatenate([self._feed[name]] * copies) for name in self._batched}
        for place, (name, error) in enumerate(errors.items(), 1):
            rows = [error * (row == place) for row in range(copies)]
            changes[self._taps[name].offset] = np.concatenate(rows)
        parts = {name: np.split(value, copies) for name, value in self._run(changes).items()}
        return [{name: rows[row] for name, rows in parts.items()} for row in range(copies)]

    def _distance(self, expected: Values, found: Values) -> float:
        errors = (
            relative_error(value, found[output], self._padding)
            for output, value in expected.items()
            if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.any()
        )
        return max((1.0 if error is None else error for error in errors), default=0.0)

    @cached_property
    def _expected(self) -> Values:
        return self._run({})

    def _run(self, changes: Values) -> Values:
        self._base.finish_loading()
        outputs: Values = self._base.ask("run", self._feed | changes, self._outputs)
        if self._base.is_random:  # to draw the same numbers each time
            self._start_loading()
        return outputs

    def _start_loading(self) -> None:
        self._base.start_loading(
            self._edit._replace(runs_often=not self._is_batched), optimized=False
        )


def own_error(old: Array, new: Array) -> Array:
    """What to add to a tensor for `new`. Masked scores stay as they are."""
    with np.errstate(all="ignore"):
        error = np.where((old <= MASK_LEVEL) & (new <= MASK_LEVEL), 0, new - old)
    return np.asarray(error, new.dtype)


def _taps(values: Values) -> tuple[Tap, ...]:
    return tuple(Tap(name, dtypes.of_array(value).code) for name, value in values.items())
