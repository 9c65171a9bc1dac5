"""`onnxdiff git-diff`"""

import os
from typing import Annotated

from typer import Argument, Option

from onnxdiff.cli import output
from onnxdiff.errors import OnnxdiffError
from onnxdiff.reporter import render
from onnxdiff.sources.names import printable
from onnxdiff.sources.settings import find_policy

_CHANGED, _RENAMED = 7, 9  # how many arguments git passes; it passes one for an unmerged path


def git_diff(
    arguments: Annotated[list[str], Argument(metavar="-- ARGUMENTS...", help="What git passes.")],
    quick: Annotated[bool, Option("--quick", help="Skip the graph and weight values.")] = False,
) -> None:
    """Act as git's diff driver for models. Exits 0, as any other status would stop `git diff`."""
    from onnxdiff.reporter.document import one_line

    if len(arguments) not in (1, _CHANGED, _RENAMED):
        raise OnnxdiffError("git runs this: git config diff.onnx.command 'onnxdiff git-diff --'")
    paths = arguments[0], arguments[7 if len(arguments) == _RENAMED else 0]
    try:
        text = _describe(arguments, paths, quick)
    except OnnxdiffError as error:
        text = f"Cannot compare: {one_line(str(error))}\n"
    title = printable("onnxdiff a/{} b/{}".format(*paths))
    output.write_stdout(f"{one_line(title)}\n{text}\n")


def _describe(arguments: list[str], paths: tuple[str, str], quick: bool) -> str:
    from onnxdiff.pipeline import git_driver

    if len(arguments) == 1:
        return "The model is unmerged.\n"
    old = git_driver.Side(f"a/{paths[0]}", paths[0], *arguments[1:4])
    new = git_driver.Side(f"b/{paths[1]}", paths[1], *arguments[4:7])
    if new.is_absent:
        return "The model was deleted.\n"
    result = git_driver.describe(old, new, quick, find_policy())
    color = output.wants_color(os.environ.get("GIT_PAGER_IN_USE") == "true")
    return ("The model was added.\n" if old.is_absent else "") + render(result, color=color)
