import json

import jsonschema
import pytest
from models import notices
from samples import dense, save

import onnxdiff
from onnxdiff import OnnxdiffError
from onnxdiff.cli.schema import Stored, schema_text


@pytest.fixture
def snapshot(fixtures):
    """Written by the first release. It is never to be written again."""
    return fixtures / "snapshots/base.v1.json"


def test_version_1_gates_a_release(snapshot, fixtures):
    report = onnxdiff.compare(snapshot, fixtures / "sound.onnx")
    assert (report.verdict, report.scope, report.base.path) == ("pass", "snapshot", str(snapshot))
    assert (report.evidence.contract, report.evidence.validity) == ("checked", "checked")
    assert (report.evidence.graph, report.evidence.weights) == ("not_checked", "not_checked")
    assert (report.base.num_nodes, report.base.total_size_bytes) == (9, 23332)
    report = onnxdiff.compare(snapshot, fixtures / "broken.onnx")
    assert notices(report) == {"contract.dtype-changed", "contract.input-narrowed"}


def test_every_record_of_version_1_still_opens(fixtures):
    profile = onnxdiff.inspect(fixtures / "snapshots/flawed.v1.json")
    assert (profile.outputs[0].shape, profile.overridable_inputs[0].name) == (("n", None), "k")
    assert [(f.location, f.size_bytes) for f in profile.external_files] == [("flawed.data", 4096)]
    assert [problem.flaw for problem in profile.problems] == ["undefined-tensor"]
    assert (profile.metadata, profile.functions) == ({"labels": "größe"}, ["local::Twice"])


def test_a_change_to_the_model_changes_few_lines(cli, tmp_path):
    def lines(proto):
        cli("inspect", save(proto, tmp_path / "m.onnx").name, "-o", "m.json")
        return (tmp_path / "m.json").read_text().splitlines()

    changed = [a for a, b in zip(lines(dense()), lines(dense(seed=1)), strict=True) if a != b]
    assert [line.split('"')[1] for line in changed] == ["sha256"]
    assert cli("m.json", "m.onnx").returncode == 0
    before = (tmp_path / "m.json").read_bytes()
    assert "is an input" in cli("m.json", "m.onnx", "-o", "m.json").stderr
    assert (tmp_path / "m.json").read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_changes_nothing(snapshot, tmp_path, encoding):
    (tmp_path / "s.json").write_text(snapshot.read_text(), encoding, newline="\r\n")
    assert onnxdiff.inspect(tmp_path / "s.json").inputs == onnxdiff.inspect(snapshot).inputs


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"schema_version": 2, "inputs": 0}, "has snapshot format 2.*Upgrade onnxdiff"),
        ({"verdict": "pass"}, "is a report, not a snapshot"),
        ({"inputs": [{"name": 1}]}, r"not a valid snapshot.*inputs\[0\].name"),
        ('{"hidden_size": 384}', "is not an onnxdiff snapshot"),
        ("[]", "is not an onnxdiff snapshot"),
        ("<<<<<<< HEAD", "is not a valid snapshot"),
        ("", "is not a valid snapshot"),
    ],
)
def test_what_is_no_snapshot_is_refused(snapshot, tmp_path, edit, said):
    text = edit if isinstance(edit, str) else json.dumps(json.loads(snapshot.read_text()) | edit)
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(OnnxdiffError, match=f"s.json: .*{said}"):
        onnxdiff.compare(tmp_path / "s.json", dense())


def test_a_snapshot_cannot_ship_or_run(snapshot):
    with pytest.raises(OnnxdiffError, match="not the candidate"):
        onnxdiff.compare(dense(), snapshot)
    with pytest.raises(OnnxdiffError, match="cannot be run"):
        onnxdiff.compare(snapshot, dense(), run=True)


def meaning(schema):
    """Without what differs between releases of msgspec: indents, and the order of alternatives."""

    def tidy(node):
        if isinstance(node.get("description"), str):
            node["description"] = node["description"].split()
        node.get("anyOf", []).sort(key=lambda choice: json.dumps(choice, sort_keys=True))
        return node

    return json.loads(schema, object_hook=tidy)


@pytest.mark.parametrize("kind", Stored)
def test_the_shipped_schemas_are_current(fixtures, kind):
    shipped = (fixtures.parent / f"schemas/{kind}.json").read_text(encoding="utf-8")
    fix = f"run: onnxdiff schema {kind} > schemas/{kind}.json"
    assert meaning(shipped) == meaning(schema_text(kind)), fix
    jsonschema.Draft202012Validator.check_schema(json.loads(shipped))


def test_what_is_written_fits_its_schema(fixtures, tmp_path):
    def validate(text, kind):
        jsonschema.validate(json.loads(text), json.loads(schema_text(kind)))

    for path in (fixtures / "snapshots").iterdir():
        validate(path.read_bytes(), Stored.SNAPSHOT)
    policy = {"waivers": [{"rule": "contract.dtype-changed", "reason": "Agreed."}]}
    validate(json.dumps(policy), Stored.POLICY)
    with pytest.raises(jsonschema.ValidationError):
        validate('{"waiver": []}', Stored.POLICY)
    report = onnxdiff.compare(fixtures / "base.onnx", fixtures / "quantized.onnx")
    validate(onnxdiff.render(report, "json"), Stored.REPORT)
    save(dense(), tmp_path / "m.onnx")
    report = onnxdiff.compare_directories(tmp_path, tmp_path)
    validate(onnxdiff.render(report, "json"), Stored.DIRECTORY_REPORT)
