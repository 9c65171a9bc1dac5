"""float16 overflow, which the CPU provider may hide by computing in float32."""

from collections.abc import Iterable

from onnxdiff.inspection.graph import Node
from onnxdiff.inspection.model import Model
from onnxdiff.runtime.accuracy import branches
from onnxdiff.runtime.accuracy.judge import Judge
from onnxdiff.runtime.baseline import Baseline
from onnxdiff.runtime.inputs.script import Workload
from onnxdiff.runtime.operators import computes_in_float16, may_round
from onnxdiff.runtime.pair import Pair
from onnxdiff.runtime.process.requests import Edit, Values
from onnxdiff.runtime.process.session import Session
from onnxdiff.runtime.records import Outcome, OutputDiff, Overflow, Symptom

_WORSE = 2  # rounding at every node adds some error by itself


def find(
    pair: Pair, baseline: Baseline, workload: Workload, judge: Judge, usual: list[OutputDiff]
) -> Overflow | None:
    """Runs again with every result rounded. An overflow counts only if it spoils an output."""
    pair.candidate.start_loading(Edit(rounded=True), optimized=False)
    if (is_half := computes_in_float16(baseline.model)) or baseline.session.is_random:
        baseline.session.load(Edit(rounded=is_half), optimized=False)
        pair = pair.against(baseline.session)
    pair.candidate.finish_loading()
    found = pair.compare(workload.scripts())
    strict = [judge.output(output.name, found.tallies[output.name]) for output in usual]
    spoiled = [new for old, new in zip(usual, strict, strict=True) if _is_worse(old, new, judge)]
    if not spoiled:
        return None
    worst = [moment.script for moment in found.worst([spoiled[0].name])]
    feeds = (pair.bridge.feed(script.steps()[0].feed) for script in workload.brief(worst))
    origins = _search(pair.candidate, feeds)
    is_hidden = any(
        new.outcome is Outcome.BROKEN and old.outcome is not Outcome.BROKEN
        for old, new in zip(usual, strict, strict=True)
    )
    if not (origins or is_hidden):
        return None
    return Overflow(tensors=list(origins), outputs=spoiled, nodes=_to_block(origins, pair.model))


def _is_worse(before: OutputDiff, after: OutputDiff, judge: Judge) -> bool:
    if after.symptom is Symptom.NOT_FINITE:
        return before.symptom is not Symptom.NOISE
    level = _WORSE * max(judge.tolerance.passes, before.worst_error or 0, before.noise or 0)
    is_far = (after.worst_error or 0) > level or after.strain > _WORSE * max(1, before.strain)
    return is_far and after.outcome is not Outcome.WITHIN


def _search(candidate: Session, feeds: Iterable[Values]) -> dict[str, list[Node]]:
    """On the first feed that has any."""
    model, loaded = candidate.model, None
    for feed in feeds:
        branch = branches.taken(model, feed)
        nodes = branches.nodes(model, branch)
        inner = [name for node in nodes if may_round(node.proto) for name in node.outputs]
        exposed = list(filter(None, inner)) or model.graph.outputs
        if (edit := Edit(tuple(exposed), rounded=True, branch=branch)) != loaded:
            candidate.load(loaded := edit, optimized=False)
        if found := _origins(nodes, candidate.ask("infinities", feed, exposed)):
            return found
    return {}


def _origins(nodes: list[Node], infinite: dict[str, bool]) -> dict[str, list[Node]]:
    """Where finite operands give an infinity, each with the nodes that it spoils in turn.

    A negative one may be only a mask, and comes last.
    """
    found: dict[str, list[Node]] = {}
    source: dict[str, str] = {}
    for node in nodes:
        origin = next((source[name] for name in node.inputs if name in source), None)
        if origin is None:
            fresh = [name for name in node.outputs if name in infinite]
            found |= {name: [node] for name in fresh}
            source |= {name: name for name in fresh}
        elif node.op != "Shape":
            found[origin].append(node)
            spreads = (n for n in node.outputs if n in infinite or not may_round(node.proto))
            source |= dict.fromkeys(spreads, origin)
    return dict(sorted(found.items(), key=lambda item: not infinite[item[0]]))


def _to_block(origins: dict[str, list[Node]], base: Model) -> list[str]:
    """A converter casts back to float16 after each blocked node, so the readers need it too.

    Its own Casts are not in the model that it will be given.
    """
    known = {node.name for node in base.nodes}
    nodes = (n for each in origins.values() for n in each if n.op != "Cast" or n.name in known)
    return list(dict.fromkeys(node.name for node in nodes if node.name))
