"""The one command that is most likely to settle a verdict."""

import os
import shlex
from pathlib import Path

from onnxdiff.reporter.comparison import verdict
from onnxdiff.reporter.document import Command, clipped
from onnxdiff.rules.engine import all_rules
from onnxdiff.rules.report import Finding, Report, Scope, Severity, Verdict
from onnxdiff.sources.names import PROTO_LABEL, is_snapshot


def command(result: verdict.Result) -> Command | None:
    counted = list(filter(verdict.counts, verdict.all_findings(result)))
    reasons = [finding for finding in counted if finding.severity is Severity.ERROR] or counted
    paths = [clipped(side, 1000) for side in verdict.sides(result)]
    is_git_diff = [path[:2] for path in paths] == ["a/", "b/"] and not Path(paths[0]).exists()
    if PROTO_LABEL not in paths and not is_git_diff:
        paths = [f"./{path}" if path.startswith("-") else path for path in paths]
        if found := _closer_look(result, reasons, paths) or _repair(result, reasons, paths):
            return found
    return _next("Read about the first finding", "rules", reasons[0].rule) if reasons else None


def _closer_look(
    result: verdict.Result, reasons: list[Finding], paths: list[str]
) -> Command | None:
    if result.verdict is Verdict.FAIL:
        return None
    reports = verdict.pairs(result).values()
    runs = [report.run for report in reports if report.run]
    again = [*paths, *(["--policy", result.policy] if result.policy else [])]
    if selected := next((report.selected for report in reports), None):
        again += ["--select", ",".join(selected)]
    if any(report.scope is Scope.QUICK for report in reports):
        return _next("Compare the graphs and weights too", *again)
    settled_by_run = {rule.id for rule in all_rules() if rule.cleared_by_run}
    if not runs and any(finding.rule in settled_by_run for finding in reasons):
        return _next("Measure the outputs", *again, "--run")
    if reasons and any(run.synthetic_inputs and not run.within_tolerance for run in runs):
        return _next("Measure on your own inputs", *again, "--run", "--inputs", "inputs.npz")
    return None


def _repair(result: verdict.Result, reasons: list[Finding], paths: list[str]) -> Command | None:
    has_base = isinstance(result, Report) and not is_snapshot(result.base.path)
    if has_base and any("onnxdiff script" in finding.fix for finding in reasons):
        purpose = "Write a script that makes the safe repairs, and says what it leaves"
        return _next(purpose, "script", *paths, "-o", "repair.py")
    return None


def _next(purpose: str, *arguments: str) -> Command:
    if os.name == "nt":  # cmd.exe does not know single quotes
        from subprocess import list2cmdline

        return Command("Next", purpose, list2cmdline(["onnxdiff", *arguments]))
    return Command("Next", purpose, shlex.join(["onnxdiff", *arguments]))
