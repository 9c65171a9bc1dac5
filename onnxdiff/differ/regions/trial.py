"""Evaluates both sides of one region on the same probes, and records what happened."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

import msgspec
import numpy as np

from onnxdiff.differ.regions import probes
from onnxdiff.differ.regions.coverage import Coverage, Uncovered, span_of
from onnxdiff.differ.regions.evaluation import Evaluation
from onnxdiff.differ.regions.gaps import Gap, Strictness, gap
from onnxdiff.differ.regions.plan import Plan
from onnxdiff.differ.regions.prober import Drawn, Prober
from onnxdiff.differ.regions.probes import Probe
from onnxdiff.differ.regions.region import Lead
from onnxdiff.differ.regions.settings import Setting, work
from onnxdiff.differ.regions.shrinking import Shrinking
from onnxdiff.differ.regions.sides import TracedOps
from onnxdiff.evaluate import masks
from onnxdiff.evaluate.feeds import Padding
from onnxdiff.evaluate.ranges import ANY, Ranges
from onnxdiff.evaluate.results import Failure, Refusal, Result
from onnxdiff.evaluate.shapes.sizing import Sizings
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.graph import Origin, Value, producers_in
from onnxdiff.ir.refusals import decline_unless

APPROXIMATE = 5e-3  # the largest relative error of one. The tanh form of Gelu is at a tenth of it.

_MOST_HELD = 1 << 25  # elements of constants
_FAR_TO_ONE_SIDE = 10  # what a sum over many elements all but hides may show there
_CONFIRMATIONS = 2  # growth tries many regions, and one of them could agree by luck


class Parting(NamedTuple):
    """How the sides differed on one probe. Exactly one of the last three is set."""

    setting: Setting
    lead: Lead
    error: float | None = None
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    failure: Failure | None = None


class Run(msgspec.Struct):
    parting: Parting | None = None  # the run ends there
    oddly_padded: Parting | None = None  # not on the right. That may be acceptable, so it goes on.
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
        self._plan, self._settings, self._sizings = plan, settings, sizings
        self._runner, self._run, self._real = sizings.tracer.runner, Run(), real
        decline_unless(plan.constants.elements(smaller) <= _MOST_HELD, "over the work budget")
        self._constants = plan.constants.arrays(smaller)
        explained = [value for value, _ in plan.manner.explains or ()]
        own = [[op for op in ops if op not in plan.context] for ops in plan.region.sides]
        self._coverage = Coverage(own[0], explained), Coverage(own[1])
        arrays = (array for side in self._constants for array in side.values())
        jumps = (number for side in self._coverage for number in sorted(side.numbers))
        self._prober = Prober(plan, settings[0], arrays, jumps)

    def run(self) -> Run:
        (first, *others), plan = self._settings, self._plan
        self._probe(first, chosen := self._prober.all_probes(first), is_needed=True)
        for index, setting in enumerate(others, 1):
            is_needed = index < len(self._plan.traces)
            if is_needed and all(setting.base[v] is first.base[v] for v in self._plan.ranges):
                self._run.informed += [setting] * (first in self._run.informed)
            elif not (setting.beyond and self._prober.lacks_sizes(setting)):
                self._probe(setting, self._prober.few_probes(), is_needed)
        if self._plan.manner.is_wary:
            self._probe(first, chosen * _CONFIRMATIONS, is_needed=False)
        if self._run.worst_error and not all(op.traits.is_elementwise for op in plan.region.ops):
            self._probe(first, probes.beyond(_FAR_TO_ONE_SIDE), is_needed=False)
        if not self._run.parting and (uncovered := self._uncovered()):
            aims = list(dict.fromkeys(missed.number for missed in uncovered if missed.number))
            self._probe(first, self._prober.aimed_at(aims, first), is_needed=False)
            self._run.uncovered = [m for m in self._uncovered() if not self._has_twin(m)]
        self._run.unexplained = list(self._unexplained())
        return self._run

    def _probe(self, setting: Setting, chosen: Sequence[Probe], is_needed: bool) -> None:
        run = self._run
        if run.parting:
            return
        is_affordable = self._runner.afford(work(self._plan, setting) * len(chosen))
        decline_unless(is_affordable or not is_needed, "over the work budget")
        if not is_affordable:
            return
        varying = self._prober.varying(setting)
        sides = [
            Evaluation(self._plan, side, self._constants[side], varying, self._runner, seen.watch)
            for side, seen in enumerate(self._coverage)
        ]
        for probe in chosen:
            if probe.padding in (Padding.LEFT, Padding.INSIDE):
                run.oddly_padded = run.oddly_padded or self._try(setting, probe, *sides)
            elif parting := self._try(setting, probe, *sides):
                run.parting = parting
                return

    def _try(
        self, setting: Setting, probe: Probe, base: Evaluation, candidate: Evaluation
    ) -> Parting | None:
        run, (drawn, real) = self._run, self._prober.draw(setting, probe)

        def parting(**how: Any) -> Parting:
            spans = tuple(span_of(drawn[value]) for value in self._plan.ranges)
            return Parting(
                setting, Lead(setting.base, probe, spans, tuple(self._prober.aim.numbers)), **how
            )

        before = base.results(drawn)
        if failure := next((r for r in before if isinstance(r, Failure)), None):
            # The probe tells nothing, because the base does not accept it.
            return parting(failure=failure) if failure.refusal is Refusal.INTERNAL_ERROR else None
        after = candidate.results(drawn)
        if failure := next((r for r in after if isinstance(r, Failure)), None):
            return parting(failure=failure)
        old, new = _tensors(before), _tensors(after)
        if probe.is_for_overflow:
            was_finite, is_finite = (all(np.isfinite(x).all() for x in xs) for xs in (old, new))
            return parting(error=inf) if was_finite and not is_finite else None
        for was, now in zip([*before, *old], [*after, *new], strict=False):
            if was.shape != now.shape:  # type: ignore[union-attr]
                return parting(shapes=(was.shape, now.shape))  # type: ignore[union-attr]
        gaps = self._gaps(setting, old, new, probe, real)
        if probe.is_smooth and any(found.error for found in gaps):
            nudged = {value: probes.nudged(array) for value, array in drawn.items()}
            gaps = self._gaps(setting, old, new, probe, real, _tensors(base.results(nudged)))
        if any(found.error for found in gaps) and _is_less_exact(base, drawn, new, probe):
            return None
        if (error := max((found.error for found in gaps), default=0)) > APPROXIMATE:
            return parting(error=error)
        run.worst_error = max(run.worst_error, error)
        run.is_exact &= all(found.is_exact for found in gaps)
        if setting not in run.informed and (error or all(found.is_informative for found in gaps)):
            run.informed.append(setting)
        return None

    def _gaps(
        self,
        setting: Setting,
        old: list[Array],
        new: list[Array],
        probe: Probe,
        real: Array | None,
        shaken: Sequence[Array] = (),
    ) -> list[Gap]:
        if real is not None and (axis := self._sizings.landmarks.sequence):
            tokens = axis.size(setting.base.shapes)
            both = zip(old, new, strict=True)
            new = [masks.as_before_at_padding(was, now, real, tokens) for was, now in both]
        noisy = shaken if len(shaken) == len(old) else [None] * len(old)
        return [
            gap(was, now, probe, self._plan.strictness, noise)
            for was, now, noise in zip(old, new, noisy, strict=True)
        ]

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

    def _indexes_a_dynamic_axis(self) -> bool:
        base = TracedOps(self._plan.region.base, [setting.base for setting in self._real])
        return any(
            len(base.lengths(op.operands[0], op.kind.attributes.get("axis", 0))) > 1
            for op in base.ops
            if op.traits.indexes and op.operands[1].origin is Origin.DATA
        )

    def _unexplained(self) -> Iterator[Value]:
        """Ops upstream explain a difference only if they still let such values by, or cannot."""
        if not (explains := self._plan.manner.explains):
            return
        ranges = self._ranges(0)
        for value, differed_at in explains:
            if value in self._plan.inputs and differed_at.is_whole:
                if differed_at.high >= self._prober.aim.rows and self._indexes_a_dynamic_axis():
                    yield value  # too large for an index here, and not on a longer input
            elif value not in self._plan.inputs and differed_at.low <= differed_at.high:
                seen, possible = self._coverage[0].spans[value], ranges[value]
                is_short_above = seen.high < differed_at.high / 4 and possible.high == ANY.high
                is_short_below = seen.low > differed_at.low / 4 and possible.low == ANY.low
                if (is_short_above and differed_at.high > 0) or (
                    is_short_below and differed_at.low < 0
                ):
                    yield value


def _is_less_exact(base: Evaluation, drawn: Drawn, new: list[Array], probe: Probe) -> bool:
    """Whether on extreme values, the candidate gives what the base would in float64."""
    if (probe.magnitude <= 1 and not probe.offset) or not probe.is_smooth:
        return False
    exact = _tensors(base.in_float64(drawn))
    if [array.shape for array in exact] != [array.shape for array in new]:
        return False
    gaps = [
        gap(was.astype(now.dtype), now, probe, Strictness())
        for was, now in zip(exact, new, strict=True)
    ]
    return all(found.is_informative and found.error <= APPROXIMATE for found in gaps)


def _tensors(results: Sequence[Result]) -> list[Array]:
    """With each sequence taken apart."""
    arrays = (result for result in results if isinstance(result, np.ndarray))
    return [item for array in arrays for item in (array if array.dtype == object else [array])]
