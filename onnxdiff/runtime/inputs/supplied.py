"""The user's data, as scripts."""

from collections.abc import Iterator
from functools import partial

from onnxdiff.inspection.model import Model
from onnxdiff.runtime.baseline import Baseline
from onnxdiff.runtime.data import reading
from onnxdiff.runtime.data.sample import Sample
from onnxdiff.runtime.inputs.bridge import Bridge
from onnxdiff.runtime.inputs.script import Script, single
from onnxdiff.runtime.inputs.streams import Stream
from onnxdiff.runtime.inputs.synthetic import Noise
from onnxdiff.runtime.process.requests import Values
from onnxdiff.runtime.records import InputKind

_LONGEST_STREAM = 512  # chunks, which are held together. The state then starts again.


class Data:
    kind, overstates = InputKind.DATA, 1.0

    def __init__(
        self, source: reading.Source, baseline: Baseline, candidate: Model, bridge: Bridge
    ) -> None:
        self._source, self._base, self._frozen = source, baseline.model, bridge.frozen_axes
        self._processor, self._stream = baseline.options.processor, Stream(baseline.model)
        noise = Noise(baseline, candidate, bridge)  # for what the data may lack
        self.left_padded, self.beyond, self.brief = noise.left_padded, noise.beyond, noise.brief

    def scripts(self) -> Iterator[Script]:
        if self._stream.carried:
            return self._streams()
        return (single(s.make, s.name)._replace(rows=s.rows) for s in self._samples())

    def timed(self) -> Script:
        return next(self.scripts())

    def _samples(self) -> Iterator[Sample]:
        return reading.samples(
            self._source, self._base, self._processor, self._frozen, self._stream.carried
        )

    def _streams(self) -> Iterator[Script]:
        """A feed that has a state starts a stream, and one without goes on with it."""
        name, feeds = "", list[Values]()
        for sample in self._samples():
            feed = sample.make()
            if feeds and (len(feeds) == _LONGEST_STREAM or feed.keys() & self._stream.carried):
                yield self._script(name, feeds)
                feeds = []
            name = name if feeds else sample.name
            feeds.append(feed)
        if feeds:
            yield self._script(name, feeds)

    def _script(self, name: str, feeds: list[Values]) -> Script:
        """A lone chunk is given twice, so that the state that it leaves has an effect to show."""
        return Script(partial(self._stream.steps, feeds if feeds[1:] else feeds * 2), name)
