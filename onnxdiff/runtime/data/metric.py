"""The user's own measure of how well two models' outputs agree."""

from collections.abc import Callable
from copy import deepcopy
from inspect import signature
from pathlib import Path

import numpy as np

from onnxdiff.errors import OnnxdiffError
from onnxdiff.runtime.data.functions import UserFunction
from onnxdiff.runtime.process.requests import Values


class Metric:
    def __init__(self, source: Path | Callable[..., float]) -> None:
        self._function = UserFunction(source)
        self.name = self._function.name
        try:
            parameters = signature(self._function.call)
            self._extras = parameters.parameters.keys() & {"name", "inputs"}
            parameters.bind({}, {}, **dict.fromkeys(self._extras))
        except TypeError, ValueError:
            raise OnnxdiffError(
                f"{self._function.label}: a metric takes the outputs of both models, as "
                "`(base, candidate)`, and may also take `name` and `inputs`"
            ) from None

    def score(self, base: Values, candidate: Values, name: str, feed: Values) -> float:
        """Of one sample. It means something beside the score of the base against itself."""
        extras = {key: {"name": name, "inputs": feed}[key] for key in self._extras}
        with self._function.running(name):  # on copies, which it is free to change
            result = self._function.call(deepcopy(base), deepcopy(candidate), **deepcopy(extras))
        is_number = not isinstance(result, list | tuple) and np.asarray(result).dtype.kind in "biuf"
        score = float(np.asarray(result).item()) if is_number and np.size(result) == 1 else np.nan
        if not np.isfinite(score):
            raise OnnxdiffError(
                f"{self._function.label}, on {name}: returns {result!r:.60}, but a metric returns "
                "one finite number, or a bool"
            )
        return score
