"""Rules for lossy encodings."""

from collections import Counter

from onnxdiff.differ.records import Agreement, Fault, TensorDiff
from onnxdiff.rules.report import Severity
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.rules.weights import faulty, table, tensor_hit, with_layers
from onnxdiff.words import code, listing, names, plural


def _explained(facts: Facts) -> list[TensorDiff]:
    tensors = facts.diff.weights.tensors if facts.diff.weights else []
    return [tensor for tensor in tensors if tensor.agreement is Agreement.EXPLAINED]


@rule(
    "precision.lossy",
    Severity.WARNING,
    why="Weights or activations are held in another precision or on another scale. Sound weights "
    "do not show that the outputs survive: only a measurement does.",
    fix="Only a run within tolerance clears this: `--run`, best with real data in `--inputs`.",
    cleared_by_run=True,
)
def lossy(facts: Facts) -> Hits:
    encodings = Counter(tensor.candidate_encoding for tensor in _explained(facts))
    changes = facts.diff.graph.precision if facts.diff.graph else []
    parts = [f"{plural(count, 'weight')} to {name}" for name, count in encodings.most_common()]
    sentences = [listing(parts, 3)] if parts else []
    for change in changes[:3]:
        which = names(change.tensors) if change.count < 3 else plural(change.count, "activation")
        detail = f" ({change.detail})" if change.detail else ""
        sentences.append(f"{which} from {change.before} to {change.after}{detail}")
    if sentences:
        kinds = [t.candidate_element for t in _explained(facts)] + [c.element for c in changes]
        unmeasured = "" if facts.run and facts.run.outputs else " The outputs were not measured."
        stays = bool(facts.diff.graph and facts.diff.graph.is_lossy_in_a_branch)
        branch = " Some of this is in a branch that a run may not take." if stays else ""
        message = f"Precision changed: {'; '.join(sentences)}.{unmeasured}{branch}"
        yield Hit(kinds, message, stays=stays)


@rule(
    "precision.clamped",
    Severity.WARNING,
    why="A float16 converter limited constants that were too large, to 65504 or to 10000. That is "
    "harmless for a mask, and ruins a multiplier.",
    fix="Measure the outputs with `--run`, or keep the node in float32.",
    cleared_by_run=True,
)
def clamped(facts: Facts) -> Hits:
    tensors = faulty(facts, Fault.CLAMPED)
    return with_layers(tensor_hit(tensors, "float16 clamped {}"), tensors)


@rule(
    "precision.flushed",
    Severity.WARNING,
    why="A constant is too small for float16, and became zero or the smallest value. An epsilon "
    "that became zero no longer guards its division.",
    fix="Measure the outputs with `--run`, or keep the node in float32.",
    cleared_by_run=True,
)
def flushed(facts: Facts) -> Hits:
    tensors = faulty(facts, Fault.FLUSHED)
    return with_layers(tensor_hit(tensors, "float16 lost {}"), tensors)


@rule(
    "precision.low-sqnr",
    Severity.INFO,
    why="The encoding explains these weights' error, but it is large. They are the first suspects "
    "if the outputs drift.",
    fix="Quantize these layers per channel, or exclude them.",
)
def low_sqnr(facts: Facts) -> Hits:
    poor = [tensor for tensor in _explained(facts) if tensor.cause and not tensor.fault]
    if poor := sorted(poor, key=lambda tensor: tensor.sqnr_db or 0):
        worst = f"{code(poor[0].base)} in {code(poor[0].layer)}, at {poor[0].sqnr_db:.1f} dB"
        message = (
            f"Low SQNR in {plural(len(poor), 'weight')}. The worst is {worst}: {poor[0].cause}."
        )
        hit = Hit([tensor.base for tensor in poor], message, table(poor) if poor[1:] else None)
        yield from with_layers(iter([hit]), poor)
