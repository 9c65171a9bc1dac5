"""Arguments get their types with or without typer's own validation."""

import subprocess
import sys

import pytest


def test_a_usual_command_does_not_import_pydantic(fixtures, tmp_path):
    options = ["--fail-on", "never", "--select", "contract", "-o", tmp_path / "report.md"]
    command = [sys.executable, "-X", "importtime", "-m", "onnxdiff", *[fixtures / "base.onnx"] * 2]
    done = subprocess.run([*command, *options], capture_output=True, text=True, check=True)
    assert "typer" in done.stderr and "pydantic" not in done.stderr
    assert (tmp_path / "report.md").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["b.onnx", "--fail-on", "always"], "Invalid value for '--fail-on'"),
        (["b.onnx", "--run", "--threads", "0"], "Invalid value for '--threads'"),
        ([], "Missing argument"),
    ],
)
def test_a_wrong_argument_is_named(cli, options, cause):
    done = cli("a.onnx", *options)
    assert done.returncode == 2 and cause in done.stderr
