"""Chooses the probes that suit one region, and draws its inputs for each."""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil

import numpy as np

from onnxdiff.differ.regions import probes
from onnxdiff.differ.regions.coverage import span_of
from onnxdiff.differ.regions.plan import Plan
from onnxdiff.differ.regions.probes import Aim, Probe
from onnxdiff.differ.regions.settings import Setting
from onnxdiff.evaluate import masks
from onnxdiff.evaluate.feeds import Padding
from onnxdiff.evaluate.kernels.sequences import sequence
from onnxdiff.evaluate.ranges import ANY
from onnxdiff.evaluate.shapes.facts import ShapeFact
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.graph import Op, Origin, Value
from onnxdiff.ir.refusals import decline_unless
from onnxdiff.words import code

_FEW_ELEMENTS = 16  # a region with a smaller input is probed several times over
_MOST_SWEEPS = 64
_MOST_AIMS = 4
_LARGEST_AIM = 1e9  # a larger constant stands for infinity

type Drawn = dict[Value, Array]


class Prober:
    """It aims at the region's small `constants`, and at the numbers where a result `jumps`."""

    def __init__(
        self, plan: Plan, first: Setting, constants: Iterable[object], jumps: Iterable[float]
    ) -> None:
        self._plan, self._seed, ops = plan, 0, plan.region.ops
        self._computing = [op for op in ops if op.origin is Origin.DATA and op not in plan.context]
        read = [value for op in ops if not op.traits.measures for value in op.operands]
        ends = [value for cut in plan.region.cuts for value in cut]
        self._read = {plan.inputs.get(value) for value in read + ends}  # and not only measured
        self._constants = [array for array in constants if isinstance(array, np.ndarray)]
        self.aim = Aim(self._fewest_rows(first), self._numbers(jumps))

    def aimed_at(self, missed: list[float], setting: Setting) -> list[Probe]:
        """For the thresholds that the other probes did not cross."""
        self.aim = self.aim._replace(numbers=(*missed, *self.aim.numbers))
        aimed = [probe for number in missed[:_MOST_AIMS] for probe in probes.beyond(number)]
        return [*aimed, *self._sweeps(setting)]

    def all_probes(self, setting: Setting) -> list[Probe]:
        facts, ops = list(self._probed(setting).values()), self._computing
        floats = all(fact.dtype.is_float for fact in facts)
        if not facts or (floats and all(map(_only_moves, ops))):
            return [probes.ORDINARY]  # distinct values show where every element goes
        if self._plan.is_attention:
            return self._for_attention()
        if _decides_by_saturated_values(*self._plan.region.sides):
            return [*probes.MODERATE * 4, probes.OVERFLOWING]
        chosen = [*probes.STANDARD, *self._for_limits_of_types(floats), *self._for_extremes(facts)]
        chosen += [probes.SHORT_LENGTHS] * any(op.traits.recurs for op in ops)
        chosen += [probes.ALL_SELECTED] * any(op.traits.selects for op in ops)
        chosen += [probes.TIED] * 2 * any(op.traits.ranks for op in ops)
        sizes = [fact.size for fact in facts]
        is_sparse = max(sizes) < 8 * _FEW_ELEMENTS or min(sizes) < _FEW_ELEMENTS
        return chosen[:4] + self._sweeps(setting) + chosen[4:] + chosen * (3 * is_sparse)

    def few_probes(self) -> list[Probe]:
        if self._plan.masks:
            return [probes.ORDINARY, *probes.PADDED]
        ops = self._computing
        wanted = {
            probes.NEGATIVE: any(op.op == "If" for op in ops),  # so that each branch is taken
            probes.SHORT_LENGTHS: any(op.traits.recurs for op in ops),
            probes.ALL_SELECTED: any(op.traits.selects for op in ops),
            probes.FROM_THE_END: any(op.traits.indexes for op in ops),
        }
        if extra := [probe for probe, is_wanted in wanted.items() if is_wanted]:
            return probes.FOR_OTHER_SIZES + extra
        moves = all(map(_only_moves, ops))
        return probes.FOR_OTHER_SIZES[: 1 if moves or self._plan.is_attention else None]

    def _for_limits_of_types(self, has_only_floats: bool) -> Iterator[Probe]:
        """Lost digits, huge integers, and the NaN or infinity that the base may be ready for."""
        plan = self._plan
        if not all(op.traits.is_elementwise or op.traits.picks for op in self._computing):
            yield probes.OFFSET
        if not has_only_floats or any(valid.is_whole for valid in plan.ranges.values()):
            yield from probes.HUGE_INTEGERS
        inputs = list(enumerate(plan.ranges))
        before, after = map(_guards, plan.region.sides)
        if before - after or before & {"IsNaN", "IsInf"}:
            yield from probes.not_finite(
                n for n, v in inputs if v.dtype.is_float and v in self._read
            )
        scores = {op.operands[0] for op in plan.region.base if op.op == "Softmax"}  # may be masked
        yield from (Probe(1, spoiled=(n, "-inf")) for n, value in inputs if value in scores)

    def _for_extremes(self, facts: list[ShapeFact]) -> Iterator[Probe]:
        """Noise seldom lets a fill, an end or one row decide a maximum."""
        ops = self._computing
        if any(op.traits.takes_extremes for op in ops):  # a fill must be beyond every value
            spans = (span_of(array).magnitude for array in self._constants)
            fills = [size for size in spans if size < _LARGEST_AIM]
            yield from probes.beyond(max([*fills, *map(abs, self.aim.numbers)]))[1:]
        if has_extremes := any(op.traits.takes_extremes or op.traits.ranks for op in ops):
            yield from probes.SPIKES
        is_grown = self._plan.manner.explains is not None
        if has_extremes or (is_grown and any(op.op.startswith("Reduce") for op in ops)):
            yield from probes.uneven(max(len(fact.shape) for fact in facts))

    def _for_attention(self) -> list[Probe]:
        levels = self._stated("f")
        if not self._plan.masks:
            return probes.FOR_ATTENTION + probes.for_scores_beyond(levels, Padding.NONE)
        padded = [*probes.PADDED, probes.LOUD_AND_PADDED, probes.WITH_HOLES]
        before, after = map(_guards, self._plan.region.sides)
        padded += [probes.ALL_MASKED] if "IsNaN" in before - after else []
        return probes.FOR_ATTENTION + padded + probes.for_scores_beyond(levels, Padding.RIGHT)

    def _sweeps(self, setting: Setting) -> list[Probe]:
        fewest = min((fact.size for fact in self._probed(setting).values() if fact.size), default=1)
        is_smooth = all(op.traits.is_smooth for op in self._computing)
        count = 1 if is_smooth else ceil((len(self.aim.numbers) + 2) / fewest)
        return [Probe(1, sweep=sweep) for sweep in range(min(count, _MOST_SWEEPS))]

    def lacks_sizes(self, setting: Setting) -> bool:
        """Whether an input made from sizes is too large to know. A probe's would cross no limit."""
        return any(v.dtype.is_integer and v.origin is Origin.SHAPES for v in self._probed(setting))

    def varying(self, setting: Setting) -> set[Value]:
        """The inputs that differ from one probe to the next."""
        return {*self._probed(setting), *self._plan.masks}

    def draw(self, setting: Setting, probe: Probe) -> tuple[Drawn, Array | None]:
        """A value for each input, and which tokens are real if some are padding."""
        plan, trace, drawn = self._plan, setting.base, {}
        self._seed += 1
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
                        probes.draw(probe, item.shape, item.dtype, seed + 31 * n, ANY, self.aim)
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
                own = probes.ORDINARY if probe.spoiled and probe.spoiled[0] != index else probe
                drawn[value] = probes.draw(own, fact.shape, fact.dtype, seed, valid, self.aim)
        is_padded = feed and probe.padding is not Padding.NONE and plan.ignores_padding
        return drawn, masks.real_tokens(trace.model, feed) if is_padded else None

    def _probed(self, setting: Setting) -> dict[Value, ShapeFact]:
        facts = ((value, setting.base[value]) for value in self._plan.ranges)
        return {value: fact for value, fact in facts if fact and self._is_probed(value, fact)}

    def _is_probed(self, value: Value, fact: ShapeFact) -> bool:
        return value in self._read and (fact.contents is None or value.origin is Origin.DATA)

    def _fewest_rows(self, first: Setting) -> int:
        sides = zip(first.traces, self._plan.region.sides, strict=True)
        tables = (
            (t[op.operands[0]], op)
            for t, ops in sides
            for op in ops
            if (op.traits.indexes or op.op == "RoiAlign") and op.origin is Origin.DATA
        )
        rows = (
            f.shape[op.kind.attributes.get("axis", 0) % len(f.shape)]
            for f, op in tables
            if f and f.shape
        )
        return min(rows, default=Aim().rows)

    def _stated(self, kinds: str) -> list[float]:
        """The region's float attributes, and its small constants of these kinds of dtype."""
        ops = self._plan.region.ops
        numbers = [v for op in ops for v in op.kind.attributes.values() if isinstance(v, float)]
        for array in self._constants:
            is_few = array.size <= _FEW_ELEMENTS
            numbers += array.ravel().tolist() if is_few and array.dtype.kind in kinds else []
        return numbers

    def _numbers(self, jumps: Iterable[float]) -> Sequence[float]:
        moderate = sorted({n for n in self._stated("fi") if 1e-3 < abs(n) < _LARGEST_AIM})
        exact = [number for number in jumps if abs(number) < _LARGEST_AIM]
        has_jumps = any(op.traits.jumps for op in self._computing)
        return tuple(dict.fromkeys([*probes.worth_hitting(moderate, has_jumps), *exact]))


def _only_moves(op: Op) -> bool:
    return op.traits.rearranges or op.traits.takes_shape


def _guards(ops: list[Op]) -> set[str]:
    """What may stop NaN or infinity, with one name for each way to spell a bound."""
    found = {op.op for op in ops if op.traits.guards and op.op != "Clip"}
    for op in ops:
        found.update(["Where"] * (op.op == "If"))
        bounds = {"Clip": (op.input(1), op.input(2)), "Relu": (True, False)}.get(op.op, ())
        found.update(name for name, bound in zip(("Max", "Min"), bounds, strict=False) if bound)
    return found


def _decides_by_saturated_values(base: list[Op], candidate: list[Op]) -> bool:
    """Extreme probes would round to ties there, which say nothing about a rewrite.

    A comparison counts only if one side has moved its threshold to before the saturation.
    """
    saturated = [set[Value](), set[Value]()]
    for found, ops in zip(saturated, (base, candidate), strict=True):
        for op in ops:
            is_passed_on = op.traits.picks or op.traits.takes_extremes
            if op.traits.saturates or (is_passed_on and op.inputs[0] in found):
                found.update(op.outputs)
    return any(
        op.traits.ranks or op.traits.selects or (op.traits.jumps and not all(saturated))
        for op in (*base, *candidate)
        if any(not values.isdisjoint(op.inputs) for values in saturated)
    )
