"""Why the outputs went astray, and the one thing to do about it."""

from collections.abc import Sequence

import msgspec

from onnxdiff.differ.records import Fault, Status
from onnxdiff.rules import remedies
from onnxdiff.rules.report import Table
from onnxdiff.rules.rule import Facts
from onnxdiff.rules.weights import float32_fix
from onnxdiff.runtime.records import (
    InputKind,
    Measure,
    Outcome,
    OutputDiff,
    Precision,
    RunResult,
    Symptom,
    Trial,
)
from onnxdiff.words import code, listing, names

NOT_LOADED = (
    "If it is meant for a GPU or has custom operators, run it with `--provider cuda` or "
    "`--custom-ops`. Else find the step of the optimization after which it no longer loads."
)
ON_A_GPU = "Run on the device that will serve the model, with `--provider`."
# The plain function of that name casts to float16 between two blocked nodes, and still overflows.
BLOCK = (
    "Pass these nodes as `node_block_list` to onnxruntime's `OnnxModel.convert_float_to_float16`, "
    "or to another converter that leaves no Cast between them."
)
_BADLY_CLIPPED = 0.2  # relative error, from clipping alone
_WRONG = (Fault.ZERO_SCALE, Fault.WRONG_AXIS, Fault.UNRELATED)
_LOST_IN_FLOAT16 = (Fault.CLAMPED, Fault.FLUSHED, Fault.NOT_FINITE)


class Cause(msgspec.Struct, frozen=True):
    sentence: str  # with a space before it, or empty
    fix: str
    nodes: Sequence[str] = ()
    table: Table | None = None


def context(output: OutputDiff) -> str:
    """The level that the output missed, and the samples that missed it most."""
    if output.symptom not in (Symptom.ERROR, Symptom.TOP1) or not output.levels:
        return ""
    text = f" It passes {'from' if output.measure.is_agreement else 'up to'} "
    is_share = output.measure in (Measure.TOP1_AGREEMENT, Measure.METRIC)
    text += f"{100 * output.levels.passes:g}%." if is_share else f"{output.levels.passes:g}."
    if (output.count or 0) > 1 and (worst := [code(s.name) for s in output.worst_samples[:3]]):
        text += f" The worst {'samples are' if worst[1:] else 'sample is'} {listing(worst)}."
    return text


def cause(facts: Facts, run: RunResult, outputs: list[OutputDiff]) -> Cause:
    """The surest explanation that the run has."""
    if run.overflow_is_cause and (overflow := run.float16_overflow):
        sentence = f" Values leave the range of float16 at {names(overflow.tensors)}."
        fix = BLOCK if overflow.nodes else "Keep the nodes that compute and read them in float32."
        return Cause(sentence, fix, overflow.nodes)
    if run.clipping and (worst := run.clipping[0]).relative_error > _BADLY_CLIPPED:
        return Cause(
            f" {code(worst.tensor)} was calibrated for {span(worst.calibrated)}, but the data "
            f"gives it {span(worst.seen)}.",
            "Calibrate again, on data that is preprocessed as these samples are.",
        )
    layer = _worst_layer(run)
    where = f" The first tensor to diverge is {code(at)}." if (at := run.first_divergence) else ""
    where += layer
    graph, tensors = facts.diff.graph, facts.diff.weights.tensors if facts.diff.weights else []
    statuses = {rewrite.status for rewrite in graph.rewrites} if graph else set()
    if Status.DIFFERENT in statuses or run.precision is Precision.LOSSLESS:
        step = "rewrote that place" if where else "changed the graph or the weights"
        return Cause(where, f"No change of precision explains this. Undo the step that {step}.")
    if (
        Status.APPROXIMATE in statuses
        and run.precision is Precision.FLOAT16
        and not (graph and graph.precision)
    ):
        return Cause(where, "Turn the approximation off, or accept it in `[tolerances]`.")
    if any(tensor.fault in _WRONG for tensor in tensors):
        return Cause(where, "Repair the weights that the finding about them names.")
    # Rounding is everywhere, so the first tensor that it moves says nothing about the cause.
    if run.precision is Precision.FLOAT16 and any(t.fault in _LOST_IN_FLOAT16 for t in tensors):
        lost = (t.layer for t in tensors if t.fault in _LOST_IN_FLOAT16 and t.is_layer_named)
        return Cause(layer, float32_fix(facts), list(dict.fromkeys(lost)))
    remedy = remedies.for_rounding(facts.diff, run, outputs[0])
    fix = remedy.fix + _or_accept(run, outputs)
    return Cause(layer if remedy.nodes else "", fix, remedy.nodes, _exclusions(run, remedy.nodes))


def when_inconclusive(run: RunResult, outputs: list[OutputDiff]) -> str | None:
    if any(output.symptom is Symptom.FEW_SAMPLES for output in outputs):
        return "Pass more samples. With 35 that all agree, top-1 agreement can pass."
    if run.input_kind is InputKind.DATA:
        return "Pass data on which the base's output varies, or judge the task with `--metric`."
    return None


def for_trial(trial: Trial) -> str:
    if trial.is_witness:
        return "Undo the rewrite that `graph.wrong` names."
    return (
        f"Undo the rewrite that cannot take {trial.condition}, or waive this if your callers never "
        "send such inputs. `--save-inputs FILE.npz` keeps them."
    )


def for_base(run: RunResult) -> str:
    if run.input_kind is InputKind.DATA:
        return "Check that the base runs on this data by itself. If it is slow, raise `--timeout`."
    return (
        "If the base rejects synthetic inputs, set sizes with `--dim` or pass real data with "
        "`--inputs`. Custom operators need `--custom-ops`. If it is slow, raise `--timeout`."
    )


def span(ends: tuple[float, float]) -> str:
    return f"{ends[0]:.3g} to {ends[1]:.3g}"


def _worst_layer(run: RunResult) -> str:
    worst = max(run.layers, key=lambda layer: layer.blame, default=None)
    if worst and worst.added_error > run.tolerance / 10:
        return f" The most error comes from {worst.op} {code(worst.node or worst.tensor)}."
    return ""


def _or_accept(run: RunResult, outputs: list[OutputDiff]) -> str:
    if any(output.outcome is Outcome.BROKEN for output in outputs):
        return ""
    if run.input_kind is InputKind.NOISE:
        return " Real data in `--inputs` may show less harm, or more."
    return " If the task bears this loss, accept it in the policy's `[tolerances]`."


def _exclusions(run: RunResult, nodes: Sequence[str]) -> Table | None:
    layers = {layer.node: layer for layer in sorted(run.layers, key=lambda layer: layer.blame)}
    rows = [
        [code(x.node), x.op, "" if x.output_error is None else f"{x.output_error:.2g}"]
        for x in (layers[node] for node in nodes)
    ]
    columns = ["Node to exclude", "Operator", "Output error from it alone"]
    return Table(columns, rows) if rows else None
