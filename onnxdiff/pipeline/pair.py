"""Compares two opened models."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from msgspec.structs import replace

from onnxdiff.differ import diff as differ
from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import port
from onnxdiff.inspection.profile import characterize
from onnxdiff.progress import Progress, silent
from onnxdiff.rules import budget, engine, selection
from onnxdiff.rules.policy import Policy
from onnxdiff.rules.report import Report, Scope
from onnxdiff.rules.rule import Facts
from onnxdiff.runtime.measure import require_runtime, started
from onnxdiff.runtime.options import RunOptions
from onnxdiff.sources.file import ModelFile
from onnxdiff.sources.names import is_snapshot


class Plan(NamedTuple):
    """What the user asked for."""

    quick: bool
    run: RunOptions | None
    policy: Policy
    progress: Progress


def plan(
    quick: bool,
    run: bool | RunOptions,
    policy_path: str | os.PathLike[str] | None,
    select: Sequence[str] = (),
    progress: Progress = silent,
) -> Plan:
    """Refuses what cannot be done before any model is read."""
    if quick and run:
        raise OnnxdiffError("a comparison is either quick or has a run, not both")
    policy = Policy()
    if policy_path is not None:
        from onnxdiff.rules.policy_file import read_policy

        policy = read_policy(policy_path)
    if select:
        policy = replace(policy, select=[select] if isinstance(select, str) else list(select))
    if options := RunOptions() if run is True else run or None:
        require_runtime(options)
    return Plan(quick, options, policy, progress)


def compare_files(base: ModelFile, candidate: ModelFile, plan: Plan) -> Report:
    scope = Scope.SNAPSHOT if is_snapshot(base.label) else Scope.QUICK if plan.quick else Scope.FULL
    if is_snapshot(candidate.label):
        raise OnnxdiffError(f"{candidate.label}: a snapshot can be the base, not the candidate")
    if plan.run and scope is Scope.SNAPSHOT:
        raise OnnxdiffError(f"{base.label}: a snapshot cannot be run. `--run` needs the model.")
    if plan.policy.select:
        rules = engine.rules_selected(plan.policy)
        selection.require_feasible(rules, plan.policy, scope, plan.run is not None)
    needs = selection.needs(plan.policy)
    infer = needs.inference or plan.run is not None
    if scope is Scope.SNAPSHOT:
        from onnxdiff.pipeline.snapshot import read_snapshot

        diff = differ.compare_profiles(read_snapshot(base), characterize(Model(candidate), infer))
        return engine.judge(Facts(diff, scope, None, plan.policy))
    old, new = Model(base), Model(candidate)
    with started(old, new, plan.run) if plan.run else nullcontext() as finish_run:
        diff = _compare_profiles(old, new, infer)
        differ.compare_storage(diff, old, new)
        if scope is Scope.FULL and (needs.contents or plan.run):
            differ.compare_contents(diff, old, new, plan.progress)
        measured = finish_run(diff, plan.progress) if finish_run else None
    # The candidate first: if a hash is still waiting for a core, it is that one.
    diff.candidate.sha256, diff.base.sha256 = candidate.sha256(), base.sha256()
    unrated = budget.without_sqnr(old) if plan.policy.budgets.min_sqnr_db is not None else set()
    return engine.judge(Facts(diff, scope, measured, plan.policy, unrated))


def _compare_profiles(base: Model, candidate: Model, infer: bool) -> differ.Diff:
    """The base's conflicts matter only as an excuse for the candidate's, or for a new shape."""
    after = characterize(candidate, infer, waits_for_hash=False)
    shapes = [port(info).shape for info in base.proto.graph.output]
    needs_excuse = bool(after.problems) or shapes != [output.shape for output in after.outputs]
    before = characterize(base, infer and needs_excuse, waits_for_hash=False)
    return differ.compare_profiles(before, after)


def with_idle_waivers(report: Report, policy: Policy) -> Report:
    idle = engine.idle_waivers(policy, {report.candidate.path: report.findings}, [report])
    findings = engine.ordered([*report.findings, *idle])
    return replace(report, findings=findings, verdict=engine.verdict(findings))
