"""Rules for which models a folder holds."""

from collections.abc import Iterator

from onnxdiff.rules.report import Severity
from onnxdiff.rules.rule import Hit, Rule, declare
from onnxdiff.sources.names import printable
from onnxdiff.words import code

MISSING = declare(
    "directory.model-missing",
    Severity.ERROR,
    why="A model of the base folder is not in the candidate folder, so whatever loads it fails.",
    fix="Export the model too, or waive this if nothing loads it any more.",
)
RENAMED = declare(
    "directory.model-renamed",
    Severity.ERROR,
    why="A model's file moved or gained a suffix such as `_quantized`. The two are compared, but "
    "applications that load the old name fail.",
    fix="Give the file its old name, or update the applications and waive this.",
)
ADDED = declare(
    "directory.model-added",
    Severity.WARNING,
    why="A model has no base, so only its validity and the policy's limits were checked.",
    fix="Review it, or compare it with the model that it was made from.",
)


def hits_for(base: str | None, candidate: str | None) -> Iterator[tuple[Rule, Hit]]:
    """What is wrong with one model's names in the two folders."""
    base, candidate = base and printable(base), candidate and printable(candidate)
    if base and not candidate:
        yield MISSING, Hit([base], f"Model missing: {code(base)}. Applications that load it fail.")
    elif candidate and not base:
        yield ADDED, Hit([candidate], f"Model added: {code(candidate)}. It has no base to match.")
    elif base and candidate and base != candidate:
        message = f"Model renamed: {code(base)} -> {code(candidate)}."
        yield RENAMED, Hit([base], f"{message} Applications that load the old name fail.")
