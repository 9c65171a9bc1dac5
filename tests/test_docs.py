"""The examples in the README, CONTRIBUTING.md and docs/ work as they are written."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from programs import git, isolate, require
from typer.main import get_command

from onnxdiff.cli.commands import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
ALIASES = ["model.onnx", "released.onnx", "retrained.onnx", "encoder.onnx", "models/encoder.onnx"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("onnxdiff ")]


@pytest.fixture
def checkout(tmp_path, fixtures, monkeypatch):
    """A repository with the fixtures, and a model under each name that the examples use."""
    shutil.copytree(fixtures, tmp_path / "fixtures")
    (tmp_path / "models").mkdir()
    for name in ALIASES:
        shutil.copy(fixtures / "base.onnx", tmp_path / name)
    (tmp_path / "model.json").write_bytes(next(fixtures.glob("snapshots/*.v1.json")).read_bytes())
    require("git")
    isolate(monkeypatch, tmp_path)
    for step in ["init -b main", "add .", "commit -m models", "tag v1.2"]:
        git("-C", tmp_path, *step.split())
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda page: page.name)
def test_commands_reach_a_result(page, checkout, cli):
    for arguments in commands(page):
        done = cli(*arguments)
        assert done.returncode in (0, 1), f"{arguments}: {done.stderr}"


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, checkout):
    program = "\n".join(blocks(page, "python"))
    done = subprocess.run([sys.executable, "-c", program], cwd=checkout, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_the_contributed_rule_and_layout_take_effect(checkout):
    check = """
import numpy as np, onnxdiff
from models import model, normal, notices
ports, w = "(float[n, 8] x) => (float[n, 8] y)", normal(8, 8)
scale = np.abs(w).max(0) / 127
base = model(ports + "{ p = MatMul(x, w) y = Add(p, b) }", w=w, b=normal(8))
base.metadata_props.add(key="license", value="MIT")
candidate = model(
    ports + '{ y = com.example.Int8Linear(x, q, s, "", b) }', imports={"com.example": 1},
    q=np.rint(w / scale).astype(np.int8), s=scale, b=normal(8),
)
print(*sorted(notices(onnxdiff.compare(base, candidate))))
"""
    program = "\n".join([*blocks(ROOT / "CONTRIBUTING.md", "python"), check])
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT / "tests", capture_output=True, text=True
    )
    assert done.stdout.split() == [
        "metadata.licence-lost",
        "metadata.lost",
        "portability.custom-operator",
        "precision.lossy",
    ], done.stderr


def test_generated_text_is_current():
    for name, build in runpy.run_path(ROOT / "docs/build_examples.py")["TEXTS"].items():
        stored = (ROOT / "docs" / name).read_text("utf-8")
        assert stored == build(), f"{name}: run `python docs/build_examples.py`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_option_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    written = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", manual))
    for command in get_command(app).commands.values():
        for option in (each for each in command.params if each.param_type_name == "option"):
            assert written.intersection(option.opts + option.secondary_opts), option.opts


def test_every_input_and_output_of_the_action_is_in_the_manual():
    action = yaml.safe_load((ROOT / "action.yml").read_bytes())
    page = (ROOT / "docs/ci.md").read_text("utf-8")
    assert [name for name in action["inputs"] | action["outputs"] if f"`{name}`" not in page] == []
