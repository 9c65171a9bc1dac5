"""Rules for what a run measured."""

from collections.abc import Callable

from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.rules.report import Severity, Table
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.runtime.records import Outcome, OutputDiff, RunResult, Symptom
from onnxdiff.words import code, listing, names

_STOPS_LOADING = {Flaw.UNDEFINED, Flaw.BAD_DATA, Flaw.TYPE_CONFLICT, Flaw.UNLOADABLE}


def _is_foreseen(facts: Facts, run: RunResult) -> bool:
    """Another error already names the cause of the candidate's failure."""
    base, candidate = facts.diff.base, facts.diff.candidate
    flaws = {p.flaw for p in candidate.problems} - {p.flaw for p in base.problems}
    lacks_data = any(file.problem for file in candidate.external_files)
    return not run.candidate_at_fault or lacks_data or bool(flaws & _STOPS_LOADING)


def _sentences(outputs: list[OutputDiff]) -> str:
    shown = outputs if len(outputs) <= 2 else outputs[:1]
    text = "; ".join(f"{code(output.name)} {output.detail}" for output in shown)
    return (
        text if shown is outputs else f"{text}, and {len(outputs) - 1:,} other outputs are affected"
    )


def _hit(
    facts: Facts, wanted: Callable[[OutputDiff], bool], ending: Callable[[RunResult], str]
) -> Hits:
    if facts.run and (outputs := list(filter(wanted, facts.run.outputs))):
        rows = [[code(output.name), output.detail or ""] for output in outputs]
        table = Table(["Output", "Problem"], rows) if len(outputs) > 2 else None
        inputs = "synthetic" if facts.run.synthetic_inputs else "real"
        message = f"On {inputs} inputs, {_sentences(outputs)}.{ending(facts.run)}"
        yield Hit([output.name for output in outputs], message, table)


def _cause(run: RunResult) -> str:
    has_error = any(output.symptom is Symptom.ERROR for output in run.outputs)
    text = f" The {run.precision} tolerance is {run.tolerance:g}." if has_error else ""
    if run.first_divergence:
        text += f" The first tensor to diverge is {code(run.first_divergence)}."
    if run.nodes_to_exclude:
        text += f" The nodes to keep in full precision are {names(run.nodes_to_exclude)}."
    elif worst := max(run.layers, key=lambda layer: layer.blame, default=None):
        place = f"{worst.op} {code(worst.node or worst.tensor)}"
        text += f" The most error is added by {place}." if worst.added_error else ""
    return text


def _with_exclusions(facts: Facts, hits: Hits) -> Hits:
    """The whole list, to paste into a quantizer's `nodes_to_exclude`."""
    layers = {layer.node: layer for layer in facts.run.layers} if facts.run else {}
    listed = [layers[node] for node in facts.run.nodes_to_exclude] if facts.run else []
    rows = [[code(x.node), x.op, f"{x.output_error or 0:.2g}"] for x in listed]
    table = Table(["Node to exclude", "Operator", "Output error from it alone"], rows)
    return (hit._replace(table=table) if rows else hit for hit in hits)


@rule(
    "outputs.candidate-fails",
    Severity.ERROR,
    why="The candidate does not load, crashes, hangs or rejects an input, where the base works.",
    fix="Keep the input with `--save-inputs FILE.npz`, and find the step of the optimization "
    "after which the model no longer runs. If it is only slow, raise `--timeout`.",
)
def candidate_fails(facts: Facts) -> Hits:
    if (run := facts.run) and run.candidate_failure and not _is_foreseen(facts, run):
        where = f"onnxruntime {run.onnxruntime}"
        yield Hit(["candidate"], f"In {where}, the candidate {run.candidate_failure}.")


@rule(
    "outputs.broken",
    Severity.ERROR,
    why="An output has another shape, a new NaN or infinity, or an error far beyond what the "
    "change of precision and the base's own noise explain.",
    fix="Start at the first tensor that diverges. If the model was quantized, exclude the listed "
    "nodes or calibrate it again. `--inputs` checks it on real data.",
)
def broken(facts: Facts) -> Hits:
    return _with_exclusions(facts, _hit(facts, lambda o: o.outcome is Outcome.BROKEN, _cause))


@rule(
    "outputs.drifted",
    Severity.WARNING,
    why="An output is beyond the tolerance for this precision, but not so far that it is surely "
    "broken. Whether users notice depends on the task.",
    fix="Check it on real data with `--inputs`, or evaluate the task. To lower the error, keep the "
    "listed nodes in full precision (`nodes_to_exclude` in onnxruntime's quantizers).",
)
def drifted(facts: Facts) -> Hits:
    def wanted(output: OutputDiff) -> bool:
        return output.outcome is Outcome.DRIFTED and output.symptom is not Symptom.COLLAPSED

    if facts.run and any(output.outcome is Outcome.BROKEN for output in facts.run.outputs):
        return _hit(facts, wanted, lambda _: "")  # that finding has the cause
    return _with_exclusions(facts, _hit(facts, wanted, _cause))


@rule(
    "outputs.channel-collapsed",
    Severity.WARNING,
    why="A channel that varies in the base is constant in the candidate, however small the overall "
    "error. Scores that share an 8-bit scale with box coordinates all round to zero.",
    fix="Exclude the last nodes from quantization, or give those channels an output of their own.",
)
def channel_collapsed(facts: Facts) -> Hits:
    return _hit(facts, lambda o: o.symptom is Symptom.COLLAPSED, lambda _: "")


@rule(
    "outputs.float16-overflow",
    Severity.WARNING,
    why="A value leaves the range of float16 and spoils an output. The CPU provider hides this by "
    "computing in float32, but a GPU or an NPU may not.",
    fix="Keep the nodes that compute and read it in float32 (`node_block_list` in the converter).",
)
def float16_overflow(facts: Facts) -> Hits:
    if facts.run and (found := facts.run.float16_overflow) and not found.failure:
        where = f" at {names(found.tensors)}" if found.tensors else ""
        yield Hit(
            found.tensors or [output.name for output in found.outputs],
            f"In true float16, values go out of range{where}, and then "
            f"{_sentences(found.outputs)}. The CPU provider hides this by computing in float32.",
        )


@rule(
    "outputs.inconclusive",
    Severity.WARNING,
    why="The base gives nothing steady to compare with: it differs from itself by more than the "
    "tolerance when graph optimizations are switched off, or its output is empty. Or it varies "
    "so little between inputs that a candidate which ignores them has a small error too.",
    fix="Pass real data with `--inputs`, or evaluate both models on their task.",
)
def inconclusive(facts: Facts) -> Hits:
    ending = " The run settles nothing there."
    return _hit(facts, lambda o: o.outcome is Outcome.INCONCLUSIVE, lambda _: ending)


@rule(
    "outputs.not-measured",
    Severity.WARNING,
    why="A run was asked for, but the two models could not be run on the same inputs. The other "
    "findings rest on the static comparison alone.",
    fix="If the base rejects synthetic inputs, set sizes with `--dim` or pass real data with "
    "`--inputs`. If it is slow, raise `--timeout`. If the candidate has an error, repair that.",
)
def not_measured(facts: Facts) -> Hits:
    if not (run := facts.run):
        return
    lead = "Not everything was measured" if run.outputs else "The outputs were not measured"
    if run.base_failure:
        yield Hit(["base"], f"{lead}, because the base {run.base_failure}.")
    elif run.candidate_failure and _is_foreseen(facts, run):
        yield Hit(["candidate"], f"{lead}, because the candidate {run.candidate_failure}.")
    elif run.float16_overflow and (failure := run.float16_overflow.failure):
        cause = f"with every result rounded, the model {failure}"
        yield Hit(["float16"], f"A hidden float16 overflow was not ruled out: {cause}.")


@rule(
    "outputs.input-range",
    Severity.INFO,
    why="A quantized input clips what lies outside its calibrated range, so synthetic values stay "
    "inside it. The run says nothing about whether that range suits real data.",
    fix="Compare the range with your data, or pass real data with `--inputs`.",
)
def input_range(facts: Facts) -> Hits:
    if (run := facts.run) and run.outputs and run.input_ranges:
        spans = (f"{code(n)} within {a:.3g} to {b:.3g}" for n, (a, b) in run.input_ranges.items())
        message = f"Synthetic inputs kept to the quantized range: {listing(spans)}."
        yield Hit(list(run.input_ranges), message)
