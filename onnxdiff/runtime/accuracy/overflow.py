"""float16 overflow that the CPU provider hides, by computing in float32."""

from onnxdiff.inspection.model import Model
from onnxdiff.runtime.accuracy.judge import Judge, badness
from onnxdiff.runtime.inputs.synthetic import LazyFeed
from onnxdiff.runtime.operators import computes_in_float16, may_round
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
    found = pair.compare(feeds)
    strict = [judge.output(output.name, found[output.name], None) for output in usual]
    spoiled = [
        after
        for before, after in zip(usual, strict, strict=True)
        if _is_worse(before, after, judge.tolerance.passes)
    ]
    if not spoiled:
        return None
    ranks = badness(found[spoiled[0].name])
    feed = pair.bridge.feed(feeds[ranks.index(max(ranks))]())
    inner = [name for node in model.proto.graph.node if may_round(node) for name in node.output]
    exposed = list(filter(None, inner)) or model.graph.outputs
    pair.candidate.load(Edit(tuple(exposed), rounded=True), optimized=False)
    origins = _origins(model, pair.candidate.ask("infinities", feed, exposed))
    is_certain = any(output.outcome is Outcome.BROKEN for output in spoiled)
    return Overflow(tensors=origins, outputs=spoiled) if origins or is_certain else None


def _is_worse(before: OutputDiff, after: OutputDiff, tolerance: float) -> bool:
    level = _WORSE * max(tolerance, before.worst_error or 0, before.noise or 0)
    is_far = after.outcome is not Outcome.WITHIN and (after.worst_error or 0) > level
    return is_far or (after.symptom is Symptom.NOT_FINITE and before.symptom is not Symptom.NOISE)


def _origins(model: Model, infinite: dict[str, bool]) -> list[str]:
    """Where finite operands give an infinity. A negative one may be only a mask, and comes last."""
    found, spoiled = [], set(infinite)
    for node in model.graph.dataflow_order():
        if spoiled.isdisjoint(node.inputs):
            found += [name for name in node.outputs if name in infinite]
        elif not may_round(node.proto) and node.op != "Shape":
            spoiled.update(node.outputs)
    return sorted(found, key=lambda name: not infinite[name])
