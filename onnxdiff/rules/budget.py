"""Rules for the limits that a policy sets."""

from collections.abc import Iterator
from math import prod

from onnxdiff.inspection.model import Model
from onnxdiff.rules.report import Scope, Severity, Table
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.runtime.records import Outcome, OutputDiff, Symptom
from onnxdiff.words import code, listing, names, plural, size

_OR_RAISE = "or raise the budget in the policy."
_OF_THE_TASK = (Symptom.FEW_SAMPLES, Symptom.UNCALIBRATED)  # these leave the error itself certain
_RULE_FOR = {
    "max-size": "budget.size",
    "max-size-ratio": "budget.size",
    "min-sqnr-db": "budget.sqnr",
    "max-output-error": "budget.output-error",
    "max-latency-ms": "budget.latency",
    "max-latency-ratio": "budget.latency",
}


def _above(value: float, limit: float) -> str:
    """`value` with enough digits to be seen to differ from `limit`."""
    rounded = (f"{float(f'{value:.{digits}g}'):.15g}" for digits in range(3, 16))
    return next(
        (text for text in rounded if (float(text) - limit) * (value - limit) > 0), str(value)
    )


@rule(
    "budget.size",
    Severity.ERROR,
    why="The candidate, with its external data, is larger than the policy's `max-size` or "
    "`max-size-ratio` allows.",
    fix=f"Store more weights in a narrower type, {_OR_RAISE}",
)
def size_exceeded(facts: Facts) -> Hits:
    budgets = facts.policy.budgets
    before, after = facts.diff.base.total_size_bytes, facts.diff.candidate.total_size_bytes
    if (limit := budgets.max_bytes) is not None and after > limit:
        excess = f"{size(after - limit)} over the budget of {size(limit)}"
        yield Hit(["max-size"], f"The candidate takes {size(after)}, which is {excess}.")
    if (ratio := budgets.max_size_ratio) is not None and after > before * ratio:
        share = f"{_above(after / max(before, 1), ratio)} times the size of the base"
        yield Hit(["max-size-ratio"], f"The candidate is {share}. The budget is {ratio:g}.")


def without_sqnr(model: Model) -> set[str]:
    """Indices, masks and single numbers, such as an epsilon that a fusion makes an attribute."""
    tensors = model.storage.tensors
    rated = {t.name for t in tensors if t.dtype.name not in ("INT64", "BOOL") and prod(t.shape) > 1}
    return {tensor.name for tensor in tensors} - rated


@rule(
    "budget.sqnr",
    Severity.ERROR,
    why="A weight's signal-to-noise ratio is below the policy's `min-sqnr-db`.",
    fix="Quantize these weights per channel or exclude them, or lower the budget in the policy.",
)
def sqnr(facts: Facts) -> Hits:
    limit, weights = facts.policy.budgets.min_sqnr_db, facts.diff.weights
    if limit is None or weights is None:
        return
    low = sorted(
        (t.sqnr_db, t.base) for t in weights.tensors if t.sqnr_db is not None and t.sqnr_db < limit
    )
    if low:
        rows = [[code(name), f"{_above(level, limit)} dB"] for level, name in low]
        worst = listing((f"{name} ({level})" for name, level in rows), 3)
        message = f"{plural(len(low), 'weight')} below the budget of {limit:g} dB: {worst}."
        table = Table(["Weight", "SQNR"], rows) if rows[3:] else None
        yield Hit([name for _, name in low], message, table)


@rule(
    "budget.output-error",
    Severity.ERROR,
    why="An output's relative L2 error is above the policy's `max-output-error`.",
    fix=f"Keep the layers that add the most error in float, {_OR_RAISE}",
)
def output_error(facts: Facts) -> Hits:
    limit = facts.policy.budgets.max_output_error
    if limit is None or facts.run is None:
        return
    errors = {
        output.name: output.relative_error
        for output in facts.run.outputs
        if output.relative_error is not None and _is_judged(output, limit)
    }
    if over := {name: error for name, error in errors.items() if error > limit}:
        worst = listing(f"{code(name)} ({_above(error, limit)})" for name, error in over.items())
        yield Hit(list(over), f"Relative error above the budget of {limit:g}: {worst}.")


def _is_judged(output: OutputDiff, limit: float) -> bool:
    """Whether the run settles how this output stands against `limit`."""
    if output.relative_error is None:
        return output.outcome is Outcome.WITHIN
    if output.outcome is Outcome.INCONCLUSIVE and output.symptom not in _OF_THE_TASK:
        return output.relative_error <= limit
    return output.relative_error >= 0  # and so not NaN


@rule(
    "budget.latency",
    Severity.ERROR,
    why="The candidate's median latency is above the policy's `max-latency-ms` or "
    "`max-latency-ratio`. A difference within the timing noise counts as a ratio of 1.",
    fix=f"Measure on the hardware that you deploy to. Then undo the slow step, {_OR_RAISE}",
)
def latency(facts: Facts) -> Hits:
    budgets = facts.policy.budgets
    if facts.run is None or (timed := facts.run.performance) is None:
        return
    before, after = timed.base.median_ms, timed.candidate.median_ms
    if (limit := budgets.max_latency_ms) is not None and after > limit:
        message = f"The median latency is {_above(after, limit)} ms. The budget is {limit:g} ms."
        yield Hit(["max-latency-ms"], message)
    ratio = 1.0 if timed.within_noise or not before else after / before
    if (limit := budgets.max_latency_ratio) is not None and ratio > limit:
        message = f"The candidate takes {_above(ratio, limit)} times as long as the base."
        yield Hit(["max-latency-ratio"], f"{message} The budget is {limit:g}.")


@rule(
    "budget.not-measured",
    Severity.ERROR,
    why="The policy sets a budget that this comparison did not measure. A gate that let it "
    "through could be opened by leaving out an option.",
    fix="Measure it, waive what cannot be measured, or `--select` the checks that this job is for.",
)
def not_measured(facts: Facts) -> Hits:
    policy, weights = facts.policy, facts.diff.weights

    def is_asked(key: str) -> bool:
        return policy.selects("budget.not-measured") or policy.selects(_RULE_FOR[key])

    for key, cause in _unmeasured(facts):
        if is_asked(key):
            yield Hit([key], f"The budget {code(key)} was not measured: {cause}.")
    if policy.budgets.min_sqnr_db is None or weights is None or not is_asked("min-sqnr-db"):
        return
    if missed := [note for note in weights.not_compared if note.name not in facts.without_sqnr]:
        missed.sort(key=lambda note: -note.size_bytes)
        subjects = [note.name for note in missed]
        extent = f"{plural(len(missed), 'weight')} ({size(sum(n.size_bytes for n in missed))})"
        message = f"The budget `min-sqnr-db` was not measured for {extent}: {names(subjects)}."
        yield Hit(subjects, message)


def _unmeasured(facts: Facts) -> Iterator[tuple[str, str]]:
    budgets, weights, run = facts.policy.budgets, facts.diff.weights, facts.run
    if absent := [file.location for file in facts.diff.candidate.external_files if file.problem]:
        sizes = {"max-size": budgets.max_size, "max-size-ratio": budgets.max_size_ratio}
        cause = f"the data in {names(absent)} cannot be read"
        yield from ((key, cause) for key, limit in sizes.items() if limit is not None)
    if budgets.min_sqnr_db is not None and weights is None:
        causes = {
            Scope.QUICK: "`--quick` reads no weights",
            Scope.SNAPSHOT: "a snapshot holds no weights",
        }
        yield "min-sqnr-db", causes.get(facts.scope, "the weights were not compared")
    if (limit := budgets.max_output_error) is not None:
        judged = {
            name
            for o in (run.outputs if run else ())
            if _is_judged(o, limit)
            for name in o.members or [o.name]
        }
        if run is None:
            yield "max-output-error", "it needs `--run`"
        elif left := [port.name for port in facts.diff.base.outputs if port.name not in judged]:
            yield "max-output-error", f"the run gave no reliable error for {names(left)}"
    if run is None or run.performance is None:
        ran = run is not None and not (run.base_failure or run.candidate_failure)
        cause = "it needs `--run` with timing on" if ran or not run else "a model did not run"
        if budgets.max_latency_ms is not None:
            yield "max-latency-ms", cause
        if budgets.max_latency_ratio is not None:
            yield "max-latency-ratio", cause
