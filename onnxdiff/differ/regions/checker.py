"""Decides whether a region can be evaluated, and remembers the outcome for its repeats."""

from collections.abc import Hashable

from onnxdiff.differ.records import Status
from onnxdiff.differ.regions.operands import Constants, PairsByKey
from onnxdiff.differ.regions.region import OVER_BUDGET, Outcome, Region
from onnxdiff.differ.regions.sizing import Sizings
from onnxdiff.differ.regions.trial import Manner, Trial, UnverifiedError
from onnxdiff.evaluate import runner
from onnxdiff.evaluate.facts import Tracer
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.ir.builder import NOT_APPLICABLE
from onnxdiff.ir.graph import ENTER, Op, Role
from onnxdiff.words import names

_MOST_OPS = 20_000
_MINDING_RANGES = ("Clip", "Min", "Max", "Greater", "Less", "Equal", "Hard", "Grid", "Roi", "Cast")


class Checker:
    def __init__(self, tracer: Tracer, sizings: Sizings, candidate: Model, pairs: PairsByKey):
        self.tracer, self.runner, self.sizings = tracer, tracer.runner, sizings
        self._candidate, self._pairs = candidate, pairs
        self._outcomes: dict[Hashable, Outcome] = {}

    def check(self, region: Region, manner: Manner = Manner.USUAL) -> Outcome:
        ops = region.ops
        if opaque := [op for op in ops if not self.runner.can_run(op)]:
            operators = (op.kind.attributes["of"] if op.op == ENTER else op.op for op in opaque)
            # An option of the same operator matters on some inputs, which a run may not have.
            is_retuned = [op.op for op in region.base] == [op.op for op in region.candidate]
            detail = f"no reference kernel for {names(operators)}"
            return Outcome(Status.UNVERIFIED, detail, is_conditional=is_retuned)
        if len(ops) > _MOST_OPS or not self.runner.afford(len(ops) * runner.WORK_PER_OP):
            return OVER_BUDGET
        try:
            is_general = manner is not Manner.ACTUAL_WEIGHTS and not any(map(_minds_ranges, ops))
            constants = Constants(region, self._pairs, is_general)
            trial = Trial(self.tracer, self._candidate, region, constants, self.sizings, manner)
            if (key := trial.signature()) not in self._outcomes:
                self._outcomes[key] = trial.outcome()
            return self._outcomes[key]
        except (UnverifiedError, UnreadableError) as error:
            return Outcome(Status.UNVERIFIED, str(error))
        except NOT_APPLICABLE:
            return Outcome(
                Status.UNVERIFIED, "a node has operands or attributes that are not valid"
            )


def _minds_ranges(op: Op) -> bool:
    """Whether it acts only on values in some range, which random weights might never reach."""
    return (
        op.outputs[0].role is Role.DATA
        and op.op.startswith(_MINDING_RANGES)
        and "Pool" not in op.op
    )
