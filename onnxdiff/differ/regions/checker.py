"""Evaluates both sides of a region on the same probes."""

from collections.abc import Hashable, Iterator
from math import inf

import numpy as np

from onnxdiff.differ.normalize.form import Op, Role, Value
from onnxdiff.differ.records import Status
from onnxdiff.differ.regions import probes, runner
from onnxdiff.differ.regions.operands import Constants, PairsByKey
from onnxdiff.differ.regions.probes import PROBES, Probe
from onnxdiff.differ.regions.region import Outcome, Region
from onnxdiff.differ.regions.runner import Failure, Result
from onnxdiff.differ.regions.sizing import Sizing, Sizings
from onnxdiff.differ.regions.thresholds import thresholds
from onnxdiff.differ.regions.trace import Fact, Trace, Tracer
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.words import code, names

APPROXIMATE = 5e-3  # the tanh form of Gelu is at a tenth of this
EQUIVALENT = Outcome(Status.EQUIVALENT)
OVER_BUDGET = Outcome(Status.UNVERIFIED, "over the work budget")

_MOST_OPS = 20_000
_FEW_ELEMENTS = 64  # a region with smaller inputs is probed several times over
# With only these, one probe of distinct values shows where every element goes.
_MOVING = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Concat"}
_INDEXING = {"Gather", "GatherElements", "GatherND", "ScatterND", "ScatterElements"}
_PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "Einsum", "Attention"}


class _UnverifiedError(Exception):
    pass


class Checker:
    def __init__(self, tracer: Tracer, sizings: Sizings, candidate: Model, pairs: PairsByKey):
        self.tracer, self.runner, self.sizings = tracer, tracer.runner, sizings
        self._candidate, self._pairs = candidate, pairs
        self._outcomes: dict[Hashable, Outcome] = {}

    def check(self, region: Region, is_general: bool = True, rounds: bool = False) -> Outcome:
        """See `Constants` for `is_general`, and `Runner.evaluate` for `rounds`."""
        if opaque := [op for op in region.ops if not self.runner.can_run(op)]:
            ops = (op.sources[0].op if op.op.startswith("(") else op.op for op in opaque)
            return Outcome(Status.UNVERIFIED, f"no reference kernel for {names(ops)}")
        if len(region.ops) > _MOST_OPS or not self.runner.afford(
            len(region.ops) * runner.WORK_PER_OP
        ):
            return OVER_BUDGET
        try:
            with np.errstate(all="ignore"):
                trial = _Trial(self, region, self._pairs, is_general, rounds)
                if (key := trial.signature()) not in self._outcomes:
                    self._outcomes[key] = trial.outcome(self._candidate)
                return self._outcomes[key]
        except (_UnverifiedError, UnreadableError) as error:
            return Outcome(Status.UNVERIFIED, str(error))


def work_of(ops: list[Op], trace: Trace) -> int:
    """The work of one evaluation, or more than any budget if a tensor is too large."""
    work = 0
    for op in ops:
        operands, results = (
            [f.size for v in vs if (f := trace[v])] for vs in (op.operands, op.outputs)
        )
        if op.kind.role is Role.SHAPES:
            operands = []
        if max(operands + results, default=0) > runner.LARGEST_TENSOR:
            return runner.TOTAL_WORK
        work += runner.WORK_PER_OP + sum(operands + results)
        if any(product in op.op for product in _PRODUCTS) and operands[1:] and results:
            # Exact for a matrix product, and near enough for a convolution.
            work += (
                int((operands[0] * operands[1] * results[0]) ** 0.5)
                // runner.MULTIPLY_ADDS_PER_ELEMENT
            )
    return work


class _Trial:
    def __init__(
        self, checker: Checker, region: Region, pairs: PairsByKey, is_general: bool, rounds: bool
    ) -> None:
        self._checker, self._region, self._rounds = checker, region, rounds
        self._sizings = checker.sizings.all
        old, new = region.reads()
        self._constants = Constants(old, new, pairs, is_general)
        # Each value from outside, and the base's value whose probe it gets.
        self._inputs = {value: value for value in old if not value.constant}
        self._inputs |= {value: value.partner or value for value in new if not value.constant}
        self._drawn = list(dict.fromkeys(self._inputs.values()))
        for value in self._drawn:
            if not all(sizing.base[value] for sizing in self._sizings):
                raise _UnverifiedError(f"the shape of {code(value.name)} is not known")

    def signature(self) -> Hashable:
        known = self._constants.signatures()
        known |= {value: self._drawn.index(source) for value, source in self._inputs.items()}
        steps: list[Hashable] = []
        for op in self._region.ops:
            edges = [
                edge and (edge.dtype.code, edge.roundings if self._rounds else ())
                for edge in op.edges or ()
            ]
            steps.append((op.kind, *(value and known[value] for value in op.inputs), *edges))
            known |= {value: (len(steps), index) for index, value in enumerate(op.outputs)}
        facts = [(v.role, *(sizing.base[v] for sizing in self._sizings)) for v in self._drawn]
        cuts = [known[value] for cut in self._region.cuts for value in cut]
        return len(self._region.base), *steps, *facts, *cuts, *(v.dtype.code for v in self._inputs)

    def outcome(self, candidate: Model) -> Outcome:
        region = self._region
        traces = [self._traced(candidate, sizing) for sizing in self._sizings]
        plan = list(self._plan())
        pairs = zip(self._sizings, traces, strict=True)
        cost = max(work_of(region.base, s.base) + work_of(region.candidate, t) for s, t in pairs)
        held = sum(v.constant.size for side in region.reads() for v in side if v.constant)
        if held > runner.LIVE_ELEMENTS // 2 or not self._checker.runner.afford(cost * len(plan)):
            return OVER_BUDGET
        self._arrays = self._constants.arrays()
        worst, informed = 0.0, set()
        for seed, (sizing, probe) in enumerate(plan):
            outcome = self._try(sizing, probe, seed)
            if outcome and outcome.status is Status.DIFFERENT:
                return outcome
            if outcome:
                worst = max(worst, outcome.error or 0)
                informed.add(sizing.made_up)
        if len(informed) < len({sizing.made_up for sizing, _ in plan}):
            return Outcome(Status.UNVERIFIED, "no probe gave the base valid inputs")
        old = thresholds(region.base, [sizing.base for sizing in self._sizings])
        if untried := old ^ thresholds(region.candidate, traces):
            return Outcome(
                Status.UNVERIFIED, f"may differ where a dynamic axis reaches {min(untried)}"
            )
        return Outcome(Status.APPROXIMATE, error=worst) if worst else EQUIVALENT

    def _traced(self, candidate: Model, sizing: Sizing) -> Trace:
        tracer = self._checker.tracer
        trace = Trace(tracer, candidate, sizing.made_up)
        for value, source in self._inputs.items():
            if fact := sizing.base[source]:
                kind = value.dtype if value.dtype.bits else fact.dtype
                contents = None if fact.contents is None else fact.contents.astype(kind.computed_as)
                trace.facts[value] = tracer.fact(fact.shape, kind, contents, fact.is_assumed)
        trace.follow(self._region.candidate)
        return trace

    def _plan(self) -> Iterator[tuple[Sizing, Probe]]:
        first, *others = self._sizings
        facts = [fact for v in self._drawn if (fact := first.base[v]) and _is_probed(v, fact)]
        computing = [op for op in self._region.ops if op.outputs[0].role is Role.DATA]
        only_moves = all(op.op in _MOVING for op in computing) and all(
            f.dtype.is_float for f in facts
        )
        chosen = PROBES[:1] if only_moves or not facts else PROBES
        repeats = 8 if any(fact.size < _FEW_ELEMENTS for fact in facts) and len(chosen) > 1 else 1
        yield from ((first, probe) for probe in chosen * repeats)
        for sizing in others:
            if any(sizing.base[value] is not first.base[value] for value in self._drawn):
                yield from ((sizing, probe) for probe in chosen[:2])

    def _try(self, sizing: Sizing, probe: Probe, seed: int) -> Outcome | None:
        """None if the probe tells nothing, because the base does not accept it."""
        drawn = self._draw(sizing, probe, seed)
        before = self._evaluate(0, drawn)
        if any(isinstance(result, Failure) for result in before):
            return None
        is_assumed = any((fact := sizing.base[v]) and fact.is_assumed for v in self._drawn)
        gaps, shaken = [], None
        for index, (old, new) in enumerate(zip(before, self._evaluate(1, drawn), strict=True)):
            assert isinstance(old, np.ndarray)
            if isinstance(new, Failure) or old.shape != new.shape:
                return _mismatch(old, new, is_assumed)
            gaps.append(probes.gap(old, new, probe))
            if gaps[-1].error and not probe.hits_constants:
                shaken = shaken or self._evaluate(
                    0, {v: probes.nudged(a) for v, a in drawn.items()}
                )
                if isinstance(noisy := shaken[index], np.ndarray):
                    gaps[-1] = probes.gap(old, new, probe, noisy)
        if (error := max(gap.error for gap in gaps)) > APPROXIMATE:
            detail = f"relative error {error:.2g}" if error < inf else "NaN or infinity on one side"
            return Outcome(Status.DIFFERENT, detail, error if error < inf else None)
        return (
            Outcome(Status.APPROXIMATE, error=error)
            if all(g.is_informative for g in gaps)
            else None
        )

    def _draw(self, sizing: Sizing, probe: Probe, seed: int) -> dict[Value, Array]:
        ops, drawn = self._region.ops, {}
        tables = [
            (sizing.base[op.operands[0]], op.kind.attributes.get("axis", 0))
            for op in ops
            if op.op in _INDEXING
        ]
        rows = min((fact.shape[axis] for fact, axis in tables if fact and fact.shape), default=10)
        arrays = [array for side in self._arrays for array in side.values() if array.size == 1]
        numbers = [a.item() for a in arrays if a.dtype.kind in "fi"]
        numbers += [v for op in ops for v in op.kind.attributes.values() if isinstance(v, float)]
        constants = sorted({number for number in numbers if 1e-3 < abs(number) < 1e9})
        for index, value in enumerate(self._drawn):
            fact = sizing.base[value]
            assert fact
            if not fact.dtype.bits:
                raise _UnverifiedError(f"{code(value.name)} is not a numeric tensor")
            if fact.contents is not None:
                drawn[value] = (
                    fact.contents + seed % 3 if _is_probed(value, fact) else fact.contents
                )
            elif self._is_only_measured(value):
                drawn[value] = fact.stand_in()
            else:
                number = seed * len(self._drawn) + index
                drawn[value] = probes.draw(probe, fact.shape, fact.dtype, number, rows, constants)
        return drawn

    def _is_only_measured(self, source: Value) -> bool:
        ends = {value for value, origin in self._inputs.items() if origin is source}
        if not ends.isdisjoint(value for cut in self._region.cuts for value in cut):
            return False
        readers = (op for op in self._region.ops if not ends.isdisjoint(op.inputs))
        return all(op.kind.role is Role.SHAPES for op in readers)

    def _evaluate(self, side: int, drawn: dict[Value, Array]) -> list[Result]:
        given = dict(self._arrays[side])
        for value, source in self._inputs.items():
            array = drawn[source]
            given[value] = np.asarray(array, value.dtype.computed_as if value.dtype.bits else None)
        ops, wanted = (
            (self._region.base, self._region.candidate)[side],
            [cut[side] for cut in self._region.cuts],
        )
        return self._checker.runner.evaluate(ops, given, wanted, self._rounds)


def _is_probed(value: Value, fact: Fact) -> bool:
    return fact.contents is None or value.role is Role.DATA


def _mismatch(old: Array, new: Result, is_assumed: bool) -> Outcome:
    if isinstance(new, Failure):
        detail, is_certain = f"{code(new.op.op)} fails: {new.error}", new.is_certain
    else:
        detail, is_certain = f"shape {list(old.shape)} becomes {list(new.shape)}", True
    if is_assumed or not is_certain:
        raise _UnverifiedError(detail + (", at sizes that had to be guessed" if is_assumed else ""))
    return Outcome(Status.DIFFERENT, detail)
