"""Plans a script that edits a model, and that restores its base's contract if it has one."""

from pathlib import Path
from typing import NamedTuple

from onnxdiff.differ.diff import Diff, compare_profiles
from onnxdiff.inspection.graph import opset_versions
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.profile import Profile, characterize
from onnxdiff.repair.ports import PortRestorer
from onnxdiff.repair.precautions import Precautions, precautions
from onnxdiff.repair.records import Repair, Unrepaired


class ScriptPlan(NamedTuple):
    path: Path
    updated: Path
    profile: Profile
    precautions: Precautions
    repair: Repair | None
    files_read: list[Path]


def plan_script(model: Model, base: Model | None = None) -> ScriptPlan:
    profile, care = characterize(model, infer=False), precautions(model)
    repair, files = None, profile.files
    if base:
        diff = compare_profiles(characterize(base, infer=False), profile)
        repair, files = plan_repair(diff, base, model, care), files + diff.base.files
    path = model.source.path.absolute()
    return ScriptPlan(path, _updated(path, files), profile, care, repair, files)


def plan_repair(diff: Diff, base: Model, candidate: Model, care: Precautions) -> Repair:
    PortRestorer(repair := Repair(), diff.ports, base, candidate, care.pinned).restore()
    _restore_metadata(repair, diff)
    restore_versions(repair, base, candidate)
    return repair


def _updated(path: Path, inputs: list[Path]) -> Path:
    """Where the script saves, which is never an input: the base may be an earlier result."""
    path = path.with_name(f"{path.stem}_updated.onnx")
    is_input = path.resolve() in {file.resolve() for file in inputs}
    return _updated(path, inputs) if is_input else path


def _restore_metadata(repair: Repair, diff: Diff) -> None:
    for change in diff.metadata:
        if change.before is not None:
            entries = repair.lost_metadata if change.after is None else repair.changed_metadata
            entries[change.key] = change.before
    repair.doc_string = "" if diff.candidate.doc_string else diff.base.doc_string


def restore_versions(repair: Repair, base: Model, candidate: Model) -> None:
    operators = [*candidate.operators_everywhere, *(name for name, _ in candidate.functions)]
    used = {op.rpartition("::")[0] for op in operators + ["Cast"] * len(repair.casts)}
    for entry in candidate.proto.opset_import:
        ((domain, version),) = opset_versions([entry]).items()
        before = base.opsets.get(domain)
        is_raised = version > (before or 0)
        if is_raised and domain not in used and (before or domain):
            repair.opsets[entry.domain] = before
        elif is_raised and before:
            reason = "The opset was raised and nodes use it. A lower one can change their meaning."
            repair.unrepaired.append(Unrepaired(domain or "ai.onnx", before, version, reason))
    if (version := candidate.proto.ir_version) > base.proto.ir_version:
        reason = "The candidate may use types or fields that the base's IR version lacks."
        repair.unrepaired.append(Unrepaired("ir_version", base.proto.ir_version, version, reason))
