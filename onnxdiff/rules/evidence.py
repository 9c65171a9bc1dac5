"""Says what a verdict rests on."""

from onnxdiff.differ.records import Status
from onnxdiff.rules import selection
from onnxdiff.rules.report import Checked, Evidence, Scope, Severity
from onnxdiff.rules.rule import CATALOGUE, Facts, Hit, Hits, Rule, declare
from onnxdiff.words import names, plural

MISSING = declare(
    "evidence.missing",
    Severity.WARNING,
    why="Graphs or weights that were to be checked were not compared, and the finding that says "
    "why was waived, lowered or not selected. That is no ground for a pass.",
    fix="Compare without the policy and `--select` to see the cause, or select only the checks "
    "that need neither, such as `contract`.",
)


def gaps(facts: Facts) -> Hits:
    """What was asked for and not done, when no other finding says so."""
    policy, weights = facts.policy, facts.diff.weights
    if facts.scope is Scope.FULL and selection.needs(policy).contents and not facts.diff.graph:
        yield Hit(["graph"], "Nothing shows that the candidate computes what the base does.")
    is_covered = policy.selects("graph.unverified") or (facts.run and facts.run.within_tolerance)
    if "weights" in policy.select and weights and weights.not_compared and not is_covered:
        missed = [note.name for note in weights.not_compared]
        yield Hit(missed, f"{plural(len(missed), 'weight')} not compared: {names(missed)}.")


def evidence(facts: Facts, rules: list[Rule]) -> Evidence:
    """Work counts only as far as the `rules` that judge it were applied."""
    graph, weights, run = facts.diff.graph, facts.diff.weights, facts.run
    unverified = graph and any(r.status is Status.UNVERIFIED for r in graph.rewrites)
    fraction = weights.compared_fraction if weights else 0
    outputs = len(run.measured) if run else 0

    def checked(group: str, at_all: bool = True, wholly: bool = True) -> Checked:
        applied = [rule in rules for rule in CATALOGUE.values() if rule.group == group]
        if not at_all or not any(applied):
            return Checked.NO
        return Checked.YES if wholly and all(applied) else Checked.PARTLY

    return Evidence(
        contract=checked("contract"),
        validity=checked("validity"),
        graph=checked("graph", graph is not None, not unverified),
        weights=checked("weights", fraction > 0, fraction == 1),
        outputs=checked("outputs", outputs > 0, outputs == len(facts.diff.base.outputs)),
    )
