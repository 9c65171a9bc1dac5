"""Models that take a chunk at a time and hand their state on, such as a speech detector."""

import numpy as np

from onnxdiff.evaluate.feeds import axes, state
from onnxdiff.evaluate.feeds.roles import roles
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import port
from onnxdiff.runtime.process.requests import Step, Values


class Stream:
    def __init__(self, base: Model) -> None:
        """`carried` is empty unless there are other inputs, and other outputs for it to show in."""
        self._roles = roles(base)
        inputs = [role.port for role in self._roles.values()]
        outputs = [port(info) for info in base.proto.graph.output]
        found = state.fed_back([p for p in inputs if state.is_recurrent(p)], outputs)
        has_others = len(found) < min(len(inputs), len(outputs))
        self.carried = found if has_others and not axes.find(inputs).past else {}
        self._batch = axes.find([p for p in inputs if p.name not in self.carried]).batch

    def steps(self, feeds: list[Values]) -> list[Step]:
        """The state starts as the first feed has it, or else at zero."""
        shapes = {name: np.shape(value) for name, value in feeds[0].items()}
        rows = self._batch.size(shapes) if self._batch else 1
        zeros = {
            name: np.zeros(state.empty_shape(role.port, rows), role.dtype.numpy)
            for name, role in self._roles.items()
            if name in self.carried and name not in feeds[0]
        }
        later = (Step(self.stateless(feed), self.carried, resumes=True) for feed in feeds[1:])
        return [Step(feeds[0] | zeros, self.carried), *later]

    def stateless(self, feed: Values) -> Values:
        return {name: value for name, value in feed.items() if name not in self.carried}
