"""Two sessions, fed alike."""

from collections.abc import Iterable

from onnxdiff.inspection.ports import port
from onnxdiff.runtime.accuracy import samples
from onnxdiff.runtime.accuracy.padding import Padding
from onnxdiff.runtime.inputs.bridge import Bridge
from onnxdiff.runtime.inputs.synthetic import Ladder, LazyFeed
from onnxdiff.runtime.process.child import ModelError, StoppedError
from onnxdiff.runtime.process.requests import Edit, Values
from onnxdiff.runtime.process.session import Session

Samples = dict[str, list[samples.Sample]]  # for each output of the base, one for each feed


class Pair:
    def __init__(self, base: Session, candidate: Session, bridge: Bridge) -> None:
        self.base, self.candidate, self.bridge = base, candidate, bridge
        candidate.rival = base
        declared = {info.name: port(info) for info in base.model.proto.graph.output}
        self._ports = [declared[name] for name in bridge.outputs]

    def load(self, edits: tuple[Edit, Edit] = (Edit(), Edit()), optimized: bool = True) -> None:
        """Both at once. If both fail, the error is the base's."""
        self.base.start_loading(edits[0], optimized)
        self.candidate.start_loading(edits[1], optimized)
        self.finish_loading()

    def finish_loading(self) -> None:
        self.base.finish_loading()
        self.candidate.finish_loading()

    def find_feed(self, ladder: Ladder) -> tuple[LazyFeed, Values]:
        """The first feed that the base accepts, and its outputs. Else the first feed's error."""
        refusal = None
        for make in ladder:
            try:
                outputs = self._expected(make())
            except StoppedError:
                raise
            except ModelError as error:
                refusal = refusal or error
                continue
            if refusal and self.base.is_random:  # the failed runs drew random numbers
                self.load()
                outputs = self._expected(make())
            return make, outputs
        self.base.failed = True
        raise refusal or ModelError("has inputs that are too large to generate")

    def record(self, found: Samples, feed: Values, expected: Values) -> None:
        names = self.bridge.outputs
        actual = self.candidate.ask("run", self.bridge.feed(feed), list(names.values()))
        padding = Padding(self.base.model, feed)
        for each in self._ports:
            sample = samples.compare(expected[each.name], actual[names[each.name]], each, padding)
            found.setdefault(each.name, []).append(sample)

    def compare(self, feeds: Iterable[LazyFeed]) -> Samples:
        found: Samples = {}
        for feed in (make() for make in feeds):
            self.record(found, feed, self._expected(feed))
        return found

    def _expected(self, feed: Values) -> Values:
        outputs: Values = self.base.ask("run", feed, list(self.bridge.outputs))
        return outputs
