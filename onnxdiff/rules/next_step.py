"""Which one step is most likely to settle a verdict. One that cannot help is not offered."""

from collections.abc import Collection
from enum import Enum, auto

from onnxdiff.rules import summary
from onnxdiff.rules.report import Finding, Report, Scope, Severity
from onnxdiff.runtime.records import InputKind


class Step(Enum):
    COMPARE_IN_FULL = auto()
    RUN = auto()
    RUN_ON_DATA = auto()
    REPAIR = auto()
    LOCATE = auto()  # look at the place in the base where the graphs part
    READ = auto()  # about the rule


def choose(
    findings: list[Finding], reports: Collection[Report], has_paths: bool
) -> tuple[Step, Finding | None] | None:
    """The step, and the finding that it answers. `findings` are those of every report."""
    reasons = summary.decisive(findings)
    is_certain = any(finding.severity is Severity.ERROR for finding in reasons)
    if has_paths and not is_certain:
        if any(report.scope is Scope.QUICK for report in reports):
            return Step.COMPARE_IN_FULL, None
        runs = [report.run for report in reports if report.run]
        if not runs and any(finding.cleared_by_run for finding in reasons):
            return Step.RUN, None
        if any(_needs_data(report) for report in reports):
            return Step.RUN_ON_DATA, None
    if has_paths and len(reports) == 1:
        for finding in reasons:
            if finding.is_repairable:
                return Step.REPAIR, finding
        for finding in reasons:
            if summary.group(finding) == "graph" and _is_placed(finding, *reports):
                return Step.LOCATE, finding
    if reasons and not any(finding.nodes for finding in reasons):  # that list is the next step
        return Step.READ, reasons[0]
    return None


def _needs_data(report: Report) -> bool:
    """Noise left a doubt. Real data would not revive a candidate that does not run."""
    run, doubts = report.run, set(map(summary.group, summary.decisive(report.findings)))
    if run is None or run.input_kind is not InputKind.NOISE or run.candidate_failure:
        return False
    return not run.within_tolerance and "outputs" in doubts and not run.float16_overflow


def _is_placed(finding: Finding, report: Report) -> bool:
    rewrites = report.graph.rewrites if report.graph else []
    return any(finding.subjects[:1] == rewrite.tensors[:1] != [] for rewrite in rewrites)
