"""Rules for what the graph computes."""

from onnxdiff.rules.report import Scope, Severity
from onnxdiff.rules.rule import Facts, Hit, Hits, rule


@rule(
    "graph.not-compared",
    Severity.WARNING,
    why="The graphs and weights could not be compared, so nothing shows that the candidate "
    "computes what the base does.",
    fix="Repair the model that is invalid, and compare again.",
)
def not_compared(facts: Facts) -> Hits:
    if facts.scope is Scope.FULL and facts.diff.graph is None:
        yield Hit(["graph"], "The graphs and weights were not compared.")
