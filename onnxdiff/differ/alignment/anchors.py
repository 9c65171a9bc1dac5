"""Places to start again after a rewrite has stopped the spread of matches."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.alignment.resemblance import weights_of
from onnxdiff.differ.weights import likeness
from onnxdiff.differ.weights.pairs import WeightPair
from onnxdiff.ir.graph import Op, Origin, Value, cone
from onnxdiff.ir.traits import OUTPUT

_MARGIN = 2.0  # the runner-up must be this many times as unlike
_RELIABLE_NAMES = 0.9  # the share of paired values that kept their name


def constant_twins(base: list[Op], candidate: list[Op]) -> Iterator[tuple[Op, Op]]:
    """Ops that read nothing but the same constants, which no input leads to."""
    before, after = ([op for op in ops if _reads_only_constants(op)] for ops in (base, candidate))
    return likeness.equal_by(before, after, lambda op: (op.kind, *(v and v.key for v in op.inputs)))


def _reads_only_constants(op: Op) -> bool:
    first = op.inputs[0] if op.inputs else None
    if first and not first.constant:
        return False
    return all(value.constant for value in op.operands)


def by_weights(
    match: Correspondence, base: list[Op], candidate: list[Op]
) -> Iterator[tuple[Op, Op]]:
    """Ops with the same weights. Those that share their weights are taken in dataflow order."""
    old, new = _sharing_weights(base), _sharing_weights(candidate)
    for key in [key for key in old if key in new]:
        # Earlier anchors have spread by now, and what they reached needs no sample.
        first, second = (_unmatched(match, side[key].values()) for side in (old, new))
        for before, after in likeness.alike(first, second, lambda ops: weights_of(ops[0]), _MARGIN):
            if len(before) == len(after):
                yield from zip(before, after, strict=True)


def _unmatched(match: Correspondence, groups: Iterable[list[Op]]) -> list[list[Op]]:
    return [
        left for ops in groups if (left := match.unmatched(filter(None, map(match.latest, ops))))
    ]


def _sharing_weights(ops: list[Op]) -> dict[Hashable, dict[Hashable, list[Op]]]:
    groups: dict[Hashable, dict[Hashable, list[Op]]] = defaultdict(lambda: defaultdict(list))
    for op in ops:
        weights = weights_of(op)
        if weights and max([view.size for view in weights]) > likeness.SCALAR:
            shapes = tuple(view.shape for view in weights)
            groups[op.op, shapes][tuple(view.identity for view in weights)].append(op)
    return groups


def by_names(match: Correspondence) -> Iterator[tuple[Value, Value]]:
    """Values of the same name, if names have proved a good guide among those already paired."""
    base, candidate, partners = match.base.ops, match.candidate.ops, match.values
    named = {value.name: value for op in base if op.op != OUTPUT for value in op.outputs}
    values = [v for op in candidate if op.op != OUTPUT for v in op.outputs if v.name in named]
    kept = [partners[value] is named[value.name] for value in values if value in partners]
    if sum(kept) >= _RELIABLE_NAMES * len(kept):
        for value in values:
            if value.origin is Origin.DATA and named[value.name].origin is Origin.DATA:
                yield named[value.name], value


def by_second_results(match: Correspondence) -> Iterator[tuple[Value, Value]]:
    """A fused op's other result, such as the sum inside a normalization that goes on as a residual.

    It stands for the last value that the unfused ops hand on to something else.
    """
    paired = match.values

    def step_back(value: Value) -> Op | None:
        return None if value in paired and value is not result else match.producers.get(value)

    for graph, flip in ((match.candidate, 1), (match.base, -1)):
        for op in (op for op in match.unmatched(graph.ops) if len(op.outputs) > 1):
            others = [v for v in op.outputs[1:] if v not in paired and match.readers_of(v)]
            if len(others) == 1 and (result := paired.get(op.outputs[0])):
                inside = cone([result], step_back)
                members = set(inside)
                handed_on = [
                    value
                    for inner in inside[:-1]
                    for value in inner.outputs
                    if value.origin is Origin.DATA
                    and any(
                        r not in members and not r.traits.measures for r in match.readers_of(value)
                    )
                ]
                for value in handed_on[-1:]:
                    yield (value, others[0]) if flip == 1 else (others[0], value)


def by_fused_weights(strays: list[WeightPair]) -> Iterator[tuple[Value, Value]]:
    """A fused op starts where its first layer does, or else ends where its last weight is read."""
    for flip in (1, -1):
        parts: dict[Op, list[Op]] = defaultdict(list)
        for pair in strays:
            if pair.base.view.size > likeness.SCALAR:
                part, fused = (pair.op, pair.reader)[::flip]
                parts[fused].append(part)
        for fused, ops in parts.items():
            first, *_, last = sorted([*ops, ops[0]], key=lambda op: op.position)
            if first.traits.is_layer:
                ends = first.operands[0], fused.operands[0]
            elif first is not last and not fused.traits.is_elementwise:
                ends = last.outputs[0], fused.outputs[0]
            else:
                continue
            if all(value.origin is Origin.DATA for value in ends):
                yield ends if flip == 1 else (ends[1], ends[0])
