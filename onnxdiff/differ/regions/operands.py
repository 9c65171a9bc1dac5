"""The constants of a region, as arrays for both sides."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from math import prod

import numpy as np

from onnxdiff.differ.regions import probes
from onnxdiff.differ.regions.region import Region
from onnxdiff.differ.regions.shrinking import Shrinking
from onnxdiff.differ.weights import likeness
from onnxdiff.differ.weights.pairs import WeightPair, is_parameter
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.graph import Value
from onnxdiff.ir.views.basic import View
from onnxdiff.ir.views.samples import sample

PairsByKey = dict[Hashable, list[WeightPair]]


def agreeing(pairs: Iterable[WeightPair]) -> PairsByKey:
    """By the key of the candidate's constant."""
    found: dict[Hashable, dict[Hashable, WeightPair]] = defaultdict(dict)
    for pair in pairs:
        if pair.agrees:
            found[pair.candidate.value.key][pair.base.value.key, pair.candidate.span] = pair
    return {key: list(distinct.values()) for key, distinct in found.items()}


class Constants:
    """Both sides get the base's values for a paired weight, so that its encoding drops out.

    If `is_general`, a paired weight is free: it gets random values instead. Then the outcome holds
    for any weights, and so for every layer of the same shape.
    """

    def __init__(self, region: Region, pairs: PairsByKey, is_general: bool) -> None:
        self.views = [{v: v.constant for v in side if v.constant} for side in region.reads()]
        present = {value.key for value in self.views[0]}
        self._pairs = {
            value.key: [pair for pair in pairs.get(value.key, ()) if pair.base.value.key in present]
            for value in self.views[1]
        }
        self._free: dict[Hashable, bool] = {}  # by the base's key: whether it is all positive
        is_one_to_one = all(
            len({pair.candidate.span for pair in group}) == len(group)
            for group in self._pairs.values()
        )
        for group in self._pairs.values() if is_general and is_one_to_one else ():
            for view, key in ((pair.base.whole, pair.base.value.key) for pair in group):
                if view.dtype.is_float and view.size > likeness.SCALAR:
                    self._free[key] = bool((sample(view) > 0).all())

    def signatures(self) -> dict[Value, Hashable]:
        """What the outcome can depend on, for each constant."""
        free = {key: (number, self._free[key]) for number, key in enumerate(self._free)}
        found: dict[Value, Hashable] = {
            value: (view.shape, free.get(value.key, value.key))
            for value, view in self.views[0].items()
        }
        for value, view in self.views[1].items():
            sources = [
                (free.get(p.base.value.key, p.base.value.key), p.base.how, p.candidate.how)
                for p in self._pairs[value.key]
            ]
            found[value] = view.shape, *sources, self._is_covered(value, view) or value.key
        return found

    def twin(self, value: Value) -> Hashable:
        """The same for a constant of the base and a whole one of the candidate that agrees."""
        pairs = self._pairs.get(value.key, []) if value in self.views[1] else []
        is_whole = len(pairs) == 1 and not pairs[0].base.span and not pairs[0].candidate.span
        return pairs[0].base.value.key if is_whole else value.key

    def fixed_sizes(self) -> set[int]:
        """The sizes that must stay as they are, because actual values or slices have them."""
        pairs = [pair for group in self._pairs.values() for pair in group]
        sliced = [pair for pair in pairs if pair.base.span or pair.candidate.span]
        views = [part.whole for pair in sliced for part in (pair.base, pair.candidate)]
        views += [view for value, view in self.views[0].items() if value.key not in self._free]
        views += [
            view for value, view in self.views[1].items() if not self._is_covered(value, view)
        ]
        return {size for view in views for size in view.shape}

    def elements(self, smaller: Shrinking) -> int:
        return sum(prod(smaller.shape(view.shape)) for side in self.views for view in side.values())

    def arrays(self, smaller: Shrinking) -> list[dict[Value, Array]]:
        old: dict[Hashable, Array] = {}
        for seed, (value, view) in enumerate(self.views[0].items()):
            if value.key not in self._free:
                old[value.key] = _actual(view, smaller)
            elif value.key not in old:
                drawn = probes.normal(smaller.shape(view.shape), 100 + seed)
                drawn = drawn * drawn.size**-0.25 if drawn.ndim > 1 else drawn
                drawn = np.abs(drawn) + 0.5 if self._free[value.key] else drawn
                old[value.key] = drawn.astype(view.dtype.computed_as)
        new = {}
        for value, view in self.views[1].items():
            if self._is_covered(value, view):
                new[value] = np.empty(smaller.shape(view.shape), view.dtype.computed_as)
            else:
                new[value] = np.array(_actual(view, smaller))
            for pair in self._pairs[value.key]:
                pair.candidate.within(new[value])[...] = pair.base.within(old[pair.base.value.key])
        return [{value: old[value.key] for value in self.views[0]}, new]

    def _is_covered(self, value: Value, view: View) -> bool:
        """Whether all of the candidate's constant is taken from the base's."""
        spans = {pair.candidate.span for pair in self._pairs[value.key]}
        if None in spans or len({span[0] for span in spans if span}) != 1:
            return None in spans
        axes, starts, stops = zip(*sorted(filter(None, spans)), strict=True)
        return (0, *stops) == (*starts, view.shape[axes[0]])


def _actual(view: View, smaller: Shrinking) -> Array:
    return smaller.numbers(view.values()) if is_parameter(view) else view.values()
