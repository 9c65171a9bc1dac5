"""Decides whether a region can be evaluated, and remembers the outcome for its repeats."""

from collections.abc import Hashable

from onnxdiff.differ.normalize.builder import NOT_APPLICABLE
from onnxdiff.differ.normalize.form import ENTER, Op, Role
from onnxdiff.differ.records import Status
from onnxdiff.differ.regions import runner
from onnxdiff.differ.regions.operands import Constants, PairsByKey
from onnxdiff.differ.regions.region import OVER_BUDGET, Outcome, Region
from onnxdiff.differ.regions.sizing import Sizings
from onnxdiff.differ.regions.trace import Tracer
from onnxdiff.differ.regions.trial import Manner, Trial, UnverifiedError
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.words import names

_MOST_OPS = 20_000


class Checker:
    def __init__(self, tracer: Tracer, sizings: Sizings, candidate: Model, pairs: PairsByKey):
        self.tracer, self.runner, self.sizings = tracer, tracer.runner, sizings
        self._candidate, self._pairs = candidate, pairs
        self._outcomes: dict[Hashable, Outcome] = {}

    def check(self, region: Region, manner: Manner = Manner.USUAL) -> Outcome:
        ops = region.ops
        if opaque := [op for op in ops if not self.runner.can_run(op)]:
            operators = (op.kind.attributes["of"] if op.op == ENTER else op.op for op in opaque)
            return Outcome(Status.UNVERIFIED, f"no reference kernel for {names(operators)}")
        if len(ops) > _MOST_OPS or not self.runner.afford(len(ops) * runner.WORK_PER_OP):
            return OVER_BUDGET
        sizings = self.sizings.many if any(map(_rounds_a_size, ops)) else self.sizings.two
        try:
            constants = Constants(region, self._pairs, manner is not Manner.ACTUAL_WEIGHTS)
            trial = Trial(self.tracer, self._candidate, region, constants, sizings, manner)
            if (key := trial.signature()) not in self._outcomes:
                self._outcomes[key] = trial.outcome()
            return self._outcomes[key]
        except (UnverifiedError, UnreadableError) as error:
            return Outcome(Status.UNVERIFIED, str(error))
        except NOT_APPLICABLE:
            return Outcome(
                Status.UNVERIFIED, "a node has operands or attributes that are not valid"
            )


def _rounds_a_size(op: Op) -> bool:
    """Two sizes can have the same remainder, so such an op is tried at more."""
    if op.outputs[0].role is Role.SHAPES:
        return op.op in ("Floor", "Ceil", "Round", "Mod") or (
            op.op == "Div" and op.outputs[0].dtype.is_integer
        )
    return "strides" in op.kind.attributes
