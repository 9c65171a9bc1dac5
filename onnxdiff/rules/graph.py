"""Rules for what the graph computes."""

from onnxdiff.differ.records import Rewrite, Status
from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.rules.report import Scope, Severity, Table
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.words import code, listing, names, plural

RIGHT_PADDING = "Keep padding batches on the right, as the base already requires."


def rewrites(facts: Facts, status: Status) -> list[Rewrite]:
    lines = facts.diff.graph.rewrites if facts.diff.graph else []
    return [line for line in lines if line.status is status and not line.is_summary]


def _unsettled(facts: Facts, lines: list[Rewrite], lead: str, close: str = "") -> Hits:
    """For rewrites that a run can clear, unless it may not reach what is in doubt."""
    stays, fix = any(line.conditional for line in lines), None
    if stays:
        fix = "Review it, and waive it if it is sound. `--run` may not reach this case."
    elif facts.run and facts.run.outputs:
        fix = "Turn off the optimization that made this rewrite, or review it."
    return (hit._replace(stays=stays, fix=fix) for hit in _hit(lines, lead, close))


def _hit(lines: list[Rewrite], lead: str, close: str = "") -> Hits:
    """`lead` has a place for the number of rewrites."""
    if not lines:
        return
    told = (
        f"{r.title} at {names(r.tensors[:1])}{f' ({r.detail})' if r.detail else ''}" for r in lines
    )
    rows = [[line.title, names(line.tensors), line.detail or ""] for line in lines]
    count = plural(sum(line.count for line in lines), "rewrite")
    others = f" and {sum(line.count for line in lines[1:]):,} more"
    yield Hit(
        [name for line in lines for name in line.tensors],
        f"{lead.format(count)}: {next(told) + others if lines[2:] else '; '.join(told)}.{close}",
        Table(["Rewrite", "Where", "Detail"], rows) if len(lines) > 2 else None,
    )


@rule(
    "graph.wrong",
    Severity.ERROR,
    why="A rewrite computes something else, and evaluating both whole models on valid inputs "
    "shows that an output changes.",
    fix="Turn off the optimization that made this rewrite, and report it to the tool's authors. "
    "`--save-inputs FILE.npz` keeps the inputs that show it.",
)
def wrong(facts: Facts) -> Hits:
    lines = [line for line in rewrites(facts, Status.DIFFERENT) if line.proof]
    proof = f" Confirmed: {lines[0].proof}." if lines else ""
    return _hit(lines, "The result changes in {}", proof)


@rule(
    "graph.different",
    Severity.WARNING,
    why="A rewrite gives other results on probe values, also with its neighbours taken in. The "
    "model's real inputs may never produce such values, so it is not certain that outputs change.",
    fix="Review the rewrite. `--run --inputs DATA` shows its effect on real data.",
)
def different(facts: Facts) -> Hits:
    lines = [line for line in rewrites(facts, Status.DIFFERENT) if not line.proof]
    return _hit(lines, "Probe values give other results in {}")


@rule(
    "graph.unverified",
    Severity.WARNING,
    why="A rewrite could not be evaluated: an operator has no reference kernel, a shape is "
    "unknown, no probe crossed a threshold, or it is over the work budget. A run does not clear "
    "one that it may not exercise: inside If, Loop or Scan, past a threshold or a size, in an "
    "option of an operator, or where a probe crashed.",
    fix="Measure the outputs with `--run`.",
    cleared_by_run=True,
)
def unverified(facts: Facts) -> Hits:
    return _unsettled(facts, rewrites(facts, Status.UNVERIFIED), "Could not verify {}")


@rule(
    "graph.approximated",
    Severity.WARNING,
    why="A rewrite is close but not exact, such as the tanh form of Gelu for the exact one.",
    fix="Measure the outputs with `--run`.",
    cleared_by_run=True,
)
def approximated(facts: Facts) -> Hits:
    lines = rewrites(facts, Status.APPROXIMATE)
    worst = max((line.error or 0 for line in lines), default=0)
    return _unsettled(
        facts, lines, "An approximation is made in {}", f" Relative error {worst:.1g}."
    )


@rule(
    "graph.right-padding",
    Severity.INFO,
    why="A fused attention counts the mask's tokens, so it is right only for padding on the right. "
    "The base numbers positions from the first column, so it needs that too.",
    fix="Nothing to do. Keep padding on the right.",
)
def right_padding(facts: Facts) -> Hits:
    lines = facts.diff.graph.rewrites if facts.diff.graph else []
    is_measured = facts.run and any(trial.is_excused for trial in facts.run.trials)  # and so told
    if (lines := [line for line in lines if line.needs_right_padding]) and not is_measured:
        yield Hit([name for line in lines for name in line.tensors], RIGHT_PADDING)


@rule(
    "graph.not-compared",
    Severity.WARNING,
    why="A model is too malformed for its graph and weights to be compared, so nothing shows that "
    "the candidate computes what the base does.",
    fix="Repair the model that is named, and compare again.",
)
def not_compared(facts: Facts) -> Hits:
    base, candidate = facts.diff.base, facts.diff.candidate
    if facts.scope is not Scope.FULL or facts.diff.graph is not None:
        return
    is_reported = any(p.flaw in (Flaw.UNDEFINED, Flaw.BAD_DATA) for p in candidate.problems)
    if not is_reported and not any(file.problem for file in candidate.external_files):
        causes = [
            f"{code(p.path)}: {p.onnx_checker_error}"
            for p in (base, candidate)
            if p.onnx_checker_error
        ]
        yield Hit(
            ["graph"], f"The graphs and weights were not compared. {listing(causes, 2, '; ')}"
        )
