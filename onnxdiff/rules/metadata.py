"""Rules for the metadata that applications read from a model."""

from onnxdiff.rules.report import Severity, Table
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.words import code, names

_LONGEST_VALUE = 80
_FIX = "Copy the base's `metadata_props` to the candidate."


def _excerpt(value: str) -> str:
    return code(value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}...")


@rule(
    "metadata.lost",
    Severity.WARNING,
    why="Metadata entries are gone. Applications read class names, strides and sample rates there.",
    fix=f"{_FIX} `onnxdiff script BASE CANDIDATE` does.",
)
def lost(facts: Facts) -> Hits:
    if keys := [change.key for change in facts.diff.metadata if change.after is None]:
        yield Hit(keys, f"Metadata lost: {names(keys)}. Applications that read it will fail.")


@rule(
    "metadata.changed",
    Severity.WARNING,
    why="A metadata entry has another value, and applications may act on it.",
    fix=f"Confirm that the change is intended. Otherwise: {_FIX}",
)
def changed(facts: Facts) -> Hits:
    if changes := [c for c in facts.diff.metadata if None not in (c.before, c.after)]:
        keys = [change.key for change in changes]
        rows = [[code(c.key), _excerpt(c.before), _excerpt(c.after)] for c in changes]
        yield Hit(
            keys, f"Metadata changed: {names(keys)}.", Table(["Key", "Before", "After"], rows)
        )


@rule("metadata.added", Severity.INFO, why="There are new metadata entries.", fix="Nothing to do.")
def added(facts: Facts) -> Hits:
    if keys := [change.key for change in facts.diff.metadata if change.before is None]:
        yield Hit(keys, f"Metadata added: {names(keys)}.")


@rule(
    "metadata.provenance",
    Severity.INFO,
    why="The doc string or the producer changed. Every tool sets the producer, so that counts only "
    "if the policy gives this rule a severity, or it is selected by name.",
    fix="Nothing to do.",
)
def provenance(facts: Facts) -> Hits:
    base, candidate = facts.diff.base, facts.diff.candidate
    is_asked = "metadata.provenance" in (*facts.policy.severity, *facts.policy.select)
    if is_asked and base.producer != candidate.producer:
        old, new = (code(side.producer) if side.producer else "none" for side in (base, candidate))
        yield Hit(["producer"], f"Producer: {old} -> {new}.")
    if base.doc_string != candidate.doc_string:
        yield Hit(["doc_string"], "The doc string changed.")
