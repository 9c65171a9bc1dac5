"""Compares two folders of models."""

import gc
import posixpath
from contextlib import suppress

from msgspec.structs import replace

from onnxdiff.differ.diff import compare_profiles
from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.profile import characterize
from onnxdiff.pipeline.changes import Changes
from onnxdiff.pipeline.opening import open_model, read_model
from onnxdiff.pipeline.pair import compare_files, hold_to_targets
from onnxdiff.pipeline.plan import Plan
from onnxdiff.pipeline.snapshot import NotASnapshotError, read_snapshot
from onnxdiff.rules import directory, engine
from onnxdiff.rules.policy import Budgets, Policy
from onnxdiff.rules.report import DirectoryReport, Finding, Report, Scope
from onnxdiff.rules.rule import Facts
from onnxdiff.sources.folder import Pair, files_in, member, pair_names
from onnxdiff.sources.names import is_model, is_snapshot, printable
from onnxdiff.words import code


def compare_folders(base: str, candidate: str, plan: Plan, changed_only: bool) -> DirectoryReport:
    pairs = _changed_pairs(base, candidate) if changed_only else _all_pairs(base, candidate)
    plan.require_one_pair(len(pairs))
    policy = plan.policy
    reports: dict[str, Report] = {}
    own: list[Finding] = []
    by_model: dict[str, list[Finding]] = {}
    for old, new in pairs:
        # A snapshot stands for the model that it is named after.
        known_as = old and is_snapshot(old) and f"{posixpath.splitext(old)[0]}.onnx"
        model = member(candidate, new or known_as or old or "")
        hits = directory.hits_for(known_as or old, new)
        found = [engine.finding(rule, hit, policy, model) for rule, hit in hits]
        if new and not old:
            found += _findings_without_base(model, printable(new), policy)
        own += found
        if old and new:
            with (
                open_model(member(base, old), plan.hashes) as old_file,
                open_model(model, plan.hashes) as new_file,
            ):
                reports[new] = compare_files(old_file, new_file, plan)
            gc.collect()  # or memory would grow with the number of models
            found += reports[new].findings
        by_model[model] = found
    own += engine.idle_waivers(policy, by_model, reports.values())
    return DirectoryReport(
        verdict=engine.verdict([*own, *(f for r in reports.values() for f in r.findings)]),
        policy=policy.path,
        base=printable(base),
        candidate=printable(candidate),
        findings=engine.ordered(own),
        models={printable(name): report for name, report in reports.items()},
    )


def _models(names: list[str]) -> list[str]:
    return [name for name in names if is_model(name)]


def _all_pairs(base: str, candidate: str) -> list[Pair]:
    names, candidates = files_in(base), _models(files_in(candidate))
    baselines = _models(names) or [name for name in names if _holds_snapshot(member(base, name))]
    if not baselines:
        raise OnnxdiffError(f"{base}: holds no .onnx model and no snapshot")
    return pair_names(baselines, candidates)


def _holds_snapshot(source: str) -> bool:
    if is_snapshot(source):
        with suppress(NotASnapshotError), open_model(source) as file:
            return bool(read_snapshot(file))
    return False


def _changed_pairs(base: str, candidate: str) -> list[Pair]:
    changes = Changes(base, candidate)
    pairs = pair_names(_models(changes.before), _models(changes.after))
    return [(old, new) for old, new in pairs if not old or old != new or changes.affect(old)]


def _findings_without_base(source: str, name: str, policy: Policy) -> list[Finding]:
    """A model differs in nothing from a flawless copy of itself, so what is found is its own."""
    with open_model(source) as file:
        profile = characterize(model := read_model(file))
        diff = compare_profiles(replace(profile, problems=[]), profile)
        hold_to_targets(diff, None, model, policy)
    absolute = replace(policy, budgets=Budgets(max_size=policy.budgets.max_size))
    findings = engine.judge(Facts(diff, Scope.QUICK, None, absolute)).findings
    return [replace(finding, message=f"{code(name)}: {finding.message}") for finding in findings]
