"""The constants of a region, as arrays for both sides."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from onnxdiff.differ.normalize.form import Value
from onnxdiff.differ.regions import probes
from onnxdiff.differ.weights import likeness
from onnxdiff.differ.weights.pairs import WeightPair
from onnxdiff.inspection.dtypes import Array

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

    If `is_general`, a paired weight is random instead. Then the result holds for any weights,
    and so for every layer of the same shape.
    """

    def __init__(
        self, base: list[Value], candidate: list[Value], pairs: PairsByKey, is_general: bool
    ) -> None:
        self._base, self._candidate = (
            [v for v in side if v.constant] for side in (base, candidate)
        )
        present = {value.key for value in self._base}
        keys = dict.fromkeys(value.key for value in self._candidate)
        self._pairs = [p for key in keys for p in pairs.get(key, ()) if p.base.value.key in present]
        places = Counter((p.candidate.value.key, p.candidate.span) for p in self._pairs)
        self._free: dict[Hashable, bool] = {}  # and whether its values are all positive
        for pair in self._pairs if is_general and max(places.values(), default=1) == 1 else ():
            if (view := pair.base.whole).dtype.is_float and view.size > likeness.SCALAR:
                self._free[pair.base.value.key] = bool((likeness.sample(view) > 0).all())

    @property
    def has_free_weights(self) -> bool:
        return bool(self._free)

    def signatures(self) -> dict[Value, Hashable]:
        """What the outcome can depend on, for each constant."""
        numbers = {key: number for number, key in enumerate(self._free)}
        found: dict[Value, Hashable] = {}
        for value in self._base:
            shape = value.constant and value.constant.shape
            is_free = value.key in numbers
            found[value] = (
                (numbers[value.key], shape, self._free[value.key]) if is_free else value.key
            )
        for value in self._candidate:
            pairs = [pair for pair in self._pairs if pair.candidate.value.key == value.key]
            parts = [
                (numbers.get(p.base.value.key, p.base.value.key), p.base[2:], p.candidate[2:])
                for p in pairs
            ]
            is_covered = (
                value.constant and sum(p.candidate.view.size for p in pairs) == value.constant.size
            )
            found[value] = (
                value.constant and value.constant.shape,
                *parts,
                None if is_covered else value.key,
            )
        return found

    def arrays(self) -> tuple[dict[Value, Array], dict[Value, Array]]:
        old: dict[Hashable, Array] = {}
        for seed, value in enumerate(self._base):
            if (view := value.constant) and value.key in self._free:
                values = probes.normal(view.shape, 100 + seed) * (
                    view.size**-0.25 if view.shape[1:] else 1
                )
                values = np.abs(values) + 0.5 if self._free[value.key] else values
                old.setdefault(value.key, values.astype(view.dtype.computed_as))
            elif view:
                old[value.key] = view.values()
        new = {
            v.key: np.array(v.constant.values(), order="C") for v in self._candidate if v.constant
        }
        for pair in self._pairs:
            source = pair.base.within(old[pair.base.value.key])
            pair.candidate.within(new[pair.candidate.value.key])[...] = source
        return {v: old[v.key] for v in self._base}, {v: new[v.key] for v in self._candidate}
