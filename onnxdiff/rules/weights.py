"""Rules for the values of weights."""

from onnxdiff.differ.records import Agreement, Fault, TensorDiff, TensorNote, WeightsDiff
from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.ir import traits
from onnxdiff.ir.encodings import Grade
from onnxdiff.rules.report import Severity, Table
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.words import code, listing, names, plural, size

_CHANGED = (Fault.CHANGED, Fault.UNRELATED, Fault.SATURATED)
_NEGLIGIBLE_SHARE = 0.01  # of the candidate's weight bytes


def _weights(facts: Facts) -> WeightsDiff:
    return facts.diff.weights or WeightsDiff()


def faulty(facts: Facts, *faults: Fault) -> list[TensorDiff]:
    found = [tensor for tensor in _weights(facts).tensors if tensor.fault in faults]
    return sorted(found, key=lambda tensor: tensor.sqnr_db or 0)


def tensor_hit(tensors: list[TensorDiff], lead: str, close: str = "") -> Hits:
    """`lead` has a place for the number of weights."""
    if tensors:
        told = listing((f"{code(t.base)} ({t.cause})" for t in tensors), 3, "; ")
        message = f"{lead.format(plural(len(tensors), 'weight'))}: {told}. {close}".strip()
        yield Hit([t.base for t in tensors], message, table(tensors) if tensors[3:] else None)


def table(tensors: list[TensorDiff]) -> Table:
    rows = [
        [code(t.base), code(t.layer), t.candidate_encoding, _decibels(t), t.cause or ""]
        for t in tensors
    ]
    return Table(["Weight", "Layer", "Encoding", "SQNR", "Cause"], rows)


def _decibels(tensor: TensorDiff) -> str:
    return "" if tensor.sqnr_db is None else f"{tensor.sqnr_db:.1f} dB"


def float32_fix(facts: Facts) -> str:
    """The float16 converters narrow a Constant node whoever reads it."""
    first = ""
    if "Constant" in facts.diff.base.operator_histogram:
        first = (
            ", after turning the base's Constant nodes into initializers "
            "(`extract_constant_to_initializer` in onnxoptimizer)"
        )
    return f"Pass these nodes as `node_block_list` to the converter{first}."


def with_layers(hits: Hits, tensors: list[TensorDiff]) -> Hits:
    """Adds the nodes that read the weights, for a fix that leaves them in full precision."""
    nodes = list(dict.fromkeys(tensor.layer for tensor in tensors if tensor.is_layer_named))
    return (hit._replace(nodes=nodes) for hit in hits)


def _note_hit(notes: list[TensorNote], lead: str) -> Hits:
    if notes:
        told = listing((f"{code(note.name)} {note.note}" for note in notes), 3, "; ")
        yield Hit([note.name for note in notes], f"{lead}: {told}.")


def _is_other_checkpoint(facts: Facts) -> bool:
    """Most weights changed, by count and by bytes."""
    tensors = [tensor for tensor in _weights(facts).tensors if tensor.base_bytes > 16]
    changed = [tensor for tensor in tensors if tensor.fault in _CHANGED]
    share = sum(t.base_bytes for t in changed) / max(1, sum(t.base_bytes for t in tensors))
    return len(changed) > max(2, len(tensors) / 4) and share > 0.5


@rule(
    "weights.not-finite",
    Severity.ERROR,
    why="A weight holds NaN or infinity where the base's does not. Every value computed from it "
    "is destroyed.",
    fix="Keep that node in float32, or recalibrate on data that has no NaN.",
)
def not_finite(facts: Facts) -> Hits:
    tensors = faulty(facts, Fault.NOT_FINITE)
    fix = float32_fix(facts) if all(t.candidate_grade is Grade.HALF for t in tensors) else None
    for hit in with_layers(tensor_hit(tensors, "Values are destroyed in {}"), tensors):
        yield hit._replace(fix=fix)
    yield from _note_hit(_weights(facts).not_finite, "A new weight is destroyed")


@rule(
    "weights.bad-scale",
    Severity.ERROR,
    why="A quantization scale is zero, NaN or infinite, so the tensor that it scales is lost.",
    fix="Recalibrate on data that exercises this tensor, or exclude the node from quantization.",
)
def bad_scale(facts: Facts) -> Hits:
    yield from _note_hit(_weights(facts).bad_scales, "A scale destroys its activation")
    tensors = faulty(facts, Fault.ZERO_SCALE)
    yield from with_layers(tensor_hit(tensors, "A scale wipes out values of {}"), tensors)


@rule(
    "weights.unreadable",
    Severity.WARNING,
    why="Weight data could not be read, so those values were not compared.",
    fix="Put the file that is named in place, whole, and compare again.",
)
def unreadable(facts: Facts) -> Hits:
    candidate, notes = facts.diff.candidate, _weights(facts).unreadable
    is_reported = any(file.problem for file in candidate.external_files)
    if notes and not is_reported and not any(p.flaw is Flaw.BAD_DATA for p in candidate.problems):
        causes = listing((code(note.note) for note in notes), 2, "; ")
        count = plural(len(notes), "weight")
        yield Hit([note.name for note in notes], f"Could not read {count}: {causes}.")


@rule(
    "weights.other-checkpoint",
    Severity.WARNING,
    why="Most weights differ by more than any encoding explains. The candidate was retrained, or "
    "made from another checkpoint.",
    fix="Compare with the model that the candidate was made from. For a retrained model, gate "
    "with `--select contract` and evaluate it on your task.",
)
def other_checkpoint(facts: Facts) -> Hits:
    if _is_other_checkpoint(facts):
        changed, total = faulty(facts, *_CHANGED), len(_weights(facts).tensors)
        subjects = [t.base for t in sorted(changed, key=lambda tensor: -tensor.base_bytes)]
        count = f"{len(changed):,} of {total:,} weights"
        message = f"{count} have other values, such as {names(subjects[:3])}."
        yield Hit(subjects, f"This is another checkpoint: {message}", table(changed))


@rule(
    "weights.changed",
    Severity.WARNING,
    why="Weights differ by more than their encoding explains. Pruning and error-compensating "
    "quantizers do this on purpose. A stale data file or a wrong fold does it by mistake.",
    fix="If the change is intended, as with pruning or a quantizer's bias correction, waive it. "
    "If not, save the model again with a fresh data file, or turn off the step that made it.",
)
def changed(facts: Facts) -> Hits:
    if not _is_other_checkpoint(facts):
        tensors = faulty(facts, Fault.CHANGED, Fault.UNRELATED)
        yield from tensor_hit(tensors, "No encoding explains the change in {}")


@rule(
    "weights.wrong-axis",
    Severity.WARNING,
    why="Per-channel scales are applied along another axis than the one they were computed for. "
    "With a square weight, nothing else notices.",
    fix="Correct the `axis` attribute of the DequantizeLinear node.",
)
def wrong_axis(facts: Facts) -> Hits:
    return tensor_hit(faulty(facts, Fault.WRONG_AXIS), "The quantization axis is wrong in {}")


@rule(
    "weights.saturated",
    Severity.WARNING,
    why="Values do not fit the integer range at their scale, and were cut off. It happens to an "
    "int32 bias when the scale of its input or weight is tiny.",
    fix="Widen the scale, or exclude the node from quantization.",
)
def saturated(facts: Facts) -> Hits:
    if not _is_other_checkpoint(facts):
        tensors = faulty(facts, Fault.SATURATED)
        yield from with_layers(tensor_hit(tensors, "Values are cut off in {}"), tensors)


@rule(
    "weights.infinite-mask",
    Severity.WARNING,
    why="A finite mask or bound overflowed to infinity. That is harmless until a whole row is "
    "masked, when Softmax gives NaN.",
    fix="Clamp the constant to the type's largest finite value.",
)
def infinite_mask(facts: Facts) -> Hits:
    close = "A row that is wholly masked gives NaN."
    return tensor_hit(faulty(facts, Fault.INFINITE_MASK), "A mask became infinite in {}", close)


@rule(
    "weights.unknown-layout",
    Severity.WARNING,
    why="The candidate packs weights in a layout that onnxdiff does not decode, so their values "
    "were not compared.",
    fix="Measure the outputs with `--run`.",
    cleared_by_run=True,
)
def unknown_layout(facts: Facts) -> Hits:
    if notes := _weights(facts).unknown_layouts:
        subjects, ops = [note.name for note in notes], names(note.note for note in notes)
        yield Hit(
            subjects, f"Not compared, because {ops} has an unknown layout: {names(subjects)}."
        )


@rule(
    "weights.dequantized",
    Severity.WARNING,
    why="Weights that the base stores quantized are plain floats again. Constant folding does this "
    "to a DequantizeLinear, and the model loses its size and its integer kernels.",
    fix="Keep DequantizeLinear out of constant folding, or quantize last.",
)
def dequantized(facts: Facts) -> Hits:
    tensors = [
        tensor
        for tensor in _weights(facts).tensors
        if tensor.candidate_bytes > tensor.base_bytes
        and tensor.base_grade is Grade.COARSE
        and tensor.candidate_grade is not Grade.COARSE
        and tensor.agreement is not Agreement.UNEXPLAINED
    ]
    if tensors:
        subjects, count = [tensor.base for tensor in tensors], plural(len(tensors), "weight")
        yield Hit(
            subjects,
            f"DequantizeLinear was folded, undoing the quantization of {count}: {names(subjects)}.",
        )


def _waste(facts: Facts, is_large: bool) -> Hits:
    weights = _weights(facts)
    for kind, notes in (("unused", weights.unused), ("duplicated", weights.duplicated)):
        wasted = sum(note.size_bytes for note in notes)
        if notes and is_large == (wasted > _NEGLIGIBLE_SHARE * facts.diff.candidate.weight_bytes):
            subjects = [note.name for note in sorted(notes, key=lambda note: -note.size_bytes)]
            yield Hit(subjects, f"{size(wasted)} of weights are {kind}: {names(subjects)}.")


@rule(
    "weights.wasted",
    Severity.WARNING,
    why="Over 1% of the candidate's weights are never read or repeat another, and the base had "
    "less of that. A quantizer may have left the float originals behind.",
    fix="Remove unused initializers and merge duplicates, as onnxslim does.",
)
def wasted(facts: Facts) -> Hits:
    return _waste(facts, is_large=True)


@rule(
    "weights.redundant",
    Severity.INFO,
    why="A few of the candidate's weights are never read or repeat another.",
    fix="Nothing to do.",
)
def redundant(facts: Facts) -> Hits:
    return _waste(facts, is_large=False)


@rule(
    "weights.inherited",
    Severity.INFO,
    why="A weight that multiplies holds NaN or infinity in both models, so the optimization did "
    "not cause it. Masks and bounds, which are often infinite, are not reported.",
    fix="Repair it where the base is exported.",
)
def inherited(facts: Facts) -> Hits:
    weights = _weights(facts)
    if weights.flawed_in_both:
        factors = {tensor.base for tensor in weights.tensors if traits.of(tensor.op).multiplies}
        notes = [note for note in weights.flawed_in_both if note.name in factors]
        yield from _note_hit(notes, "As in the base")
