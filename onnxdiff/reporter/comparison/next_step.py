"""The next step as a command."""

import os
import shlex

from onnxdiff.reporter.comparison import verdict
from onnxdiff.reporter.document import Command
from onnxdiff.rules.next_step import Step, choose

_LONGEST = 1000  # a longer argument is absurd, and one that is cut would not work


def command(result: verdict.Result) -> Command | None:
    paths = [f"./{path}" if path.startswith("-") else path for path in verdict.arguments(result)]
    has_paths = result.has_paths and max(map(len, paths)) <= _LONGEST
    reports = verdict.pairs(result).values()
    again = [*paths, *(["--policy", result.policy] if result.policy else [])]
    if selected := next((report.selected for report in reports), None):
        again += ["--select", ",".join(selected)]
    for diff in next((report.targets for report in reports), []):
        again += ["--target", diff.target]
    match choose(result, has_paths):
        case Step.COMPARE_IN_FULL, _:
            return _next("Compare the graphs and weights too", *again)
        case Step.RUN, _:
            return _next("Measure the outputs", *again, "--run")
        case Step.RUN_ON_DATA, _:
            purpose = "Measure on real data: DATA is a folder of images or audio, text, CSV or .npz"
            return _next(purpose, *again, "--run", "--inputs", "DATA")
        case Step.NAME_TARGET, _:
            purpose = "Judge it by the runtime that will load it"
            return _next(purpose, *again, "--target", "onnxruntime")
        case Step.REPAIR, finding if finding:
            purpose = f"Write a script that repairs `{finding.rule}`, and says what it leaves"
            return _next(purpose, "script", *paths, "-o", "repair.py")
        case Step.LOCATE, finding if finding:
            if len(tensor := finding.subjects[0]) <= _LONGEST:
                purpose = "See the base's nodes at the place where the graphs part"
                return _next(purpose, "inspect", paths[0], f"--uses={tensor}")
        case _, finding if finding:
            return _next("Read about the first finding, and how to waive it", "rules", finding.rule)
    return None


def _next(purpose: str, *arguments: str) -> Command:
    if os.name == "nt":  # cmd.exe does not know single quotes
        from subprocess import list2cmdline

        return Command("Next", purpose, list2cmdline(["onnxdiff", *arguments]))
    return Command("Next", purpose, shlex.join(["onnxdiff", *arguments]))
