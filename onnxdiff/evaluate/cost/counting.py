"""The way into the costs."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from heapq import nlargest

from msgspec.structs import replace

from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.cost import memory, schedule, sizing, work
from onnxdiff.evaluate.cost.records import Cost, LayerCost, Uncounted
from onnxdiff.evaluate.feeds import sizes
from onnxdiff.evaluate.shapes.facts import ShapeFact, Tracer
from onnxdiff.evaluate.shapes.trace import Trace
from onnxdiff.inspection.model import Model
from onnxdiff.ir import traits
from onnxdiff.ir.flatten import MalformedError, flatten
from onnxdiff.ir.graph import FlatGraph, Op, Origin
from onnxdiff.words import code

_COSTLIEST = 10
_LONGEST_AXIS = (1 << 31) - 1
_MOST_OPERANDS = 7  # that a formula looks at
_OTHER_WORK = ("ai.onnx.ml::Tree", "ai.onnx.ml::SVM", "STFT", "DFT")
_UNKNOWN_WORK = "onnxdiff does not know how much they compute"
_UNKNOWN_SIZES = "their sizes depend on the data or could not be worked out"
_STEERED = "the data decides which branch or how many turns they run"


def count(models: Sequence[Model], dims: Mapping[str, int]) -> list[Cost]:
    """The cost of each model, at input sizes that suit them all. `dims` names the first's axes."""
    ports, tracer, costs = sizing.inputs(models[0]), Tracer(), []
    sizes.require_known(dims, ports)
    if huge := [name for name, size in dims.items() if size > _LONGEST_AXIS]:
        raise OnnxdiffError(f"--dim: the size of {code(huge[0])} cannot exceed {_LONGEST_AXIS:,}")
    names, wanted = sizing.axis_names(ports), sizing.frozen(ports, models[1:]) | dict(dims)
    for model in models:
        known, key = model.derived(_counts), tuple(wanted.items())
        if key not in known:
            known[key] = _count(model, wanted, tracer)
        cost, shapes = known[key]
        own = sizing.axis_names(sizing.inputs(model)) | names
        fed = {a: a.size(shapes) for a in own if shapes.get(a.input, ())[a.position :]}
        costs.append(replace(cost, sizes={own[axis]: size for axis, size in fed.items()}))
        wanted = {axis.name: size for axis, size in fed.items()} | wanted
    return costs


def _counts(_: Model) -> dict[Hashable, tuple[Cost, Mapping[str, Sequence[int]]]]:
    """By the sizes wanted, so that a base is counted once for all its candidates."""
    return {}


def _count(
    model: Model, wanted: Mapping[str, int], tracer: Tracer
) -> tuple[Cost, Mapping[str, Sequence[int]]]:
    try:
        graph = flatten(model)
    except MalformedError:
        return Cost(uncounted=[Uncounted(reason="its graph is not valid")]), {}
    graph = graph.needed_for(graph.outputs.values())
    found = sizing.traced(graph, wanted, tracer)
    return _cost(graph, found), found.shapes


def _cost(graph: FlatGraph, trace: Trace) -> Cost:
    cost = Cost(parameters=memory.parameters(graph))
    if conflict := trace.conflict:
        reason = f"these sizes could not be followed past {code(conflict.op.label)}"
        cost.uncounted = [Uncounted(reason=reason)]
        return cost
    plan, layers = schedule.of(graph, trace), []
    gaps = defaultdict[str, list[Op]](list)
    for op in plan.ops:
        if op.origin is Origin.CONSTANTS or op.op == traits.OUTPUT or op.traits.is_control:
            continue
        if op.op in work.FORMULAS:
            if (macs := _macs(op, trace, op in plan.steady)) is None:
                gaps[_UNKNOWN_SIZES].append(op)
            elif macs := macs * plan.repeats.get(op, 1):
                precision = work.precision(op)
                layers.append(LayerCost(node=op.label, op=_op(op), macs=macs, precision=precision))
        elif _does_unknown_work(op):
            gaps[_UNKNOWN_WORK].append(op)
        elif _loses_sizes(op, trace):
            gaps[_UNKNOWN_SIZES].append(op)
    if any(op.is_conditional and op.op in work.FORMULAS for op in graph.ops):
        gaps[_STEERED] = plan.guessed
    by_precision = Counter[str]()
    for layer in layers:
        by_precision[layer.precision] += layer.macs
    cost.macs, cost.macs_by_precision = by_precision.total(), dict(by_precision.most_common())
    cost.costliest = nlargest(_COSTLIEST, layers, key=lambda layer: layer.macs)
    cost.uncounted = [Uncounted(reason=why, ops=_tally(ops)) for why, ops in gaps.items() if ops]
    cost.peak_activation_bytes = memory.peak_activation_bytes(graph, plan.ops, trace) or None
    cost.cache_bytes_per_token = memory.cache_bytes_per_token(
        sizing.inputs(graph.model), trace.shapes
    )
    return cost


def _macs(op: Op, trace: Trace, is_steady: bool) -> int | None:
    operands, result = trace.operands(op), trace[op.outputs[0]]
    factors = [fact for fact, value in zip(operands[:2], op.inputs, strict=False) if value]
    if not result or not all(map(bool if is_steady else _is_sure, factors)):
        return None
    shapes = [fact.shape if fact else () for fact in operands] + [()] * _MOST_OPERANDS
    try:
        return work.FORMULAS[op.op](shapes, result.shape, op.kind.attributes)
    except LookupError, ValueError:  # the ranks are wrong, which validity reports
        return None


def _is_sure(fact: ShapeFact | None) -> bool:
    return fact is not None and not (fact.is_assumed and fact.size > 1)


def _does_unknown_work(op: Op) -> bool:
    domain = op.op.rpartition("::")[0]
    is_unlisted = op.traits is traits.of("")
    is_foreign = is_unlisted and domain not in ("", "ai.onnx.ml", "com.microsoft.nchwc")
    return op.traits.is_product or is_foreign or op.op.startswith(_OTHER_WORK)


def _loses_sizes(op: Op, trace: Trace) -> bool:
    """Whether it is the first on its path whose result has no known size."""
    is_lost = op.traits.selects or (op.outputs[0].dtype.bits and not trace[op.outputs[0]])
    return bool(is_lost) and all(_is_sure(trace[value]) for value in op.operands)


def _op(op: Op) -> str:
    return op.sources[0].op if op.sources else op.op


def _tally(ops: Iterable[Op]) -> dict[str, int]:
    return dict(Counter(map(_op, ops)).most_common())
