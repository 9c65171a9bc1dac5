"""Calls the candidate as its contract now demands, so that one change is one finding."""

from collections.abc import Iterable

import numpy as np

from onnxdiff.differ.contract import Change, PortDiff
from onnxdiff.evaluate.feeds.roles import element_type
from onnxdiff.inspection.ports import Dim, Port
from onnxdiff.runtime.process.requests import Step, Values
from onnxdiff.words import names

_NEWLY_NEEDED = {Change.ADDED, Change.REQUIRED}
_RESHAPED = {Change.RANK, Change.RESIZED}


class Bridge:
    def __init__(self, ports: Iterable[PortDiff]) -> None:
        self._inputs = [diff for diff in ports if diff.side != "output"]
        outputs = [diff for diff in ports if diff.side == "output" and diff.base]
        self.outputs = {  # the base's names, and the candidate's
            diff.name: diff.candidate.name
            for diff in outputs
            if diff.candidate and _is_comparable(diff)
        }
        self.unmeasured = [diff.name for diff in outputs if diff.name not in self.outputs]

    @property
    def obstacle(self) -> str | None:
        """Why no feed can suit both models."""
        blocked = [
            diff.name
            for diff in self._inputs
            if diff.side == "input" and diff.candidate and not diff.candidate.is_optional
            if not (_NEWLY_NEEDED.isdisjoint(diff.changes) and _is_comparable(diff))
        ]
        if blocked:
            return f"needs {names(blocked)} in a form that the base's callers do not give"
        return None if self.outputs else "has none of the base's outputs"

    @property
    def frozen_axes(self) -> dict[str, int]:
        return {
            f"{diff.name}:{axis}": size
            for diff in self._inputs
            if diff.candidate and Change.FROZEN in diff.changes
            for axis in diff.axes
            if isinstance(size := (diff.candidate.shape or ())[axis], int)
        }

    def narrowed(self, inputs: list[Port]) -> list[Port]:
        """The base's inputs, with any rank or tie between axes that the candidate adds."""
        if not any({Change.TIED, Change.RANK_STATED} & {*diff.changes} for diff in self._inputs):
            return inputs
        shapes = {diff.name: diff.candidate.shape for diff in self._inputs if diff.candidate}
        return [
            Port(port.name, port.dtype, _merged(port, shapes.get(port.name))) for port in inputs
        ]

    def feed(self, values: Values) -> Values:
        return {
            diff.candidate.name: _converted(values[diff.name], diff.candidate)
            for diff in self._inputs
            if diff.candidate and diff.base and diff.name in values
        }

    def step(self, step: Step) -> Step:
        inputs = {diff.name: diff.candidate.name for diff in self._inputs if diff.candidate}
        keeps = {
            inputs[name]: self.outputs[output]
            for name, output in step.keeps.items()
            if name in inputs and output in self.outputs
        }
        return step._replace(feed=self.feed(step.feed), keeps=keeps)

    def carries(self, step: Step) -> bool:
        """Whether the candidate can feed back all that the base does."""
        return len(self.step(step._replace(feed={})).keeps) == len(step.keeps)


def _is_comparable(diff: PortDiff) -> bool:
    """A cast gets from float32 to float16, but not to quantized integers or to text."""
    if Change.DTYPE in diff.changes and diff.base and diff.candidate:
        old, new = element_type(diff.base.dtype), element_type(diff.candidate.dtype)
        is_nested = "(" in diff.base.dtype + diff.candidate.dtype
        if is_nested or old.is_float != new.is_float or not (old.bits and new.bits):
            return False
    return _RESHAPED.isdisjoint(diff.changes)


def _merged(port: Port, other: tuple[Dim, ...] | None) -> tuple[Dim, ...] | None:
    if port.shape is None or other is None:
        return port.shape if other is None else other
    return tuple(a if isinstance(a, int) else b for a, b in zip(port.shape, other, strict=True))


def _converted(value: object, port: Port) -> object:
    kind = element_type(port.dtype)
    if isinstance(value, np.ndarray) and kind.bits and value.dtype != object:
        with np.errstate(all="ignore"):
            return value.astype(kind.numpy, copy=False)
    return value
