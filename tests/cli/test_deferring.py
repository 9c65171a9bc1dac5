"""The command leaves out imports that it does not use, and a user's code can still make them."""

import subprocess
import sys

from onnxdiff.cli.deferring import UNUSED


def test_a_usual_command_imports_none_of_them(fixtures):
    models = [fixtures / "base.onnx", fixtures / "sound.onnx"]
    command = [sys.executable, "-X", "importtime", "-m", "onnxdiff", *models]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnx" in imported and imported.isdisjoint(UNUSED)


def test_each_works_when_it_is_needed_after_all(fixtures, tmp_path):
    program = f"""
from onnxdiff.cli.deferring import defer_unused_imports
defer_unused_imports()
import email.header, onnx, sys
from subprocess import run
onnx.save(model := onnx.load({str(fixtures / "base.onnx")!r}), "model.json")
assert onnx.load("model.json") == model
assert email.header.decode_header("=?utf-8?q?a?=") == [(b"a", "utf-8")]
sys.exit(run([sys.executable, "-c", "raise SystemExit(7)"]).returncode)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 7
