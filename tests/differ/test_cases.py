"""The pairs in fixtures/cases: one outcome each, model-labelled and confirmed by a run."""

import json
from pathlib import Path

import pytest

import onnxdiff

CASES = sorted((Path(__file__).parents[2] / "fixtures/cases").glob("*/case.json"))


def plain(text):
    return text.lower().replace("_", " ")


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.parent.name)
def test_the_verdict_is_right_and_names_the_cause(path, tmp_path):
    case, policy = json.loads(path.read_text(encoding="utf-8")), tmp_path / "policy.toml"
    policy.write_text('[severity]\nportability = "info"\n' * (not case.get("portability", True)))
    pair = path.with_name("base.onnx"), path.with_name("candidate.onnx")
    report = onnxdiff.compare(*pair, policy=policy)
    assert report.verdict in case["verdicts"]["static"]
    said = plain(" ".join(f.subject + f.message for f in report.findings if f.severity != "info"))
    causes = [] if case["needs_execution"] else case["mentions"]
    assert not causes or any(plain(cause) in said for cause in causes)
