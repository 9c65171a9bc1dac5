"""Evaluates both sides of one region on the same probes."""

from collections.abc import Hashable, Iterator
from enum import Enum
from math import inf
from typing import NamedTuple

import numpy as np

from onnxdiff.differ.records import Status
from onnxdiff.differ.regions import blind_spots, probes
from onnxdiff.differ.regions.blind_spots import Side
from onnxdiff.differ.regions.operands import Constants
from onnxdiff.differ.regions.probes import PROBES, Probe
from onnxdiff.differ.regions.region import EQUIVALENT, OVER_BUDGET, Outcome, Region
from onnxdiff.differ.regions.shrinking import Shrinking, shrinking
from onnxdiff.differ.regions.sizing import Sizing, Sizings
from onnxdiff.evaluate import runner
from onnxdiff.evaluate.facts import Fact, Tracer
from onnxdiff.evaluate.runner import Failure, Result
from onnxdiff.evaluate.trace import Trace
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.ir.graph import INDEXING, Role, Value
from onnxdiff.words import code

APPROXIMATE = 5e-3  # the tanh form of Gelu is at a tenth of this

_WORTH_SHRINKING = 300_000  # work for one probe
_FEW_ELEMENTS = 16  # a region with a smaller input is probed several times over
# With only these, one probe of distinct values shows where every element goes.
_MOVING = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Concat"}
_GUARDS = {"IsNaN", "IsInf", "Where", "Min", "Max", "Clip"}


class Manner(Enum):
    USUAL = "with free weights, and edges that lose no precision"
    TENTATIVE = "as usual, but only equivalence is of interest"
    ACTUAL_WEIGHTS = "with the base's own weights"
    ROUNDING = "with edges that round as they do in the models"


class UnverifiedError(Exception):
    pass


class _Setting(NamedTuple):
    """Both sides at one set of sizes."""

    base: Trace
    candidate: Trace


class Trial:
    def __init__(
        self,
        tracer: Tracer,
        candidate: Model,
        region: Region,
        constants: Constants,
        sizings: Sizings,
        manner: Manner,
    ) -> None:
        self._tracer, self._candidate, self._region = tracer, candidate, region
        self._constants, self._manner = constants, manner
        self._sizings, self._choice = sizings.usual, sizings
        kept = set(self._sizings[0].base.model.overridable_inputs)
        self._overridable = kept.intersection(candidate.overridable_inputs)
        old, new = region.reads()
        # Each value from outside, and the base's value whose probe it gets.
        self._inputs = {value: value for value in old if not value.constant}
        self._inputs |= {value: value.partner or value for value in new if not value.constant}
        self._drawn = list(dict.fromkeys(self._inputs.values()))
        for value in self._drawn:
            if not all(sizing.base[value] for sizing in self._sizings):
                raise UnverifiedError(f"the shape of {code(value.name)} is not known")

    def signature(self) -> Hashable:
        """Equal for regions that must have the same outcome."""
        known = self._constants.signatures()
        numbers = {value: number for number, value in enumerate(self._drawn)}
        known |= {v: (numbers[source], v.dtype.code) for v, source in self._inputs.items()}
        steps: list[Hashable] = []
        for op in self._region.ops:
            edges = [edge.dtype.code for edge in op.edges or () if edge]
            roundings = map(op.roundings, range(len(op.inputs)))
            steps += [op.kind, *(value and known[value] for value in op.inputs), *edges]
            steps += roundings if self._manner is Manner.ROUNDING else ()
            known |= {value: (len(steps), index, op.kind) for index, value in enumerate(op.outputs)}
        facts = [(v.role, *(sizing.base[v] for sizing in self._sizings)) for v in self._drawn]
        cuts = [known[value] for cut in self._region.cuts for value in cut]
        views = (view for side in self._constants.views for view in side.values())
        flags = [op.is_conditional for op in self._region.ops]
        flags += [view.name in self._overridable for view in views] if self._overridable else []
        return self._manner, len(self._region.base), *steps, *facts, *cuts, *flags

    def outcome(self) -> Outcome:
        real = [self._setting(sizing, Shrinking()) for sizing in self._sizings]
        states_a_shape = any(op.op == "Reshape" and not op.partner for op in self._region.candidate)
        is_sensitive = any(map(blind_spots.is_size_sensitive, self._sides(real)))
        if is_sensitive or (states_a_shape and self._choice.hide_an_axis):
            more = self._choice.many[len(real) :]
            more = [sizing for sizing in more if all(sizing.base[v] for v in self._drawn)]
            self._sizings = self._sizings + more
            real += [self._setting(sizing, Shrinking()) for sizing in more]
        shapes = [(s.base[old], s.candidate[new]) for s in real for old, new in self._region.cuts]
        for old, new in shapes:
            if old and new and old.shape != new.shape and not (old.is_assumed or new.is_assumed):
                return _misshapen(old.shape, new.shape)
        found = None
        if all(map(all, shapes)) and max(map(self._work, real)) > _WORTH_SHRINKING:
            found = self._shrunk(real)
        found = found or self._run(real, Shrinking())
        if found.status not in (Status.EQUIVALENT, Status.APPROXIMATE):
            return found
        before, after = (
            blind_spots.of(side, self._overridable, self._constants.twin)
            for side in self._sides(real)
        )
        # In a grown region, any blind spot could hide the difference that it began with.
        if untried := before | after if self._manner is Manner.TENTATIVE else before ^ after:
            return Outcome(
                Status.UNVERIFIED, min(spot.why for spot in untried), is_conditional=True
            )
        return found

    def _sides(self, settings: list[_Setting]) -> list[Side]:
        traces = zip(*settings, strict=True)
        return [Side(ops, list(own)) for ops, own in zip(self._region.sides, traces, strict=True)]

    def _shrunk(self, real: list[_Setting]) -> Outcome | None:
        """None unless the outcome at shorter axes can stand for the real one."""
        shapes = [fact.shape for s in real for v in self._drawn if (fact := s.base[v])]
        shapes += [view.shape for view in self._constants.views[0].values()]
        smaller = shrinking(self._region.ops, shapes, self._constants.fixed_sizes())
        settings = [self._setting(sizing, smaller) for sizing in self._sizings if smaller]
        results = [setting.base[cut.base] for setting in settings for cut in self._region.cuts]
        if not results or not all(fact and fact.size for fact in results):
            return None
        found = self._run(settings, smaller)
        is_hopeless = found.error is not None and self._manner is Manner.TENTATIVE
        return found if found.status is Status.EQUIVALENT or is_hopeless else None

    def _setting(self, sizing: Sizing, smaller: Shrinking) -> _Setting:
        base = Trace(self._tracer, sizing.base.model, sizing.made_up) if smaller else sizing.base
        candidate = Trace(self._tracer, self._candidate, sizing.made_up)
        old, new = self._region.reads()
        sides = [(base, old + self._drawn, self._region.base)] if smaller else []
        for trace, reads, ops in [*sides, (candidate, new, self._region.candidate)]:
            for value in reads:
                if fact := sizing.base[self._inputs.get(value, value)]:
                    trace.facts[value] = self._adapted(fact, value, smaller)
            trace.follow(ops)
        return _Setting(base, candidate)

    def _adapted(self, fact: Fact, value: Value, smaller: Shrinking) -> Fact:
        kind, contents = value.dtype if value.dtype.bits else fact.dtype, fact.contents
        shape = smaller.shape(fact.shape)
        if contents is not None:
            contents = smaller.numbers(contents.astype(kind.computed_as))
            shape = contents.shape
        return self._tracer.fact(shape, kind, contents, fact.is_assumed)

    def _work(self, setting: _Setting) -> int:
        return setting.base.work(self._region.base) + setting.candidate.work(self._region.candidate)

    def _run(self, settings: list[_Setting], smaller: Shrinking) -> Outcome:
        plan = list(self._plan([setting.base for setting in settings]))
        is_light = self._constants.elements(smaller) <= runner.LIVE_ELEMENTS // 2
        if not is_light or not self._tracer.runner.afford(
            max(map(self._work, settings)) * len(plan)
        ):
            return OVER_BUDGET
        arrays, worst, informed = self._constants.arrays(smaller), 0.0, set()
        for seed, (trace, probe) in enumerate(plan):
            if found := self._try(trace, probe, seed, arrays):
                if found.status is not Status.APPROXIMATE:
                    return found
                worst = max(worst, found.error or 0)
                informed.add(trace)
        # The sizes beyond the usual ones are guesses, which the base need not accept.
        needed = {setting.base for setting in settings[: len(self._choice.usual)]}
        if any(trace in needed - informed for trace, _ in plan):
            return Outcome(Status.UNVERIFIED, "no probe gave the base valid inputs")
        return Outcome(Status.APPROXIMATE, error=worst) if worst else EQUIVALENT

    def _plan(self, traces: list[Trace]) -> Iterator[tuple[Trace, Probe]]:
        first, *others = traces
        facts = [fact for v in self._drawn if (fact := first[v]) and _is_probed(v, fact)]
        computing = {op.op for op in self._region.ops if op.outputs[0].role is Role.DATA}
        only_moves = computing <= _MOVING and all(fact.dtype.is_float for fact in facts)
        chosen = PROBES[:1] if only_moves or not facts else PROBES
        if len(chosen) > 1 and not _GUARDS.isdisjoint(op.op for op in self._region.base):
            chosen = [*chosen, probes.NOT_FINITE]
        is_sparse = len(chosen) > 1 and max(fact.size for fact in facts) < 8 * _FEW_ELEMENTS
        is_sparse |= len(chosen) > 1 and min(fact.size for fact in facts) < _FEW_ELEMENTS
        yield from ((first, probe) for probe in chosen * (4 if is_sparse else 1))
        for trace in others:
            if any(trace[value] is not first[value] for value in self._drawn):
                yield from ((trace, probe) for probe in chosen[:2])

    def _try(
        self, trace: Trace, probe: Probe, seed: int, arrays: list[dict[Value, Array]]
    ) -> Outcome | None:
        """None if the probe tells nothing, because the base does not accept it."""
        drawn = self._draw(trace, probe, seed, arrays)
        before = self._evaluate(0, drawn, arrays)
        if any(isinstance(result, Failure) for result in before):
            return None
        after, gaps, shaken = self._evaluate(1, drawn, arrays), [], None
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            assert isinstance(old, np.ndarray)
            if isinstance(new, Failure):
                detail = f"{code(new.op.op)} fails: {new.error}"
                return Outcome(Status.UNVERIFIED, detail, is_misshapen=new.is_certain)
            if old.shape != new.shape:
                return _misshapen(old.shape, new.shape)._replace(is_conditional=True)
            gaps.append(probes.gap(old, new, probe))
            if gaps[-1].error and probe.is_smooth:
                if shaken is None:
                    nudged = {value: probes.nudged(array) for value, array in drawn.items()}
                    shaken = self._evaluate(0, nudged, arrays)
                if isinstance(noisy := shaken[index], np.ndarray):
                    gaps[-1] = probes.gap(old, new, probe, noisy)
        if (error := max(gap.error for gap in gaps)) == inf:
            return Outcome(Status.DIFFERENT, "NaN or infinity on one side only")
        if error > APPROXIMATE:
            return Outcome(Status.DIFFERENT, f"relative error {error:.2g}", error)
        is_informative = all(gap.is_informative for gap in gaps) or error > 0
        return Outcome(Status.APPROXIMATE, error=error) if is_informative else None

    def _draw(
        self, trace: Trace, probe: Probe, seed: int, arrays: list[dict[Value, Array]]
    ) -> dict[Value, Array]:
        ops, drawn = self._region.ops, {}
        tables = [(trace[op.operands[0]], op.kind.attributes) for op in ops if op.op in INDEXING]
        sizes = (
            f.shape[given.get("axis", 0) % len(f.shape)] for f, given in tables if f and f.shape
        )
        rows = min(sizes, default=10)
        numbers = [v for op in ops for v in op.kind.attributes.values() if isinstance(v, float)]
        for array in (array for side in arrays for array in side.values()):
            if probe.hits_constants and array.size <= _FEW_ELEMENTS and array.dtype.kind in "fi":
                numbers += array.ravel().tolist()
        constants = sorted({number for number in numbers if 1e-3 < abs(number) < 1e9})
        for index, value in enumerate(self._drawn):
            fact = trace[value]
            if not fact or not fact.dtype.bits:
                raise UnverifiedError(f"{code(value.name)} is not a numeric tensor")
            if not _is_probed(value, fact) or self._is_only_measured(value):
                drawn[value] = fact.stand_in()
            elif fact.contents is not None:  # a made-up length, which other shapes may follow
                drawn[value] = np.asarray(fact.contents + seed % 3)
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

    def _evaluate(
        self, side: int, drawn: dict[Value, Array], arrays: list[dict[Value, Array]]
    ) -> list[Result]:
        given = dict(arrays[side])
        for value, source in self._inputs.items():
            kind = value.dtype.computed_as if value.dtype.bits else None
            given[value] = np.asarray(drawn[source], kind)
        wanted, rounds = [cut[side] for cut in self._region.cuts], self._manner is Manner.ROUNDING
        return self._tracer.runner.evaluate(self._region.sides[side], given, wanted, rounds)


def _is_probed(value: Value, fact: Fact) -> bool:
    return fact.contents is None or value.role is Role.DATA


def _misshapen(old: tuple[int, ...], new: tuple[int, ...]) -> Outcome:
    return Outcome(Status.UNVERIFIED, f"shape {list(old)} becomes {list(new)}", is_misshapen=True)
