"""Compares opened models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from onnxdiff import background
from onnxdiff.differ import counts
from onnxdiff.differ import diff as differ
from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection import validity
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.profile import Profile, describe, with_validity
from onnxdiff.inspection.validity import Validity
from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.pipeline.opening import profile_of, read_model
from onnxdiff.pipeline.plan import Plan
from onnxdiff.rules import budget, engine, repairs, selection
from onnxdiff.rules.policy import Policy
from onnxdiff.rules.report import Costs, Report, Scope
from onnxdiff.rules.rule import Facts
from onnxdiff.runtime.measure import Bench
from onnxdiff.sources.atomic import require_writable
from onnxdiff.sources.file import ModelFile
from onnxdiff.sources.names import is_snapshot, printable

_WORTH_A_PROCESS = 100_000  # bytes of a graph without its weights


@contextmanager
def against(
    base: ModelFile, plan: Plan, is_shared: bool = False
) -> Iterator[Callable[[ModelFile], Report]]:
    """Compares candidates. What does not depend on them is done once, and kept if `is_shared`."""
    scope = Scope.SNAPSHOT if is_snapshot(base.label) else Scope.QUICK if plan.quick else Scope.FULL
    if plan.run and scope is Scope.SNAPSHOT:
        raise OnnxdiffError(f"{base.label}: a snapshot cannot be run. `--run` needs the model.")
    if plan.policy.select:
        rules = engine.rules_selected(plan.policy)
        selection.require_feasible(rules, plan.policy, scope, plan.run is not None)
    if scope is Scope.SNAPSHOT:
        from onnxdiff.pipeline.snapshot import read_snapshot

        yield partial(_against_snapshot, read_snapshot(base), plan)
        return
    model = read_model(base)
    if plan.run and not plan.run.processor:
        from onnxdiff.pipeline.fetching import fetch_preprocessing

        fetch_preprocessing(base)
    bench = Bench(model, plan.run, plan.policy.tolerances, is_shared) if plan.run else None
    with bench or nullcontext():
        yield _Base(model, plan, scope, bench).compare


def compare_files(base: ModelFile, candidate: ModelFile, plan: Plan) -> Report:
    with against(base, plan) as compare:
        return compare(candidate)


def hold_to_targets(
    diff: differ.Diff, base: Model | None, candidate: Model, policy: Policy
) -> None:
    if policy.targets:
        from onnxdiff.targets.fit import compare_targets

        sides = (base, diff.base) if base else None, (candidate, diff.candidate)
        diff.targets = compare_targets(policy.targets, *sides, policy.allowed_domains or ())


def with_idle_waivers(report: Report, policy: Policy) -> Report:
    idle = engine.idle_waivers(policy, {report.candidate.path: report.findings}, [report])
    findings = engine.ordered([*report.findings, *idle])
    return replace(report, findings=findings, verdict=engine.verdict(findings))


class _Base:
    def __init__(self, model: Model, plan: Plan, scope: Scope, bench: Bench | None) -> None:
        self._model, self._plan, self._scope, self._bench = model, plan, scope, bench
        self._profile, self._validity = describe(model), cache(partial(validity.check, model))

    def compare(self, file: ModelFile) -> Report:
        old, new, plan = self._model, _read_candidate(file), self._plan
        with self._bench.started(new) if self._bench else nullcontext() as finish_run:
            diff = self._diff(new)
            hold_to_targets(diff, old, new, plan.policy)
            measured = finish_run(diff, plan.progress) if finish_run else None
        # The candidate first: if a hash is still waiting for a core, it is that one.
        diff.candidate.sha256, diff.base.sha256 = file.sha256(), old.source.sha256()
        has_sqnr_budget = plan.policy.budgets.min_sqnr_db is not None
        unrated = budget.without_sqnr(old) if has_sqnr_budget else set()
        report = engine.judge(Facts(diff, self._scope, measured, plan.policy, unrated))
        repairs.mark(report.findings, diff, old, new)
        report.costs = _costs(old, new, plan)
        report.saved_witness = None if plan.run else _save_witness(diff, plan.save_inputs)
        report.has_paths = old.source.has_folder and file.has_folder
        return report

    def _diff(self, new: Model) -> differ.Diff:
        """Validity is checked beside the rest, which does not depend on it."""
        old, plan = self._model, self._plan
        diff = differ.compare_profiles(self._profile, describe(new))
        is_full = self._scope is Scope.FULL and (selection.needs(plan.policy).contents or plan.run)
        is_long = bool(is_full) and len(new.skeleton) > _WORTH_A_PROCESS
        with background.started(partial(self._validities, new, diff), is_long) as checked:
            differ.compare_storage(diff, old, new)
            if plan.hashes:  # which only JSON and HTML show, as they do these names
                counts.name_nodes(diff.operators, old, new)
            if is_full:
                differ.compare_contents(diff, old, new, plan.progress)
            before, after = checked()
        if all(problem.flaw is not Flaw.TYPE_CONFLICT for problem in after.problems):
            after = after._replace(problems=[*after.problems, *diff.conflicts])
        diff.base = with_validity(diff.base, before)
        diff.candidate = with_validity(diff.candidate, after)
        return diff

    def _validities(self, new: Model, diff: differ.Diff) -> tuple[Validity, Validity]:
        """The base's conflicts only excuse the candidate's or a new output, or concern a target."""
        after = validity.check(new, infer := _infers(self._plan))
        was, now = ([(p.dtype, p.shape) for p in m.outputs] for m in (diff.base, diff.candidate))
        matters = bool(after.problems or was != now or self._plan.policy.targets)
        return self._validity(infer and matters), after


def _against_snapshot(before: Profile, plan: Plan, file: ModelFile) -> Report:
    after = profile_of(model := _read_candidate(file), _infers(plan))
    diff = differ.compare_profiles(before, after)
    hold_to_targets(diff, None, model, plan.policy)
    report = engine.judge(Facts(diff, Scope.SNAPSHOT, None, plan.policy))
    return replace(report, costs=_costs(None, model, plan), has_paths=file.has_folder)


def _infers(plan: Plan) -> bool:
    """A conflict of types is why a run fails, or why a target refuses a model."""
    return bool(selection.needs(plan.policy).inference or plan.run or plan.policy.targets)


def _read_candidate(file: ModelFile) -> Model:
    if is_snapshot(file.label):
        raise OnnxdiffError(f"{file.label}: a snapshot can be the base, not the candidate")
    return read_model(file)


def _costs(base: Model | None, candidate: Model, plan: Plan) -> Costs | None:
    if plan.cost_dims is None:
        return None
    from onnxdiff.evaluate.cost.counting import count

    plan.progress("Counting the cost", 0, 1)
    found = count([base, candidate] if base else [candidate], plan.cost_dims)
    return Costs(found[0] if base else None, found[-1])


def _save_witness(diff: differ.Diff, path: Path | None) -> str | None:
    if path is None or diff.witness is None:
        return None
    from onnxdiff.runtime.inputs.recorded import save

    require_writable([path], [*diff.base.files, *diff.candidate.files])
    save(diff.witness, path)
    return printable(path)
