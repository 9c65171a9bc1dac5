"""Rules for lossy encodings."""

from collections import Counter
from collections.abc import Iterator

from onnxdiff.differ.records import Agreement, Fault, TensorDiff
from onnxdiff.rules.report import Severity
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.rules.weights import faulty, float32_fix, table, tensor_hit, with_layers
from onnxdiff.words import code, names, plural

_ONE_BIT_DB = 6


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
    shown = encodings.most_common(3 if len(encodings) == 3 else 2)
    parts = [f"{plural(count, 'weight')} to {name}" for name, count in shown]
    if rest := encodings.total() - sum(count for _, count in shown):
        parts.append(f"{rest:,} to other encodings")
    sentences = [", ".join(parts)] if parts else []
    for change in changes[:3]:
        which = names(change.tensors) if change.count < 3 else plural(change.count, "activation")
        detail = f" ({change.detail})" if change.detail else ""
        sentences.append(f"{which} from {change.before} to {change.after}{detail}")
    if sentences:
        kinds = [t.candidate_element for t in _explained(facts)] + [c.element for c in changes]
        unmeasured = "" if facts.run and facts.run.outputs else " The outputs were not measured."
        doubts = dict(_beyond_a_run(facts))
        message = " ".join([f"Precision changed: {'; '.join(sentences)}.{unmeasured}", *doubts])
        fix = None if unmeasured else "This clears once the outputs are within tolerance."
        if doubts:
            fix = " ".join(["A run cannot clear this.", *doubts.values()])
        yield Hit(kinds, message, stays=bool(doubts), fix=fix)


def _beyond_a_run(facts: Facts) -> Iterator[tuple[str, str]]:
    """Each doubt, and what to do about it."""
    if graph := facts.diff.graph:
        if graph.is_lossy_in_a_branch:
            fix = "Keep the branch in float32, or review it and waive this."
            yield "Some of this is in a branch that a run may not take.", fix
        for change in [change for change in graph.precision if change.exact_up_to][:1]:
            largest = f"{change.exact_up_to:,}"
            yield (
                f"{change.after} holds counts and positions exactly only up to {largest}.",
                f"Waive it if no sequence is longer than {largest}, or keep the Casts from "
                "integers and the nodes that read them in float32.",
            )


def _kept_in_float32(facts: Facts, fault: Fault, lead: str) -> Hits:
    tensors, fix = faulty(facts, fault), float32_fix(facts)
    if not (facts.run and facts.run.outputs):
        fix = f"Measure the outputs with `--run`. If they drift, {fix[0].lower()}{fix[1:]}"
    return (hit._replace(fix=fix) for hit in with_layers(tensor_hit(tensors, lead), tensors))


@rule(
    "precision.clamped",
    Severity.WARNING,
    why="A float16 converter limited constants that were too large, to 65504 or to 10000. That is "
    "harmless for a mask, and ruins a multiplier.",
    fix="Measure the outputs with `--run`, or keep the node in float32.",
    cleared_by_run=True,
)
def clamped(facts: Facts) -> Hits:
    return _kept_in_float32(facts, Fault.CLAMPED, "float16 clamped {}")


@rule(
    "precision.flushed",
    Severity.WARNING,
    why="A constant is too small for float16, and became zero or the smallest value. An epsilon "
    "that became zero no longer guards its division.",
    fix="Measure the outputs with `--run`, or keep the node in float32.",
    cleared_by_run=True,
)
def flushed(facts: Facts) -> Hits:
    lost = (t for t in faulty(facts, Fault.FLUSHED) if t.op in ("Clip", "Max") and not t.sqnr_db)
    is_unguarded = any(lost)  # it shows only on a zero, which a run may well lack
    for hit in _kept_in_float32(facts, Fault.FLUSHED, "float16 lost {}"):
        fix = f"A run cannot clear a lower bound that became zero. {float32_fix(facts)}"
        yield hit._replace(stays=True, fix=fix) if is_unguarded else hit


@rule(
    "precision.low-sqnr",
    Severity.INFO,
    why="The encoding explains these weights' error, but it is large. They are the first suspects "
    "if the outputs drift.",
    fix="Quantize these layers per channel, or exclude them.",
)
def low_sqnr(facts: Facts) -> Hits:
    rounded = _explained(facts)
    poor = [tensor for tensor in rounded if tensor.cause and not tensor.fault]
    if poor := sorted(poor, key=lambda tensor: tensor.sqnr_db or 0):
        worst = f"{code(poor[0].base)} in {code(poor[0].layer)}, at {poor[0].sqnr_db:.1f} dB"
        many = f"{len(poor):,} weights. The worst is " if poor[1:] else ""
        message = f"Low SQNR in {many}{worst}: {poor[0].cause}."
        hit = Hit([tensor.base for tensor in poor], message, table(poor) if poor[1:] else None)
        usual = sorted(tensor.sqnr_db or 0 for tensor in rounded)[len(rounded) // 2]
        outliers = [tensor for tensor in poor if (tensor.sqnr_db or 0) < usual - _ONE_BIT_DB]
        fix = None if outliers else "Use a smaller block or more bits if the outputs drift."
        yield from with_layers(iter([hit._replace(fix=fix)]), outliers)
