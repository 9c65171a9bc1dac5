"""Evaluates both sides of one region on the same probes, and records what happened."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any, NamedTuple

import msgspec
import numpy as np

from onnxdiff.differ.regions import probes
from onnxdiff.differ.regions.coverage import Coverage, Uncovered, span_of
from onnxdiff.differ.regions.gaps import Gap, gap
from onnxdiff.differ.regions.plan import Plan
from onnxdiff.differ.regions.probes import Aim, Probe
from onnxdiff.differ.regions.region import Lead
from onnxdiff.differ.regions.settings import Setting
from onnxdiff.differ.regions.shrinking import Shrinking
from onnxdiff.evaluate import masks
from onnxdiff.evaluate.feeds import Padding
from onnxdiff.evaluate.kernels.sequences import sequence
from onnxdiff.evaluate.ranges import ANY, Ranges
from onnxdiff.evaluate.results import Failure, Refusal, Result
from onnxdiff.evaluate.runner import Operand
from onnxdiff.evaluate.shapes.facts import ShapeFact
from onnxdiff.evaluate.shapes.sizing import Sizings
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.graph import Op, Origin, Value, producers_in
from onnxdiff.ir.refusals import decline_unless
from onnxdiff.words import code

APPROXIMATE = 5e-3  # the largest relative error of one. The tanh form of Gelu is at a tenth of it.

_FEW_ELEMENTS = 16  # a region with a smaller input is probed several times over
_MOST_SWEEPS = 64
_MOST_AIMS = 4
_MOST_HELD = 1 << 25  # elements of constants

Drawn = dict[Value, Array]


class Parting(NamedTuple):
    """How the sides differed on one probe. Exactly one of the last three is set."""

    setting: Setting
    lead: Lead
    error: float | None = None
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    failure: Failure | None = None


class Run(msgspec.Struct):
    parting: Parting | None = None  # the run ends there
    left_padded: Parting | None = None  # the run goes on, as that may be acceptable
    worst_error: float = 0.0
    is_exact: bool = True
    informed: list[Setting] = []  # those in which the base accepted a probe
    uncovered: list[Uncovered] = []
    unexplained: list[Value] = []  # inputs of a smaller region that never got as far as before


def shape_parting(plan: Plan, setting: Setting) -> Parting | None:
    """What the traces show with no probe."""
    facts = [(setting.base[old], setting.candidate[new]) for old, new in plan.region.cuts]
    if setting.base.conflict or not all(old and not old.is_assumed for old, _ in facts):
        return None
    if failure := setting.candidate.conflict:
        return Parting(setting, Lead(setting.base), failure=failure)
    for old, new in facts:
        if old and new and old.shape != new.shape and not new.is_assumed:
            return Parting(setting, Lead(setting.base), shapes=(old.shape, new.shape))
    return None


def work(plan: Plan, setting: Setting) -> int:
    """Of one probe."""
    sides = zip(setting.traces, plan.region.sides, strict=True)
    return sum(trace.work(ops, plan.constants.low_rank) for trace, ops in sides)


class Trial:
    """The first setting gets every probe, and the others a few.

    `real` are the settings before any shrinking, which say how far a sum can get.
    """

    def __init__(
        self,
        plan: Plan,
        settings: list[Setting],
        smaller: Shrinking,
        sizings: Sizings,
        real: list[Setting],
    ) -> None:
        self._real = real
        self._plan, self._settings, self._sizings = plan, settings, sizings
        self._runner, self._run, self._seed = sizings.tracer.runner, Run(), 0
        decline_unless(plan.constants.elements(smaller) <= _MOST_HELD, "over the work budget")
        self._constants = plan.constants.arrays(smaller)
        explained = [value for value, _ in plan.manner.explains or ()]
        own = [[op for op in ops if op not in plan.context] for ops in plan.region.sides]
        self._coverage = Coverage(own[0], explained), Coverage(own[1])
        self._computing = [op for ops in own for op in ops if op.origin is Origin.DATA]
        read = [value for op in plan.region.ops if not op.traits.measures for value in op.operands]
        ends = [value for cut in plan.region.cuts for value in cut]
        self._read = {plan.inputs.get(value) for value in read + ends}  # and not only measured
        self._aim = Aim(self._fewest_rows(), self._numbers())

    def run(self) -> Run:
        first, *others = self._settings
        self._probe(first, self._all_probes(first), is_needed=True)
        for index, setting in enumerate(others, 1):
            is_needed = index < len(self._plan.traces)
            if is_needed and all(setting.base[v] is first.base[v] for v in self._plan.ranges):
                self._run.informed += [setting] * (first in self._run.informed)
            elif not (setting.beyond and self._lacks_sizes(setting)):
                self._probe(setting, self._few_probes(), is_needed)
        if not self._run.parting and (uncovered := self._uncovered()):
            aims = list(dict.fromkeys(missed.number for missed in uncovered if missed.number))
            self._aim = self._aim._replace(numbers=(*aims, *(self._aim.numbers)))
            aimed = [probe for number in aims[:_MOST_AIMS] for probe in probes.beyond(number)]
            self._probe(first, [*aimed, *self._sweeps(first)], is_needed=False)
            self._run.uncovered = [m for m in self._uncovered() if not self._has_twin(m)]
        self._run.unexplained = list(self._unexplained())
        return self._run

    def _probe(self, setting: Setting, chosen: Sequence[Probe], is_needed: bool) -> None:
        run = self._run
        if run.parting:
            return
        is_affordable = self._runner.afford(work(self._plan, setting) * len(chosen))
        decline_unless(is_affordable or not is_needed, "over the work budget")
        for probe in chosen if is_affordable else ():
            if probe.padding is Padding.LEFT:
                run.left_padded = run.left_padded or self._try(setting, probe)
            elif parting := self._try(setting, probe):
                run.parting = parting
                return

    def _lacks_sizes(self, setting: Setting) -> bool:
        """Whether an input made from sizes is too large to know. A probe's would cross no limit."""
        sized = (v for v in self._plan.ranges if v in self._read and v.origin is Origin.SHAPES)
        return any(
            v.dtype.is_integer and self._is_probed(v, f) for v in sized if (f := setting.base[v])
        )

    def _all_probes(self, setting: Setting) -> list[Probe]:
        facts, ops = self._probed(setting), self._computing
        floats = all(fact.dtype.is_float for fact in facts)
        if not facts or (floats and all(map(_only_moves, ops))):
            return [probes.ORDINARY]  # distinct values show where every element goes
        if self._plan.is_attention:
            return probes.FOR_ATTENTION + [*probes.PADDED, probes.LOUD_AND_PADDED] * bool(
                self._plan.masks
            )
        if any(map(_ranks_saturated_values, self._plan.region.sides)):
            return probes.MODERATE * 4
        chosen = list(probes.STANDARD)
        if not all(op.traits.is_elementwise or op.traits.picks for op in ops):
            chosen.append(probes.OFFSET)
        if not floats or any(valid.is_whole for valid in self._plan.ranges.values()):
            chosen += probes.HUGE_INTEGERS
        before, after = (
            {op.op for op in side if op.traits.guards} for side in self._plan.region.sides
        )
        if before - after or before & {"IsNaN", "IsInf"}:
            chosen.append(probes.NOT_FINITE)
        if any(op.traits.ranks for op in ops):
            chosen += [probes.TIED] * 2
        sizes = [fact.size for fact in facts]
        is_sparse = max(sizes) < 8 * _FEW_ELEMENTS or min(sizes) < _FEW_ELEMENTS
        return chosen[:4] + self._sweeps(setting) + chosen[4:] + chosen * (3 * is_sparse)

    def _few_probes(self) -> list[Probe]:
        if self._plan.masks:
            return [probes.ORDINARY, *probes.PADDED]
        if any(op.op == "If" for op in self._computing):
            return [*probes.FOR_OTHER_SIZES, probes.NEGATIVE]  # so that each branch is taken
        if any(op.traits.indexes for op in self._computing):
            return [*probes.FOR_OTHER_SIZES, probes.FROM_THE_END]
        moves = all(map(_only_moves, self._computing))
        return probes.FOR_OTHER_SIZES[: 1 if moves or self._plan.is_attention else None]

    def _sweeps(self, setting: Setting) -> list[Probe]:
        fewest = min((fact.size for fact in self._probed(setting) if fact.size), default=1)
        is_smooth = all(op.traits.is_smooth for op in self._computing)
        count = 1 if is_smooth else ceil((len(self._aim.numbers) + 2) / fewest)
        return [Probe(1, sweep=sweep) for sweep in range(min(count, _MOST_SWEEPS))]

    def _probed(self, setting: Setting) -> list[ShapeFact]:
        facts = ((value, setting.base[value]) for value in self._plan.ranges)
        return [fact for value, fact in facts if fact and self._is_probed(value, fact)]

    def _is_probed(self, value: Value, fact: ShapeFact) -> bool:
        return value in self._read and (fact.contents is None or value.origin is Origin.DATA)

    def _try(self, setting: Setting, probe: Probe) -> Parting | None:
        self._seed += 1
        run, (drawn, real) = self._run, self._draw(setting, probe)

        def parting(**how: Any) -> Parting:
            spans = tuple(span_of(drawn[value]) for value in self._plan.ranges)
            return Parting(
                setting, Lead(setting.base, probe, spans, tuple(self._aim.numbers)), **how
            )

        before = self._evaluate(0, drawn)
        if failure := next((r for r in before if isinstance(r, Failure)), None):
            # The probe tells nothing, because the base does not accept it.
            return parting(failure=failure) if failure.refusal is Refusal.INTERNAL_ERROR else None
        after = self._evaluate(1, drawn)
        if failure := next((r for r in after if isinstance(r, Failure)), None):
            return parting(failure=failure)
        old, new = _tensors(before), _tensors(after)
        for was, now in zip([*before, *old], [*after, *new], strict=False):
            if was.shape != now.shape:  # type: ignore[union-attr]
                return parting(shapes=(was.shape, now.shape))  # type: ignore[union-attr]
        gaps = self._gaps(setting, old, new, probe, real)
        if probe.is_smooth and any(found.error for found in gaps):
            nudged = {value: probes.nudged(array) for value, array in drawn.items()}
            gaps = self._gaps(setting, old, new, probe, real, _tensors(self._evaluate(0, nudged)))
        if any(found.error for found in gaps) and self._base_is_less_exact(drawn, new, probe):
            return None
        if (error := max((found.error for found in gaps), default=0)) > APPROXIMATE:
            return parting(error=error)
        run.worst_error = max(run.worst_error, error)
        run.is_exact &= all(found.is_exact for found in gaps)
        if setting not in run.informed and (error or all(found.is_informative for found in gaps)):
            run.informed.append(setting)
        return None

    def _base_is_less_exact(self, drawn: Drawn, new: list[Array], probe: Probe) -> bool:
        """Whether on extreme values, the candidate gives what the base would in float64."""
        if (probe.magnitude <= 1 and not probe.offset) or not probe.is_smooth:
            return False
        exact = _tensors(self._evaluate(0, drawn, is_wide=True))
        if [array.shape for array in exact] != [array.shape for array in new]:
            return False
        gaps = [gap(was.astype(now.dtype), now, probe) for was, now in zip(exact, new, strict=True)]
        return all(found.is_informative and found.error <= APPROXIMATE for found in gaps)

    def _gaps(
        self,
        setting: Setting,
        old: list[Array],
        new: list[Array],
        probe: Probe,
        real: Array | None,
        shaken: Sequence[Array] = (),
    ) -> list[Gap]:
        """A result at a padded token does not count, unless it is a NaN, which would spread."""
        if real is not None and (axis := self._sizings.landmarks.sequence):
            tokens = axis.size(setting.base.shapes)
            counts = (masks.counting(now.shape, real, tokens) | (now != now) for now in new)
            new = [np.where(*parts) for parts in zip(counts, new, old, strict=True)]
        noisy = shaken if len(shaken) == len(old) else [None] * len(old)
        return [
            gap(was, now, probe, noise) for was, now, noise in zip(old, new, noisy, strict=True)
        ]

    def _draw(self, setting: Setting, probe: Probe) -> tuple[Drawn, Array | None]:
        """A value for each input, and which tokens are real if some are padding."""
        plan, trace, drawn = self._plan, setting.base, {}
        feed = masks.generate(trace.model, trace.shapes, probe.padding) if plan.masks else {}
        for index, (value, valid) in enumerate(plan.ranges.items()):
            fact, seed = trace[value], self._seed * len(plan.ranges) + index
            assert fact
            decline_unless(fact.is_numeric, f"{code(value.label)} is not a numeric tensor")
            if value in plan.masks:
                drawn[value] = feed[value.name]
            elif not self._is_probed(value, fact):
                drawn[value] = fact.stand_in()
            elif fact.items is not None:
                drawn[value] = sequence(
                    [
                        probes.draw(probe, item.shape, item.dtype, seed + 31 * n, ANY, self._aim)
                        for n, item in enumerate(fact.items)
                    ]
                )
            elif (
                fact.contents is not None
                and fact.is_assumed
                and probe.integers is None
                and probe.sweep is None
            ):
                drawn[value] = np.asarray(fact.contents + seed % 3)  # a length that shapes follow
            else:
                drawn[value] = probes.draw(probe, fact.shape, fact.dtype, seed, valid, self._aim)
        is_padded = feed and probe.padding is not Padding.NONE and plan.ignores_padding
        return drawn, masks.real_tokens(trace.model, feed) if is_padded else None

    def _evaluate(self, side: int, drawn: Drawn, is_wide: bool = False) -> list[Result]:
        plan = self._plan
        given: dict[Value, Operand] = dict(self._constants[side])
        for value, source in plan.inputs.items():
            kind = value.dtype.computed_as if value.dtype.bits else None
            given[value] = (
                drawn[source] if drawn[source].dtype == object else np.asarray(drawn[source], kind)
            )
        ops, wanted = plan.region.sides[side], plan.region.results(side)
        if is_wide:
            return self._runner.evaluate(ops, {v: _widened(x) for v, x in given.items()}, wanted)
        watch = self._coverage[side].watch
        return self._runner.evaluate(ops, given, wanted, rounds=plan.manner.rounds, watch=watch)

    def _fewest_rows(self) -> int:
        sides = zip(self._settings[0].traces, self._plan.region.sides, strict=True)
        tables = (
            (t[op.operands[0]], op)
            for t, ops in sides
            for op in ops
            if op.traits.indexes and op.origin is Origin.DATA
        )
        rows = (
            f.shape[op.kind.attributes.get("axis", 0) % len(f.shape)]
            for f, op in tables
            if f and f.shape
        )
        return min(rows, default=Aim().rows)

    def _numbers(self) -> Sequence[float]:
        ops = self._plan.region.ops
        numbers = [v for op in ops for v in op.kind.attributes.values() if isinstance(v, float)]
        for array in (array for side in self._constants for array in side.values()):
            is_few = isinstance(array, np.ndarray) and array.size <= _FEW_ELEMENTS
            numbers += array.ravel().tolist() if is_few and array.dtype.kind in "fi" else []  # type: ignore[union-attr]
        moderate = sorted({number for number in numbers if 1e-3 < abs(number) < 1e9})
        exact = [n for side in self._coverage for n in sorted(side.numbers) if abs(n) < 1e9]
        has_jumps = any(op.traits.jumps for op in self._computing)
        return tuple(dict.fromkeys([*probes.worth_hitting(moderate, has_jumps), *exact]))

    def _ranges(self, side: int) -> Ranges:
        plan = self._plan
        known = {value: plan.ranges[source] for value, source in plan.inputs.items()}
        views = plan.constants.views[side].items()
        defaults = (value for value, view in views if view.name in plan.overridable)
        known |= dict.fromkeys([*plan.constants.drawn, *defaults], ANY)
        traces = [setting.traces[side] for setting in self._real]
        return Ranges(producers_in(plan.region.sides[side]), known, lambda: traces)

    def _uncovered(self) -> list[Uncovered]:
        return [
            missed
            for n, side in enumerate(self._coverage)
            if side.spans
            for missed in side.uncovered(self._ranges(n))
        ]

    def _has_twin(self, missed: Uncovered) -> bool:
        """In a grown region a twin is no excuse: it may be what hides the difference."""
        own, other = self._coverage[:: 1 if missed.op in self._plan.region.base else -1]
        return self._plan.manner.explains is None and other.has_twin_of(missed.op, own)

    def _unexplained(self) -> Iterator[Value]:
        """Ops upstream explain a difference only if they still let such values by, or cannot."""
        for value, differed_at in self._plan.manner.explains or ():
            if value not in self._plan.inputs and differed_at.low <= differed_at.high:
                seen, possible = self._coverage[0].spans[value], self._ranges(0)[value]
                is_short_above = seen.high < differed_at.high / 4 and possible.high == ANY.high
                is_short_below = seen.low > differed_at.low / 4 and possible.low == ANY.low
                if (is_short_above and differed_at.high > 0) or (
                    is_short_below and differed_at.low < 0
                ):
                    yield value


def _only_moves(op: Op) -> bool:
    return op.traits.rearranges or op.traits.takes_shape


def _ranks_saturated_values(ops: list[Op]) -> bool:
    """Extreme probes would round to ties there, which say nothing about a rewrite."""
    saturated = {op.outputs[0] for op in ops if op.traits.saturates}
    return any(op.traits.ranks and op.operands[0] in saturated for op in ops)


def _widened(operand: Operand) -> Operand:
    is_float = isinstance(operand, np.ndarray) and operand.dtype.kind == "f"
    return np.asarray(operand, np.float64) if is_float else operand


def _tensors(results: Sequence[Result]) -> list[Array]:
    """With each sequence taken apart."""
    arrays = (result for result in results if isinstance(result, np.ndarray))
    return [item for array in arrays for item in (array if array.dtype == object else [array])]
