"""Nodes that no shared output depends on. A runtime executes them too, so one can break a model."""

from collections import Counter
from collections.abc import Hashable

from onnxdiff.differ.on_demand import Aligned
from onnxdiff.differ.records import Rewrite, Status
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.graph import FlatGraph, Op, cone
from onnxdiff.ir.traits import OUTPUT


def failing(
    base: FlatGraph, candidate: FlatGraph, aligned: Aligned
) -> tuple[Rewrite, dict[str, Array]] | None:
    """A new spare op that fails at sizes which the whole base accepts, and such inputs."""
    match = aligned.match
    new = _spare(candidate, match.candidate)
    old = _spare(base, match.base) if new else []
    if Counter(map(_key, new)) <= Counter(map(_key, old)):
        return None
    from onnxdiff.differ.alignment.misfits import candidate_trace
    from onnxdiff.evaluate import feeds
    from onnxdiff.evaluate.shapes.trace import trace

    for usual in aligned.sizings.usual:
        before = trace(base, usual.shapes, usual.tracer, usual.made_up)
        if before.conflict or any(map(before.rejection, old)):
            continue
        after = candidate_trace(match, usual, candidate)
        failures = [after.conflict, *(after.rejection(op) for op in new if not op.is_conditional)]
        for failure in failures:
            if failure and failure.op in new:
                line = Rewrite(f"nothing -> {failure.operator}", Status.DIFFERENT)
                line.tensors, line.proof = [failure.op.outputs[0].label], str(failure)
                line.detail = "no output of the base depends on it, but it is run all the same"
                return line, feeds.generate(base.model, before.shapes, 0)
    return None


def _spare(whole: FlatGraph, compared: FlatGraph) -> list[Op]:
    """Lowerings leave ops behind too, but the nodes of those are read."""
    used = compared.producers
    left = {value: op for op in whole.ops if op.outputs[0] not in used for value in op.outputs}
    if not left:
        return []
    read = whole.model.read_names
    ends = [
        value
        for value, op in left.items()
        if op.op == OUTPUT or any(read.isdisjoint(node.outputs) for node in op.sources)
    ]
    return [op for op in cone(ends, left.get) if op.op != OUTPUT]


def _key(op: Op) -> Hashable:
    return op.kind, *(value.key or value.name for value in op.operands)
