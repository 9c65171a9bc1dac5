"""Rules for what a run measured."""

from collections.abc import Callable

from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.rules import output_advice as advice
from onnxdiff.rules.graph import RIGHT_PADDING
from onnxdiff.rules.report import Severity, Table
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.runtime.records import Outcome, OutputDiff, RunResult, Symptom
from onnxdiff.words import code, listing, names, plural

_STOPS_LOADING = {Flaw.UNDEFINED, Flaw.BAD_DATA, Flaw.TYPE_CONFLICT, Flaw.UNLOADABLE}


def _is_foreseen(facts: Facts, run: RunResult) -> bool:
    """Another error already names the cause of the candidate's failure."""
    base, candidate = facts.diff.base, facts.diff.candidate
    flaws = {p.flaw for p in candidate.problems} - {p.flaw for p in base.problems}
    lacks_data = any(file.problem for file in candidate.external_files)
    return not run.candidate_at_fault or lacks_data or bool(flaws & _STOPS_LOADING)


def _sentences(outputs: list[OutputDiff]) -> str:
    if len(outputs) > 1 and len({output.detail for output in outputs}) == 1:
        return f"each of {names(output.name for output in outputs)} {outputs[0].detail}"
    shown = outputs if len(outputs) <= 2 else outputs[:1]
    text = "; ".join(f"{code(output.name)} {output.detail}" for output in shown)
    return (
        text if shown is outputs else f"{text}, and {len(outputs) - 1:,} other outputs are affected"
    )


def _chosen(facts: Facts, wanted: Callable[[OutputDiff], bool]) -> list[OutputDiff]:
    return list(filter(wanted, facts.run.outputs)) if facts.run else []


def _hit(run: RunResult, outputs: list[OutputDiff], ending: str = "") -> Hit:
    rows = [[code(output.name), output.detail or ""] for output in outputs]
    table = Table(["Output", "Problem"], rows) if len(outputs) > 2 else None
    message = f"On {run.input_kind}, {_sentences(outputs)}.{ending}"
    return Hit([name for o in outputs for name in o.members or [o.name]], message, table)


def _with_cause(facts: Facts, run: RunResult, outputs: list[OutputDiff]) -> Hit:
    cause = advice.cause(facts, run, outputs)
    hit = _hit(run, outputs, advice.context(outputs[0]) + cause.sentence)
    return hit._replace(table=cause.table or hit.table, fix=cause.fix, nodes=cause.nodes)


def _trials(facts: Facts, outcome: Outcome) -> Hits:
    """Those whose worst output has this outcome."""
    for trial in facts.run.trials if facts.run else ():
        worst = max((o.outcome for o in trial.outputs), key=lambda o: o.rank, default=None)
        if worst is outcome and not trial.is_excused:
            message = f"With {trial.condition}, {_sentences(trial.outputs)}."
            yield Hit([o.name for o in trial.outputs], message, fix=advice.for_trial(trial))


@rule(
    "outputs.candidate-fails",
    Severity.ERROR,
    why="The candidate does not load, crashes, hangs or rejects an input, where the base works.",
    fix="Keep the input with `--save-inputs FILE.npz`, and find the step of the optimization "
    "after which the model no longer runs. If it is only slow, raise `--timeout`.",
)
def candidate_fails(facts: Facts) -> Hits:
    if (run := facts.run) and run.candidate_failure and not _is_foreseen(facts, run):
        message = f"In onnxruntime {run.onnxruntime}, the candidate {run.candidate_failure}."
        yield Hit(["candidate"], message, fix=None if run.candidate_loads else advice.NOT_LOADED)


@rule(
    "outputs.broken",
    Severity.ERROR,
    why="An output has another shape, a new NaN or infinity, or an error far beyond what the "
    "change of precision and the base's own noise explain.",
    fix="Start at the first tensor that diverges, and undo the step that changed it.",
)
def broken(facts: Facts) -> Hits:
    if facts.run and (outputs := _chosen(facts, lambda o: o.outcome is Outcome.BROKEN)):
        yield _with_cause(facts, facts.run, outputs)
    yield from _trials(facts, Outcome.BROKEN)


@rule(
    "outputs.drifted",
    Severity.WARNING,
    why="An output is beyond the tolerance for this precision, but not so far that it is surely "
    "broken. Whether users notice depends on the task.",
    fix="Lower the error, or evaluate the task and accept it in the policy's `[tolerances]`.",
)
def drifted(facts: Facts) -> Hits:
    def wanted(output: OutputDiff) -> bool:
        return output.outcome is Outcome.DRIFTED and output.symptom is not Symptom.COLLAPSED

    if facts.run and (outputs := _chosen(facts, wanted)):
        if _chosen(facts, lambda o: o.outcome is Outcome.BROKEN):  # that finding has the cause
            yield _hit(facts.run, outputs)._replace(fix="Repair the broken outputs first.")
        else:
            yield _with_cause(facts, facts.run, outputs)
    yield from _trials(facts, Outcome.DRIFTED)


@rule(
    "outputs.channel-collapsed",
    Severity.WARNING,
    why="A channel that varies in the base is constant or ruined in the candidate, however small "
    "the overall error. Scores that share an 8-bit scale with box coordinates all round to zero.",
    fix="Exclude the last nodes from quantization, or give those channels an output of their own.",
)
def channel_collapsed(facts: Facts) -> Hits:
    if facts.run and (outputs := _chosen(facts, lambda o: o.symptom is Symptom.COLLAPSED)):
        yield _hit(facts.run, outputs)


@rule(
    "outputs.float16-overflow",
    Severity.WARNING,
    why="A value leaves the range of float16 and spoils an output. The CPU provider hides this by "
    "computing in float32, but a GPU or an NPU may not.",
    fix="Keep the nodes that compute and read it in float32 (`node_block_list` in the converter).",
)
def float16_overflow(facts: Facts) -> Hits:
    run = facts.run
    if run and (found := run.float16_overflow) and not (found.failure or run.overflow_is_cause):
        where = f" at {names(found.tensors)}" if found.tensors else ""
        yield Hit(
            found.tensors or [output.name for output in found.outputs],
            f"In true float16, values go out of range{where}, and then "
            f"{_sentences(found.outputs)}. The CPU provider hides this by computing in float32.",
            nodes=found.nodes,
            fix=advice.BLOCK if found.nodes else None,
        )


@rule(
    "outputs.inconclusive",
    Severity.WARNING,
    why="The run gives nothing firm to compare with. The base differs from itself by more than the "
    "tolerance when graph optimizations are switched off, its output is empty or hardly varies "
    "between inputs, or the samples are too few.",
    fix="Pass real data with `--inputs`, or evaluate both models on their task.",
)
def inconclusive(facts: Facts) -> Hits:
    def wanted(output: OutputDiff) -> bool:
        return output.outcome is Outcome.INCONCLUSIVE and output.symptom is not Symptom.UNCALIBRATED

    if (run := facts.run) and (outputs := _chosen(facts, wanted)):
        hit = _hit(run, outputs, " The run settles nothing there.")
        yield hit._replace(fix=advice.when_inconclusive(run, outputs))


@rule(
    "outputs.needs-data",
    Severity.WARNING,
    why="The candidate's activations were calibrated on data, and the run had only noise. Noise "
    "has cleared a classifier that changes 60% of its labels, and failed one that changes none.",
    fix="Pass real samples with `--inputs`, best others than those of the calibration.",
)
def needs_data(facts: Facts) -> Hits:
    if facts.run and (outputs := _chosen(facts, lambda o: o.symptom is Symptom.UNCALIBRATED)):
        ending = " That settles nothing: the activations were calibrated on real data."
        yield _hit(facts.run, outputs, ending)


@rule(
    "outputs.clipped",
    Severity.INFO,
    why="On your data, these activations leave the range that they were calibrated for, and are "
    "cut off there. A little of that is by design. Much of it means a wrong calibration.",
    fix="If the outputs drift, calibrate again on data that is preprocessed as these samples are.",
)
def clipped(facts: Facts) -> Hits:
    if facts.run and (found := facts.run.clipping):
        message = f"Real values are clipped in {plural(len(found), 'quantized activation')}."
        rows = [
            [
                code(each.tensor),
                advice.span(each.calibrated),
                advice.span(each.seen),
                f"{each.share:.2%}",
                f"{each.relative_error:.2g}",
            ]
            for each in found
        ]
        columns = ["Activation", "Calibrated", "Seen", "Values clipped", "Error from clipping"]
        yield Hit([each.tensor for each in found], message, Table(columns, rows))


@rule(
    "outputs.right-padding-only",
    Severity.INFO,
    why="The models differ when a batch is padded on the left. The base's own results move with "
    "such padding too, as BERT's do, so its callers already pad on the right.",
    fix="Keep padding on the right.",
)
def right_padding_only(facts: Facts) -> Hits:
    for trial in facts.run.trials if facts.run else ():
        if trial.is_excused:
            yield Hit([output.name for output in trial.outputs], RIGHT_PADDING)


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
        yield Hit(
            ["base"], f"{lead}, because the base {run.base_failure}.", fix=advice.for_base(run)
        )
    elif run.candidate_failure and _is_foreseen(facts, run):
        yield Hit(
            ["candidate"],
            f"{lead}, because the candidate {run.candidate_failure}.",
            fix="Repair that first, and run again.",
        )
    elif run.float16_overflow and (failure := run.float16_overflow.failure):
        cause = f"with every result rounded, the model {failure}"
        yield Hit(
            ["float16"],
            f"A hidden float16 overflow was not ruled out: {cause}.",
            fix=advice.ON_A_GPU,
        )
    for trial in (trial for trial in run.trials if trial.failure):
        message = f"The models were not tried with {trial.condition}: {trial.failure}."
        yield Hit([trial.condition], message, fix="Set a longer length with `--dim NAME=SIZE`.")


@rule(
    "outputs.input-range",
    Severity.INFO,
    why="A quantized input clips what lies outside its calibrated range, so synthetic values stay "
    "inside it. The run says nothing about whether that range suits real data.",
    fix="Compare the range with your data, or pass real data with `--inputs`.",
)
def input_range(facts: Facts) -> Hits:
    if (run := facts.run) and run.outputs and run.input_ranges:
        spans = (f"{code(n)} within {advice.span(ends)}" for n, ends in run.input_ranges.items())
        message = f"Synthetic inputs kept to the quantized range: {listing(spans)}."
        yield Hit(list(run.input_ranges), message)
