"""Tells the error that a node makes from the error that it only passes on.

The base is run with the candidate's inner values forced on it. Each node then has the same inputs
in both models, so what differs is its own error. Adding that error alone to an ordinary run of the
base shows what it costs at the outputs.
"""

import numpy as np

from onnxdiff.inspection import dtypes
from onnxdiff.runtime.accuracy.branches import Branch
from onnxdiff.runtime.accuracy.padding import Padding
from onnxdiff.runtime.accuracy.samples import MASK_LEVEL, relative_error
from onnxdiff.runtime.process.requests import Edit, Tap, Values
from onnxdiff.runtime.process.session import Session


class TappedBase:
    def __init__(
        self, base: Session, feed: Values, forced: Values, outputs: list[str], branch: Branch
    ) -> None:
        """`forced` has the candidate's values, under the base's names and in the base's types."""
        self._base, self._forced, self._outputs = base, forced, outputs
        self._taps = {name: Tap(name, dtypes.of_array(v).code) for name, v in forced.items()}
        self._padding = Padding(base.model, feed)
        self._edit = Edit(taps=tuple(self._taps.values()), branch=branch)
        self._feed, forcing = feed, dict(feed)
        for name, tap in self._taps.items():
            forcing |= {tap.keep: np.zeros((), forced[name].dtype), tap.offset: forced[name]}
        base.load(self._edit, optimized=False)
        computed = base.ask("run", forcing, [tap.computed for tap in self._taps.values()])
        self._computed = {name: computed[tap.computed] for name, tap in self._taps.items()}
        self._expected = self._run({})

    def own_error(self, name: str) -> float:
        return relative_error(self._computed[name], self._forced[name], self._padding) or 0.0

    def output_error(self, name: str) -> float:
        """The largest relative error of an output, when only this tensor has its own error."""
        old, new = self._computed[name], self._forced[name]
        with np.errstate(all="ignore"):
            own = np.where((old <= MASK_LEVEL) & (new <= MASK_LEVEL), 0, new - old)
        found = self._run({self._taps[name].offset: np.asarray(own, new.dtype)})
        errors = (
            relative_error(value, found[output], self._padding)
            for output, value in self._expected.items()
            if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.any()
        )
        return max((1.0 if error is None else error for error in errors), default=0.0)

    def _run(self, changes: Values) -> Values:
        if self._base.is_random:  # to draw the same numbers each time
            self._base.load(self._edit, optimized=False)
        outputs: Values = self._base.ask("run", self._feed | changes, self._outputs)
        return outputs
