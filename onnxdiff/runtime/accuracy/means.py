"""The running mean of a measure, how sure it is, and the samples that lower it most."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.records import Measure, SampleScore

_Z = 1.96  # standard errors to either side of a 95% interval
_NAMED = 5


class Mean:
    def __init__(self, measure: Measure) -> None:
        self.measure, self.count = measure, 0
        self.worst: list[SampleScore] = []
        self._total = self._squares = 0.0

    def add(self, values: Array, names: Sequence[str] = ()) -> None:
        """`values` is by row and frame, with NaN where there is none. `names` is by row."""
        known = ~np.isnan(values)
        self.count += int(known.sum())
        self._total += float(values[known].sum())
        self._squares += float(np.square(values[known]).sum())
        for name, row, is_known in zip(names, values, known, strict=False):
            if is_known.any() and self.measure.loss(value := float(row[is_known].mean())) > 0:
                self.worst.append(SampleScore(name, value))
        self.worst.sort(key=lambda sample: -self.measure.loss(sample.value))
        worst: dict[str, SampleScore] = {}
        for sample in self.worst:  # a stream gives its name to each of its chunks
            worst.setdefault(sample.name, sample)
        self.worst = list(worst.values())[:_NAMED]

    @property
    def value(self) -> float:
        return self._total / self.count

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's for a share, and else the normal one. Frames count as independent."""
        mean, count = self.value, self.count
        if self.measure is Measure.TOP1_AGREEMENT:
            pull = _Z**2 / count
            half = sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
            mean = (mean + pull / 2) / (1 + pull)
        else:
            half = _Z * sqrt(max(0.0, self._squares / count - mean**2) / max(count - 1, 1))
        low = mean - half if self.value < 0 else max(0.0, mean - half)
        high = min(1.0, mean + half) if self.measure.is_agreement else mean + half
        return min(low, self.value), max(high, self.value)  # rounding must not leave it outside

    @property
    def least_loss(self) -> float:
        """At the kinder end of the interval."""
        return min(map(self.measure.loss, self.interval))
