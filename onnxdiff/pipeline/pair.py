"""Compares opened models."""

from contextlib import nullcontext
from functools import cache, partial

from msgspec.structs import replace

from onnxdiff.differ import diff as differ
from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import port
from onnxdiff.inspection.profile import characterize
from onnxdiff.pipeline.opening import profile_of, read_model
from onnxdiff.pipeline.plan import Plan
from onnxdiff.rules import budget, engine, selection
from onnxdiff.rules.policy import Policy
from onnxdiff.rules.report import Report, Scope
from onnxdiff.rules.rule import Facts
from onnxdiff.runtime.measure import started
from onnxdiff.sources.file import ModelFile
from onnxdiff.sources.names import is_snapshot


class SnapshotBase:
    def __init__(self, file: ModelFile, plan: Plan) -> None:
        from onnxdiff.pipeline.snapshot import read_snapshot

        self._profile, self._policy = read_snapshot(file), plan.policy

    def compare(self, file: ModelFile) -> Report:
        after = profile_of(_read_candidate(file), selection.needs(self._policy).inference)
        diff = differ.compare_profiles(self._profile, after)
        return engine.judge(Facts(diff, Scope.SNAPSHOT, None, self._policy))


class ModelBase:
    """What does not depend on the candidate is done once."""

    def __init__(self, file: ModelFile, plan: Plan, scope: Scope) -> None:
        self._model, self._plan, self._scope = read_model(file), plan, scope
        self._profile = cache(partial(characterize, self._model))

    def compare(self, file: ModelFile) -> Report:
        old, new, plan = self._model, _read_candidate(file), self._plan
        needs = selection.needs(plan.policy)
        with started(old, new, plan.run) if plan.run else nullcontext() as finish_run:
            diff = self._compare_profiles(new, needs.inference or plan.run is not None)
            differ.compare_storage(diff, old, new)
            if self._scope is Scope.FULL and (needs.contents or plan.run):
                differ.compare_contents(diff, old, new, plan.progress)
            measured = finish_run(diff, plan.progress) if finish_run else None
        # The candidate first: if a hash is still waiting for a core, it is that one.
        diff.candidate.sha256, diff.base.sha256 = file.sha256(), old.source.sha256()
        has_sqnr_budget = plan.policy.budgets.min_sqnr_db is not None
        unrated = budget.without_sqnr(old) if has_sqnr_budget else set()
        return engine.judge(Facts(diff, self._scope, measured, plan.policy, unrated))

    def _compare_profiles(self, candidate: Model, infer: bool) -> differ.Diff:
        """The base's conflicts matter only as an excuse for the candidate's, or for a new shape."""
        after = characterize(candidate, infer)
        shapes = [port(info).shape for info in self._model.proto.graph.output]
        needs_excuse = bool(after.problems) or shapes != [output.shape for output in after.outputs]
        return differ.compare_profiles(self._profile(infer and needs_excuse), after)


def read_base(file: ModelFile, plan: Plan) -> SnapshotBase | ModelBase:
    """It can be compared with any number of candidates."""
    scope = Scope.SNAPSHOT if is_snapshot(file.label) else Scope.QUICK if plan.quick else Scope.FULL
    if plan.run and scope is Scope.SNAPSHOT:
        raise OnnxdiffError(f"{file.label}: a snapshot cannot be run. `--run` needs the model.")
    if plan.policy.select:
        rules = engine.rules_selected(plan.policy)
        selection.require_feasible(rules, plan.policy, scope, plan.run is not None)
    return SnapshotBase(file, plan) if scope is Scope.SNAPSHOT else ModelBase(file, plan, scope)


def compare_files(base: ModelFile, candidate: ModelFile, plan: Plan) -> Report:
    return read_base(base, plan).compare(candidate)


def _read_candidate(file: ModelFile) -> Model:
    if is_snapshot(file.label):
        raise OnnxdiffError(f"{file.label}: a snapshot can be the base, not the candidate")
    return read_model(file)


def with_idle_waivers(report: Report, policy: Policy) -> Report:
    idle = engine.idle_waivers(policy, {report.candidate.path: report.findings}, [report])
    findings = engine.ordered([*report.findings, *idle])
    return replace(report, findings=findings, verdict=engine.verdict(findings))
