"""Which findings `onnxdiff script` can undo."""

from typing import TYPE_CHECKING

from onnxdiff.differ.diff import Diff
from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.model import Model
from onnxdiff.rules.report import Finding, Severity

if TYPE_CHECKING:
    from onnxdiff.repair.records import Repair

# The subjects of these include the domains whose opset is too new.
_VERSION_RULES = {"portability.runtime-raised", "portability.unused-import", "target.version"}
# For each rule, the edits of a `Repair` that answer it.
_EDITS = {
    "contract.input-removed": ["unused_inputs"],
    "contract.renamed": ["renames"],
    "contract.reordered": ["reordered"],
    "contract.dtype-changed": ["casts"],
    "contract.output-added": ["added_outputs"],
    "metadata.lost": ["lost_metadata", "doc_string"],
}


def mark(findings: list[Finding], diff: Diff, base: Model, candidate: Model) -> None:
    """Sets `is_repairable` by planning the script, so that no report offers one in vain."""
    known = {*_EDITS, *_VERSION_RULES}
    hopeful = [f for f in findings if f.rule in known and f.severity is not Severity.INFO]
    if hopeful and (repair := _planned({f.rule for f in hopeful}, diff, base, candidate)):
        for finding in hopeful:
            finding.is_repairable = _answers(repair, finding)


def _answers(repair: Repair, finding: Finding) -> bool:
    if finding.rule in _VERSION_RULES:
        return not repair.opsets.keys().isdisjoint(finding.subjects)
    return any(getattr(repair, edit) for edit in _EDITS[finding.rule])


def _planned(rules: set[str], diff: Diff, base: Model, candidate: Model) -> Repair | None:
    """An unused import is common, and is found without the time that a whole plan takes."""
    from onnxdiff.repair import plan_repair, restore_versions
    from onnxdiff.repair.precautions import precautions
    from onnxdiff.repair.records import Repair

    if rules <= _VERSION_RULES:
        restore_versions(repair := Repair(), base, candidate)
        return repair
    try:
        return plan_repair(diff, base, candidate, precautions(candidate))
    except OnnxdiffError:  # no script can be written for this model
        return None
