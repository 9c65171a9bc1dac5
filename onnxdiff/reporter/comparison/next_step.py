"""The next step as a command."""

import os
import shlex

from onnxdiff.reporter.comparison import verdict
from onnxdiff.reporter.document import Command
from onnxdiff.rules.next_step import Step, choose
from onnxdiff.runtime.options import CPU

type Options = dict[str, list[str] | None]  # each flag with its values, or None to leave it out

_LONGEST = 1000  # a longer argument is absurd, and one that is cut would not work


def command(result: verdict.Result) -> Command | None:
    paths = [f"./{path}" if path.startswith("-") else path for path in verdict.arguments(result)]
    has_paths = result.has_paths and max(map(len, paths)) <= _LONGEST

    def again(purpose: str, options: Options) -> Command:
        repeated = (_question(result) | options).items()
        flags = [
            word
            for flag, values in repeated
            if values is not None
            for words in [[flag, value] for value in values] or [[flag]]
            for word in words
        ]
        return _next(purpose, *paths, *flags)

    match choose(result, has_paths):
        case Step.COMPARE_IN_FULL, _:
            return again("Compare the graphs and weights too", {})
        case Step.RUN, _:
            return again("Measure the outputs", {"--run": []})
        case Step.RUN_ON_DATA, _:  # which has sizes of its own
            purpose = "Measure on real data: DATA is a folder of images or audio, text, CSV or .npz"
            return again(purpose, {"--run": [], "--inputs": ["DATA"], "--dim": None})
        case Step.NAME_TARGET, _:
            purpose = "Judge it by the runtime that will load it, here the latest onnxruntime"
            return again(purpose, {"--target": ["onnxruntime"]})
        case Step.REPAIR, finding if finding:
            purpose = f"Write a script that repairs `{finding.rule}`, and says what it leaves"
            return _next(purpose, "script", *paths, "-o", "repair.py")
        case Step.LOCATE, finding if finding:
            if len(tensor := finding.subjects[0]) <= _LONGEST:
                purpose = "See the base's nodes at the place where the graphs part"
                return _next(purpose, "inspect", paths[0], f"--uses={tensor}")
        case Step.FIX, finding if finding:
            return again(f"Apply the fix for `{finding.rule}`, and compare again", {})
        case _, finding if finding:
            return _next("Read about the first finding", "rules", finding.rule)
    return None


def _question(result: verdict.Result) -> Options:
    """The options that the verdict depends on. A call to the API has only some as a command."""
    found: Options = {"--policy": [result.policy]} if result.policy else {}
    for report in list(verdict.pairs(result).values())[:1]:
        if report.selected:
            found["--select"] = [",".join(report.selected)]
        if report.targets:
            found["--target"] = [diff.target for diff in report.targets]
        if report.run and report.run.provider != CPU:
            found["--provider"] = [report.run.provider]
    return found | result.options


def _next(purpose: str, *arguments: str) -> Command:
    if os.name == "nt":  # cmd.exe does not know single quotes
        from subprocess import list2cmdline

        return Command("Next", purpose, list2cmdline(["onnxdiff", *arguments]))
    return Command("Next", purpose, shlex.join(["onnxdiff", *arguments]))
