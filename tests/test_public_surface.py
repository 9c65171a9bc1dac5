"""What users may import and type, and that looking at it costs no wait for onnx."""

import inspect
import os
import re
from pathlib import Path

import pytest

import onnxdiff

MANUAL = (Path(__file__).parent.parent / "docs/commands.md").read_text("utf-8")
COMMANDS = ["diff", "inspect", "ops", "script", "comment", "git-diff", "rules", "schema"]
OPTIONS = "quick, run, policy, select, target, costs, save_inputs, hashes, progress"
SIGNATURES = {
    "compare": f"base, candidate, *, {OPTIONS}",
    "compare_variants": f"base, candidates, *, {OPTIONS}",
    "compare_directories": f"base, candidate, *, changed_only, {OPTIONS}",
    "inspect": "model, *, costs",
    "render": "result, format, *, verbose, color, fail_on",
}


def test_the_public_names_are_those_of_the_manual():
    first_cells = re.findall(r"^\| (`.*?) \|", MANUAL.partition("## Python")[2], re.M)
    documented = re.findall(r"`(\w+)[(`]", " ".join(first_cells))
    assert sorted(documented) == onnxdiff.__all__
    assert [getattr(onnxdiff, name).__name__ for name in documented] == documented
    assert set(documented) < set(dir(onnxdiff)) and not hasattr(onnxdiff, "open_model")


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_functions_keep_their_parameters(name):
    found = inspect.signature(getattr(onnxdiff, name)).parameters.values()
    bare = inspect.Signature([inspect.Parameter(each.name, each.kind) for each in found])
    assert str(bare) == f"({SIGNATURES[name]})"


def test_help_lists_the_commands(cli):
    assert re.findall(r"^  (\S+)", cli("-h").stdout.partition("Commands:")[2], re.M) == COMMANDS


def test_version(cli):
    assert cli("--version").stdout == f"onnxdiff {onnxdiff.__version__}\n"


@pytest.mark.parametrize("line", ["--help", "--version", *(f"{name} --help" for name in COMMANDS)])
def test_help_and_version_import_nothing_heavy(cli, line):
    done = cli(*line.split(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert done.returncode == 0 and "onnxdiff" in done.stdout and "typer" in imported
    assert not imported & {"onnx", "onnxruntime", "numpy", "pydantic"}
