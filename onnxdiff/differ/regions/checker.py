"""Judges one region: plans it, runs it, and remembers the judgement for its repeats."""

from functools import cache, cached_property, partial

from onnxdiff.debugging import internal_error
from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.alignment.misfits import candidate_trace
from onnxdiff.differ.records import Status
from onnxdiff.differ.regions import coverage, judge, trial
from onnxdiff.differ.regions.plan import Manner, Plan, Planner
from onnxdiff.differ.regions.region import NO_VALID_INPUT, Judgement, Region
from onnxdiff.differ.regions.settings import Chooser, Setting, Settings, work
from onnxdiff.differ.regions.shrinking import Shrinking, shrinking
from onnxdiff.evaluate import runner
from onnxdiff.evaluate.control import Loops, is_loop
from onnxdiff.evaluate.ranges import ANY, Ranges
from onnxdiff.evaluate.shapes.sizing import Sizings
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.ir.graph import Op, Origin, Value
from onnxdiff.ir.refusals import DeclinedError, decline_unless
from onnxdiff.ir.traits import ENTER
from onnxdiff.words import names

_PLAINLY = Manner()
_MOST_OPS = 20_000
_WORTH_SHRINKING = 300_000  # work for one probe


class Checker:
    def __init__(self, match: Correspondence, sizings: Sizings, ranges: Ranges) -> None:
        self.ranges = ranges
        self.match, self.sizings, self.runner = match, sizings, sizings.tracer.runner
        self.planner, self._chooser = Planner(match, sizings, ranges), Chooser(match, sizings)
        self._faults = match.base.notes.faults | match.candidate.notes.faults
        self._judgements: dict[Plan, Judgement] = {}
        self.candidate_at = cache(partial(candidate_trace, match))  # a trace of the base

    def check(self, region: Region, manner: Manner = _PLAINLY) -> Judgement:
        """Never raises for what is in the models. What it cannot settle is unverified."""
        for op in region.ops if self._faults else ():
            for fault in filter(None, map(self._faults.get, op.sources)):
                return Judgement(Status.UNVERIFIED, fault, is_conditional=True)
        try:
            found = self._check(region, manner)
        except (DeclinedError, UnreadableError) as reason:
            found = Judgement(Status.UNVERIFIED, str(reason))
        except Exception as error:
            return Judgement(Status.UNVERIFIED, internal_error(error), is_conditional=True)
        is_open_to_a_run = found.status is Status.UNVERIFIED and not found.is_conditional
        return (
            found._replace(is_conditional=True) if is_open_to_a_run and _may_hide(region) else found
        )

    def on_its_own_weights(self, region: Region, manner: Manner = _PLAINLY) -> Judgement | None:
        """The real weights may keep values from a threshold, or make two sides agree."""
        found = self.check(region, manner._replace(frees_weights=False))
        return found if found.is_equivalent else None

    def _check(self, region: Region, manner: Manner) -> Judgement:
        """Tries any inputs first, which serves every layer alike, and then the reachable ones."""
        self._require_runnable(region)
        plan = self.planner.plan(region, manner)
        if (found := self._judged(plan)) is NO_VALID_INPUT:
            manner = manner._replace(checks_sizes=True)
            found = self._judged(self.planner.plan(region, manner))
        if not found.is_equivalent and not manner.bounds_floats and self._has_bounds(plan):
            return self._judged(self.planner.plan(region, manner._replace(bounds_floats=True)))
        return found

    def _require_runnable(self, region: Region) -> None:
        least = len(region.ops) * runner.WORK_PER_OP
        is_affordable = len(region.ops) <= _MOST_OPS and self.runner.afford(least)
        decline_unless(is_affordable, "over the work budget")
        if opaque := [op for op in region.ops if not self.runner.can_run(op)]:
            raise DeclinedError(
                f"no reference kernel for {names(op.sources[0].op for op in opaque)}"
            )
        ends = [value for cut in region.cuts for value in cut]
        for ops in region.sides if any(op.traits.is_control for op in region.ops) else ():
            loops = Loops(ops)
            is_whole = loops.are_whole and all(op in loops.bodies for op in ops if is_loop(op))
            is_whole &= not any(self.match.producers.get(end) in loops.inside for end in ends)
            decline_unless(is_whole, "it holds only a part of a loop")

    def _has_bounds(self, plan: Plan) -> bool:
        return any(self.ranges[v] != ANY for v in plan.ranges if v.dtype.is_float)

    def _judged(self, plan: Plan) -> Judgement:
        if (found := self._judgements.get(plan)) is None:
            found = self._judgements[plan] = self._run(plan)
        return found

    def _run(self, plan: Plan) -> Judgement:
        first = self._chooser.setting(plan, plan.traces[0])
        if parting := trial.shape_parting(plan, first):  # spares the search for more sizes
            return judge.of_parting(parting)
        settings = self._chooser.choose(plan, first)
        for setting in settings.tried:
            if parting := trial.shape_parting(plan, setting):
                return judge.of_parting(parting)._replace(lengths=judge.lengths(settings))
        return self._shrunk(plan, settings) or self._tried(
            plan, settings, settings.tried, Shrinking()
        )

    def _shrunk(self, plan: Plan, settings: Settings) -> Judgement | None:
        """None unless the judgement at shorter axes can stand for the real one."""
        real = settings.tried
        if settings.limits or not all(_has_results(plan, setting) for setting in real):
            return None
        if max(work(plan, setting) for setting in real) <= _WORTH_SHRINKING:
            return None
        if not (smaller := shrinking(settings.sides(plan), plan.constants.fixed_sizes())):
            return None
        small = [self._chooser.setting(plan, setting.base, smaller) for setting in real]
        if not all(_has_results(plan, setting) for setting in small):
            return None
        found = self._tried(plan, settings, small, smaller)
        is_hopeless = found.error is not None and plan.manner.explains is not None
        if found.is_equivalent or is_hopeless:
            return found
        is_too_large = work(plan, real[0]) > runner.TOTAL_WORK // 100
        # The search for a witness goes by the real sizes.
        return (
            found._replace(lead=found.lead and found.lead.at(real[0].base))
            if is_too_large
            else None
        )

    def _tried(
        self, plan: Plan, settings: Settings, tried: list[Setting], smaller: Shrinking
    ) -> Judgement:
        run = trial.Trial(plan, tried, smaller, self.sizings, settings.tried).run()
        return judge.judge(plan, settings, run, lambda: self.counts_from_the_left)

    @cached_property
    def counts_from_the_left(self) -> bool:
        """Whether the base adds a vector for each column, whatever the mask, as BERT does.

        Such a model gives other results for a text that is padded on the left, so no caller can.
        """
        trace, axis = self.sizings.usual[0], self.sizings.landmarks.sequence
        tokens = axis.size(trace.shapes) if axis and axis.input in trace.shapes else None

        def is_by_column(value: Value) -> bool:
            fact = trace[value] if value.origin is not Origin.DATA else None
            shape = fact.shape if fact and fact.dtype.is_float else ()
            return len(shape) in (2, 3) and shape[-2] == tokens and shape[-1] not in (1, tokens)

        sums = (op for op in self.match.base.ops if op.op == "Add" and op.origin is Origin.DATA)
        return any(is_by_column(value) for op in sums for value in op.operands)


def _has_results(plan: Plan, setting: Setting) -> bool:
    facts = [
        trace[value]
        for cut in plan.region.cuts
        for trace, value in zip(setting.traces, cut, strict=True)
    ]
    return all(facts)


def _may_hide(region: Region) -> bool:
    """Whether a region that could not be evaluated may differ only on inputs that a run lacks.

    That is so if an operator stays and its options change, or one side has a threshold of its own.
    """

    def steps(ops: list[Op]) -> set[object]:
        return {
            (op.kind, *(at.key if isinstance(at, Value) else at for at in found))
            for op in ops
            if op.origin is Origin.DATA and op.operands and op.op not in ("Cast", ENTER)
            if (found := coverage.thresholds(op)) and found != [0.0]
        }

    is_retuned = [op.op for op in region.base] == [op.op for op in region.candidate]
    return is_retuned or steps(region.base) != steps(region.candidate)
