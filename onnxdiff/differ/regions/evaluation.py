"""Evaluates one side of a region, for probe after probe."""

from collections.abc import Container, Sequence

import numpy as np

from onnxdiff.differ.regions.plan import Plan
from onnxdiff.differ.regions.prober import Drawn
from onnxdiff.evaluate.results import Result
from onnxdiff.evaluate.runner import Operand, Runner, Watcher
from onnxdiff.ir.graph import Op, Value

type Given = dict[Value, Operand]


class Evaluation:
    """At one set of sizes. Probes change only the `varying` ones of the base's values.

    Much of a region is arithmetic on sizes and constants, and that is evaluated once.
    """

    def __init__(
        self,
        plan: Plan,
        side: int,
        constants: Given,
        varying: Container[Value],
        runner: Runner,
        watch: Watcher,
    ) -> None:
        self._plan, self._constants, self._runner, self._watch = plan, constants, runner, watch
        self._ops, self._wanted = plan.region.sides[side], plan.region.results(side)
        changing = {value for value, source in plan.inputs.items() if source in varying}
        self._steady, self._rest = _split(self._ops, changing)
        self._known: Given | None = None

    def results(self, drawn: Drawn) -> list[Result]:
        given = self._given(drawn)
        if self._known is None:
            read = {value for op in self._rest for value in op.inputs}.union(self._wanted)
            needed = [value for op in self._steady for value in op.outputs if value in read]
            self._known = dict(zip(needed, self._run(self._steady, given, needed), strict=True))
        return self._run(self._rest, given | self._known, self._wanted)

    def in_float64(self, drawn: Drawn) -> list[Result]:
        given = {value: _widened(operand) for value, operand in self._given(drawn).items()}
        return self._runner.evaluate(self._ops, given, self._wanted)

    def _run(self, ops: Sequence[Op], given: Given, wanted: Sequence[Value]) -> list[Result]:
        rounds = self._plan.manner.rounds
        return self._runner.evaluate(ops, given, wanted, rounds=rounds, watch=self._watch)

    def _given(self, drawn: Drawn) -> Given:
        given = dict(self._constants)
        for value, source in self._plan.inputs.items():
            is_typed = value.dtype.bits and drawn[source].dtype != object
            given[value] = np.asarray(drawn[source], value.dtype.computed_as if is_typed else None)
        return given


def _split(ops: Sequence[Op], changing: set[Value]) -> tuple[list[Op], Sequence[Op]]:
    """The ops whose results are the same for every probe, and the others."""
    if any(op.traits.is_control for op in ops):
        return [], ops
    steady, rest, computed = [], [], set[Value]()
    for op in ops:
        # No probe changes the shape of an input.
        if computed.isdisjoint(op.inputs) and (
            op.traits.measures or changing.isdisjoint(op.inputs)
        ):
            steady.append(op)
        else:
            rest.append(op)
            computed.update(op.outputs)
    return steady, rest


def _widened(operand: Operand) -> Operand:
    is_float = isinstance(operand, np.ndarray) and operand.dtype.kind == "f"
    return np.asarray(operand, np.float64) if is_float else operand
