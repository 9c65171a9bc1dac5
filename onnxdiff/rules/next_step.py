"""Which one step is most likely to settle a verdict. One that cannot help is not offered."""

from enum import Enum, auto

from onnxdiff.rules import summary
from onnxdiff.rules.report import (
    DirectoryReport,
    Finding,
    Report,
    Scope,
    Severity,
    VariantsReport,
    Verdict,
)
from onnxdiff.runtime.records import InputKind
from onnxdiff.sources.names import is_on_hub, is_revision

_ASK_FOR_A_TARGET = {
    "portability.vendor-operator",
    "portability.runtime-raised",
    "validity.off-spec",
}
_CANNOT_RUN_HERE = {"loading.needs-gpu", "portability.custom-operator"}  # without more options


class Step(Enum):
    COMPARE_IN_FULL = auto()
    RUN = auto()
    RUN_ON_DATA = auto()
    NAME_TARGET = auto()
    REPAIR = auto()
    LOCATE = auto()  # look at the place in the base where the graphs part
    FIX = auto()  # as the finding says, and compare again
    READ = auto()  # about the rule


def choose(result: Report | DirectoryReport, has_paths: bool) -> tuple[Step, Finding | None] | None:
    """The step, and the finding that it answers."""
    reports, findings = _in_play(result)
    reasons = summary.decisive(findings)
    is_certain = any(finding.severity is Severity.ERROR for finding in reasons)
    has_run = any(report.run for report in reports)
    # A command that did not repeat the run would bring back what the run cleared.
    is_repeatable = not has_run or "--run" in result.options
    if has_paths and not is_certain:
        if any(report.scope is Scope.QUICK for report in reports):
            return Step.COMPARE_IN_FULL, None
        if not has_run and any(map(_shows_in_a_run, reports)):
            return Step.RUN_ON_DATA if any(map(_is_beyond_noise, reports)) else Step.RUN, None
        if any(map(_needs_data, reports)):
            return Step.RUN_ON_DATA, None
        answered = [f.rule in _ASK_FOR_A_TARGET and not f.is_repairable for f in reasons]
        asks = any(answered) and (all(answered) or not has_run)  # a run is slow to repeat in vain
        if asks and is_repeatable and not any(report.targets for report in reports):
            return Step.NAME_TARGET, None
    if has_paths and isinstance(result, Report):
        is_on_disk = not is_revision(path := result.candidate.path) and not is_on_hub(path)
        for finding in reasons:
            if finding.is_repairable and is_on_disk:
                return Step.REPAIR, finding
        for finding in reasons:
            if _is_placed(finding, result):
                return Step.LOCATE, finding
    if isinstance(result, VariantsReport):
        return None  # the table is the answer
    for finding in reasons if has_paths and is_repeatable else ():
        if finding.nodes or summary.group(finding) == "outputs":  # its fix says more than its rule
            return Step.FIX, finding
    if reasons and not any(finding.nodes for finding in reasons):  # that list is the next step
        return Step.READ, reasons[0]
    return None


def _in_play(result: Report | DirectoryReport) -> tuple[list[Report], list[Finding]]:
    """A variant that fails is simply not chosen, and does not hold up the others."""
    if isinstance(result, Report):
        return [result], result.findings
    reports, own = list(result.models.values()), result.findings
    if isinstance(result, VariantsReport):
        reports, own = [report for report in reports if report.verdict is not Verdict.FAIL], []
    return reports, [*own, *(finding for report in reports for finding in report.findings)]


def _shows_in_a_run(report: Report) -> bool:
    """A run would clear a doubt, or show what a changed rewrite or weight does to the outputs."""
    if any(finding.rule in _CANNOT_RUN_HERE for finding in report.findings):
        return False
    faulty = {tensor.base for tensor in report.weights.tensors if tensor.fault}
    is_lossy = summary.new_precision(report) is not None
    return any(
        finding.cleared_by_run
        or (is_lossy and summary.group(finding) == "precision")
        or summary.group(finding) == "graph"
        or not faulty.isdisjoint(finding.subjects)
        for finding in summary.decisive(report.findings)
    )


def _is_beyond_noise(report: Report) -> bool:
    if not (report.graph and report.graph.is_calibrated):
        return False
    from onnxdiff.runtime.accuracy import calibration  # slow to import, and often not needed

    return calibration.needs_data(report.base, report.graph)


def _needs_data(report: Report) -> bool:
    """Noise left a doubt. Real data would not revive a candidate that does not run."""
    run, doubts = report.run, set(map(summary.group, summary.decisive(report.findings)))
    if run is None or run.input_kind is not InputKind.NOISE or run.candidate_failure:
        return False
    return not run.within_tolerance and "outputs" in doubts and not run.float16_overflow


def _is_placed(finding: Finding, report: Report) -> bool:
    is_of_graph = summary.group(finding) == "graph" or finding.rule == "contract.axis-frozen"
    rewrites = report.graph.rewrites if report.graph and is_of_graph else []
    return any(finding.subjects[:1] == rewrite.tensors[:1] != [] for rewrite in rewrites)
