"""float16 overflow that the CPU provider hides, by computing in float32."""

from onnxdiff.inspection.model import Model
from onnxdiff.runtime.accuracy.judge import Judge, badness
from onnxdiff.runtime.inputs.synthetic import LazyFeed
from onnxdiff.runtime.operators import computes_in_float16, computes_tensors
from onnxdiff.runtime.pair import Pair
from onnxdiff.runtime.process.requests import Edit
from onnxdiff.runtime.records import Outcome, OutputDiff, Overflow, Symptom

_WORSE = 2  # rounding at every node adds some error by itself


def find(
    pair: Pair, feeds: list[LazyFeed], judge: Judge, usual: list[OutputDiff]
) -> Overflow | None:
    """Runs again with every result rounded. An overflow counts only if it spoils an output."""
    model = pair.candidate.model
    edits = Edit(rounded=computes_in_float16(pair.base.model)), Edit(rounded=True)
    pair.load(edits, optimized=False)
    found, spoiled = pair.compare(feeds), []
    for before in usual:
        after = judge.output(before.name, found[before.name], None)
        level = _WORSE * max(judge.tolerance.passes, before.worst_error or 0, before.noise or 0)
        if after.symptom is Symptom.NOT_FINITE or (after.worst_error or 0) > level:
            spoiled += [after] if after.outcome is not Outcome.WITHIN else []
    if not spoiled:
        return None
    ranks = badness(found[spoiled[0].name])
    feed = pair.bridge.feed(feeds[ranks.index(max(ranks))]())
    inner = [
        name for node in filter(computes_tensors, model.proto.graph.node) for name in node.output
    ]
    exposed = list(filter(None, inner)) or model.graph.outputs
    pair.candidate.load(Edit(tuple(exposed), rounded=True), optimized=False)
    origins = _origins(model, pair.candidate.ask("infinities", feed, exposed))
    is_certain = any(output.outcome is Outcome.BROKEN for output in spoiled)
    return Overflow(tensors=origins, outputs=spoiled) if origins or is_certain else None


def _origins(model: Model, infinite: dict[str, bool]) -> list[str]:
    """Where finite operands give an infinity. A negative one may be only a mask, and comes last."""
    found = [
        name
        for node in model.graph.dataflow_order()
        if infinite.keys().isdisjoint(node.inputs)
        for name in node.outputs
        if name in infinite
    ]
    return sorted(found, key=lambda name: not infinite[name])
