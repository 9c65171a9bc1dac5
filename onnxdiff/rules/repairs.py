"""Which findings `onnxdiff script` can undo."""

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.model import Model
from onnxdiff.rules.report import Finding, Severity

# For each rule, the edits of a `Repair` that answer it.
_EDITS = {
    "contract.input-removed": ["unused_inputs"],
    "contract.renamed": ["renames"],
    "contract.reordered": ["reordered"],
    "contract.dtype-changed": ["casts"],
    "contract.output-added": ["added_outputs"],
    "metadata.lost": ["lost_metadata", "doc_string"],
}


def mark(findings: list[Finding], base: Model, candidate: Model) -> None:
    """Sets `is_repairable` by planning the script, so that no report offers one in vain."""
    hopeful = [f for f in findings if f.rule in _EDITS and f.severity is not Severity.INFO]
    if not hopeful:
        return
    from onnxdiff.repair import plan_script

    try:
        repair = plan_script(candidate, base).repair
    except OnnxdiffError:  # no script can be written for this model
        return
    for finding in hopeful:
        finding.is_repairable = any(getattr(repair, edit) for edit in _EDITS[finding.rule])
