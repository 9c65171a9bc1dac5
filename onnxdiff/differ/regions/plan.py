"""What to evaluate for one region. Regions with equal plans get one judgement between them."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec

from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.regions.constants import Constants, agreeing
from onnxdiff.differ.regions.gaps import Strictness
from onnxdiff.differ.regions.growth import downstream
from onnxdiff.differ.regions.limits import shifts_a_size
from onnxdiff.differ.regions.region import Region, behind, with_partners
from onnxdiff.evaluate import masks
from onnxdiff.evaluate.feeds import Padding
from onnxdiff.evaluate.ranges import ANY, Range, Ranges
from onnxdiff.evaluate.shapes.sizing import Sizings
from onnxdiff.evaluate.shapes.trace import Trace
from onnxdiff.inspection import dtypes
from onnxdiff.ir.graph import Op, Origin, Value, cone, producers_in
from onnxdiff.ir.refusals import DeclinedError
from onnxdiff.ir.traits import OUTPUT
from onnxdiff.words import code


class Manner(NamedTuple):
    frees_weights: bool = True  # so that the judgement holds for every layer of the same shape
    bounds_floats: bool = False  # integers are always kept within their ranges
    checks_sizes: bool = False  # with the base's kernels, which costs an evaluation
    rounds: bool = False  # edges lose precision as they do in the models
    # For a grown region: the inputs of the one that differed, and the values that they had then.
    explains: tuple[tuple[Value, Range], ...] | None = None
    is_wary: bool = False  # that difference took a special probe, so agreement could be luck


class Plan(msgspec.Struct, frozen=True, eq=False):
    region: Region  # with its context
    manner: Manner
    context: frozenset[Op]  # kept ops, evaluated only so that the region gets valid inputs
    constants: Constants
    inputs: Mapping[Value, Value]  # each value from outside, and the base's whose probe it gets
    ranges: Mapping[Value, Range]  # of the base's values that get a probe
    masks: Sequence[Value]  # those of them that are fed as a caller would feed them
    traces: Sequence[Trace]
    is_attention: bool
    ignores_padding: bool  # so that a result at a padded token does not count
    strictness: Strictness
    overridable: frozenset[str]
    key: Hashable = None

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self.key == other.key


class Planner:
    def __init__(self, match: Correspondence, sizings: Sizings, ranges: Ranges) -> None:
        self._match, self._sizings, self._ranges = match, sizings, ranges
        self._pairs = agreeing(match)
        defaults = (set(g.model.overridable_inputs) for g in (match.base, match.candidate))
        self._overridable = frozenset(set.intersection(*defaults))

    def plan(self, bare: Region, manner: Manner) -> Plan:
        is_attention = any(op.traits.attends for op in bare.ops) or (
            any(op.op == "Softmax" for op in bare.base)
            and not self._from_masks.isdisjoint(bare.reads(0))
        )
        region = _by_structure(self._in_context(bare, is_attention))
        partners = self._match.values
        inputs = {value: value for value in region.reads(0) if not value.constant}
        inputs |= {v: partners.get(v, v) for v in region.reads(1) if not v.constant}
        drawn = list(dict.fromkeys(inputs.values()))
        if not (traces := self._sizings.knowing(drawn, region.base if manner.checks_sizes else ())):
            first = self._sizings.usual[0]
            unknown = next((value for value in drawn if not first[value]), drawn[0])
            raise DeclinedError(f"the shape of {code(unknown.label)} is not known")
        steps = [op for op in region.ops if not op.traits.is_smooth and op.origin is Origin.DATA]

        def range_of(value: Value) -> Range:
            if value.dtype.is_float and not manner.bounds_floats:
                return ANY
            return self._ranges[value] if steps or value.origin is Origin.DATA else ANY

        plan = Plan(
            region=region,
            manner=manner,
            context=frozenset(region.ops).difference(bare.ops),
            constants=Constants(
                region,
                self._pairs,
                manner.frees_weights and not any(map(_minds_ranges, region.ops)),
                as_they_are=[] if is_attention else _whose_weights_count(region, manner, steps),
            ),
            inputs=inputs,
            ranges={value: range_of(value) for value in drawn},
            masks=[value for value in drawn if is_attention and value in self._masks],
            traces=traces,
            is_attention=is_attention,
            ignores_padding=is_attention and self._keeps_tokens_apart,
            strictness=Strictness(
                _is_tested_for_nan(self._match, bare), manner.explains is not None
            ),
            overridable=self._overridable,
        )
        return msgspec.structs.replace(plan, key=_key(plan))

    @cached_property
    def _masks(self) -> set[Value]:
        base = self._match.base
        return {base.inputs[name] for name in masks.inputs(base.model)}

    @cached_property
    def _from_masks(self) -> set[Value]:
        """The masks, and what the base computes from them with no other data."""
        found = set(self._masks)
        for op in self._match.base.ops if found else ():
            data = [value for value in op.operands if value.origin is Origin.DATA]
            if data and op.origin is Origin.DATA and found.issuperset(data):
                found.update(op.outputs)
        return found

    @cached_property
    def _keeps_tokens_apart(self) -> bool:
        """Whether results at padded tokens stay there: nothing mixes them into others."""
        base, trace = self._match.base, self._sizings.usual[0]
        axis = self._sizings.landmarks.sequence
        real = masks.real_tokens(base.model, masks.generate(base.model, trace.shapes, Padding.NONE))
        if real is None or not axis:
            return False
        masked = set(self._masks)
        for op in base.ops:
            if not op.traits.measures and not masked.isdisjoint(op.inputs):
                masked.update(op.outputs)
        masked -= self._from_masks
        past = [op for op in base.ops if op.outputs[0] in masked]
        ends = [op.operands[0] for op in past if op.op == OUTPUT]
        ends += [op.outputs[0] for op in past if op.op.startswith("Reduce")]
        shapes = [fact.shape for value in ends if (fact := trace[value])]
        is_pooled = any(masks.counting(s, ~real, axis.size(trace.shapes)).all() for s in shapes)
        return not is_pooled and not any(self._mixes(op, real.shape[1]) for op in past)

    def _mixes(self, op: Op, tokens: int) -> bool:
        """Whether it takes in other tokens without asking the mask."""
        if op.op == "Softmax":
            fact, producers = self._sizings.usual[0][op.operands[0]], self._match.producers
            if fact and fact.shape[-1:] != (tokens,):
                return False

            def step_back(value: Value) -> Op | None:
                found = producers.get(value)
                return None if not found or found.traits.is_product else found

            reads = [value for one in cone(op.outputs, step_back) for value in one.operands]
            return self._from_masks.isdisjoint(reads)
        is_unmasked = op.traits.attends and self._from_masks.isdisjoint(op.operands)
        return is_unmasked or op.traits.slides or op.traits.recurs

    @cached_property
    def _past_a_threshold(self) -> set[Value]:
        """What the base computes from a size that it has shifted, capped or compared."""
        found, trace = set[Value](), self._sizings.usual[0]

        def is_a_limit(value: Value) -> bool:
            fact = trace[value] if value.origin is Origin.CONSTANTS else None
            return (
                fact is not None and fact.contents is not None and fact.contents.max(initial=0) > 0
            )

        for op in self._match.base.ops:
            if op.origin is Origin.SHAPES and not op.traits.measures:
                has_step = not op.traits.is_smooth and op.op != "Where"
                is_limited = has_step and any(map(is_a_limit, op.operands))
                if is_limited or not found.isdisjoint(op.inputs) or shifts_a_size(op, trace):
                    found.update(op.outputs)
        return found

    def _in_context(self, region: Region, is_attention: bool) -> Region:
        """Reaches back through inputs that no random value could stand in for.

        They are made from a mask, or from sizes: too large for the trace to hold, or past a
        threshold that the usual sizes may not cross.
        """
        match = self._match
        has_steps = any(op.origin is Origin.SHAPES and not op.traits.is_smooth for op in region.ops)

        def is_made(value: Value) -> bool:
            if (is_attention and value in self._from_masks) or value in self._past_a_threshold:
                return True
            fact = self._sizings.usual[-1][value] if value.origin is not Origin.DATA else None
            # A matrix of positions is small here, and too large to hold past a limit.
            is_matrix = fact is not None and bool(fact.shape[1:]) and (is_attention or has_steps)
            return is_matrix or (fact is not None and fact.contents is None)

        def step_back(value: Value) -> Op | None:
            op = match.producers.get(value)
            return op if op and is_made(value) and self._sizings.tracer.runner.can_run(op) else None

        reads = (match.values.get(value, value) for value in region.reads(1))
        if not (ops := cone([*region.reads(0), *reads], step_back)):
            return region
        made = (value for op in (*ops, *region.ops) for value in op.outputs)
        return behind(match, region.cuts, with_partners(match, made))


def _is_tested_for_nan(match: Correspondence, region: Region) -> bool:
    """Whether the base soon makes a flag of the result. A NaN ends there, and spoils no output."""
    return any(
        op.outputs[0].dtype is dtypes.BOOL and op.operands[0].dtype.may_be_float
        for ops in downstream(match, region)
        for op in ops
    )


def _by_structure(region: Region) -> Region:
    """With its ops depth first from the cuts, so that equal layers list them alike.

    In the model's own order, the first layer has the ops that all share in other places.
    """

    def ordered(side: int) -> list[Op]:
        waiting, found = producers_in(region.sides[side]), list[Op]()
        stack: list[Value | Op] = [*region.results(side)]
        while stack:
            if isinstance(item := stack.pop(), Op):
                found.append(item)
            elif op := waiting.get(item):
                for value in op.outputs:
                    del waiting[value]
                stack += [op, *op.operands[::-1]]
        return found

    return Region(region.cuts, ordered(0), ordered(1))


def _whose_weights_count(region: Region, manner: Manner, steps: list[Op]) -> list[Op]:
    """A gain's size counts where it meets a threshold.

    In a grown region it may make up for the difference, and a random bias could drown that.
    """
    elementwise = [op for op in region.ops if op.traits.is_elementwise]
    if manner.explains is not None:
        return elementwise
    has_clamps = any(op.op != "Cast" for op in steps)
    return [op for op in elementwise if has_clamps and op.traits.multiplies]


def _minds_ranges(op: Op) -> bool:
    """Whether it has thresholds that coverage cannot watch, and that random weights might miss."""
    traits = op.traits
    is_watched = traits.is_smooth or traits.is_elementwise or traits.is_product or traits.is_control
    return op.origin is Origin.DATA and not is_watched


def _key(plan: Plan) -> Hashable:
    """All that the judgement can depend on, with values numbered in place of their names."""
    known = plan.constants.signatures()
    numbers = {value: number for number, value in enumerate(plan.ranges)}
    known |= {value: (numbers[source], value.dtype.code) for value, source in plan.inputs.items()}
    steps: list[Hashable] = []
    for op in plan.region.ops:
        steps += [op.kind, op.is_conditional, op in plan.context]
        steps += [value and known[value] for value in op.inputs]
        if op.edges:
            steps += [
                edge and (edge.dtype.code, plan.manner.rounds and edge.roundings)
                for edge in op.edges
            ]
        known |= {value: (len(steps), index, op.kind) for index, value in enumerate(op.outputs)}
    facts = [
        (value.origin, valid, value in plan.masks, *(trace[value] for trace in plan.traces))
        for value, valid in plan.ranges.items()
    ]
    cuts = [known[value] for cut in plan.region.cuts for value in cut]
    views = (view for side in plan.constants.views for view in side.values())
    defaults = [view.name in plan.overridable for view in views] if plan.overridable else []
    explained = [(known.get(value), span) for value, span in plan.manner.explains or ()]
    manner = plan.manner._replace(explains=plan.manner.explains and ()), *explained
    return (
        manner,
        plan.is_attention,
        plan.strictness,
        len(plan.region.base),
        *steps,
        *facts,
        *cuts,
        *defaults,
    )
