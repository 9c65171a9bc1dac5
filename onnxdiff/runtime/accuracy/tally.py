"""One output over all feeds. Its size does not depend on theirs, but for a few numbers each."""

from array import array
from collections import Counter
from collections.abc import Sequence
from math import hypot, sqrt
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.accuracy.channels import Channels, merged
from onnxdiff.runtime.accuracy.means import Mean
from onnxdiff.runtime.accuracy.response import Excerpt
from onnxdiff.runtime.accuracy.samples import Sample
from onnxdiff.runtime.records import Measure

FEW_VALUES = 16
_MOST_EXCERPTS = 64
_MOST_VECTORS = 512


class Names(NamedTuple):
    """What the user calls a feed, and each row of its batch."""

    feed: str | None = None
    rows: Sequence[str] = ()


class Tally:
    def __init__(self) -> None:
        self.first: Sample | None = None
        self.reshaped: Sample | None = None  # the first with another shape, or another rank
        self.feeds = self.reshapings = self.count = self.nans = self.infinities = 0
        self.mismatches: int | None = None
        self.norm = self.max_error = 0.0
        self.means: dict[Measure, Mean] = {}
        self.prefill, self.cached = Mean(Measure.KL_DIVERGENCE), Mean(Measure.KL_DIVERGENCE)
        self.surprisal = np.zeros(3)
        self.are_classes = True
        self.classes: tuple[Counter[Any], Counter[Any]] = Counter(), Counter()
        self.rare = self.rare_kept = 0  # labels other than a feed's commonest
        self.channels: dict[int, Channels | None] = {}  # None if their number varies
        self.excerpts: list[Excerpt] = []
        self.vectors: list[Array] = []
        self._by_feed = array("d")

    def add(self, sample: Sample, names: Names, is_cached: bool = False) -> None:
        self.first = self.first or sample
        self.feeds += 1
        self.nans += sample.new_nans
        self.infinities += sample.new_infinities
        if sample.is_reshaped:
            self.reshapings += 1
            if not self.reshaped or len(sample.shape) != len(sample.candidate_shape):
                self.reshaped = sample
        if sample.count or sample.is_reshaped:
            cosine = np.nan if sample.cosine is None else sample.cosine
            distance = sample.distance if sample.mismatches is None else sample.mismatches
            self._by_feed.extend((sample.count, sample.norm, distance, cosine))
        if sample.is_reshaped or not sample.count:
            return
        self.count += sample.count
        self.norm = hypot(self.norm, sample.norm)
        self.max_error = max(self.max_error, sample.max_error)
        if sample.mismatches is not None:
            self.mismatches = (self.mismatches or 0) + sample.mismatches
            self.rare, self.rare_kept = self.rare + sample.rare, self.rare_kept + sample.rare_kept
        for axis, new in sample.channels.items():
            self.channels[axis] = merged(self.channels[axis], new) if axis in self.channels else new
        if sample.excerpt and len(self.excerpts) < _MOST_EXCERPTS:
            self.excerpts.append(sample.excerpt)
        self._add_scores(sample, names, is_cached)

    def _add_scores(self, sample: Sample, names: Names, is_cached: bool) -> None:
        scores = sample.scores
        self.are_classes &= scores.are_classes
        measures = {Measure.RELATIVE_ERROR: np.array([[sample.error]])} | scores.measures
        for measure, values in measures.items():
            if np.isnan(values).all():
                continue
            mean = self.means.setdefault(measure, Mean(measure))
            if len(values) == len(names.rows):
                mean.add(values, names.rows)
            else:
                mean.add(values.reshape(1, -1), [names.feed] if names.feed else ())
            if measure is Measure.KL_DIVERGENCE:
                (self.cached if is_cached else self.prefill).add(values)
        if scores.surprisal is not None:
            self.surprisal += scores.surprisal
        for total, counts in zip(self.classes, scores.classes or (), strict=False):
            total.update(counts)
        if scores.vectors is not None:
            self.vectors += list(scores.vectors.swapaxes(0, 1))[: _MOST_VECTORS - len(self.vectors)]

    @property
    def is_spoiled(self) -> bool:
        return bool(self.nans or self.infinities)

    def errors(self, alike: bool = False) -> Array:
        """The relative error on each feed that had values, or the share of mismatches.

        Another shape counts as 1, unless only those that are `alike` are wanted.
        """
        count, norm, distance, _ = np.array(self._by_feed).reshape(-1, 4).T
        usual = self.norm / sqrt(self.count) if self.norm else 1.0
        # A few values can all be near zero by chance, so they are held against the usual size.
        floor = np.where((count < FEW_VALUES) | (norm == 0), usual * np.sqrt(count), 0)
        scale = count if self.mismatches is not None else np.maximum(norm, floor)
        errors = np.divide(distance, scale, out=np.ones(len(count)), where=count > 0)
        return np.asarray(errors[count > 0] if alike else errors)

    def level(self, by_median: bool) -> tuple[float, float | None]:
        """The error that counts, and the cosine of the feed that has it."""
        if self.mismatches is not None:  # a feed may have only one label, so all are pooled
            return self.mismatches / self.count, None
        if not (errors := self.errors()).size:
            return 0.0, None
        feed = int(errors.argsort(kind="stable")[errors.size // 2 if by_median else -1])
        cosine = self._by_feed[4 * feed + 3]
        return float(errors[feed]), None if np.isnan(cosine) else cosine
