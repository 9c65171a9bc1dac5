import csv
import io
import shutil
from pathlib import Path

import pytest
from models import model, saved
from onnx import helper

import onnxdiff
from onnxdiff.inspection.survey import short_names, survey
from onnxdiff.reporter import survey as table
from onnxdiff.reporter.terminal import Screen
from onnxdiff.sources.file import ModelFile

RELU = "(float[2] x) => (float[2] y) { y = Relu(x) }"
BRANCHES = """(bool c, float[2] x) => (float[2] y) {
    r = Relu(x)
    y = If(c) <then_branch = t () => (float[2] a) { a = Relu(r) },
               else_branch = e () => (float[2] b) { b = com.microsoft.Gelu(r) }>
}"""


def tree(folder, files):
    for name, proto in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        saved(proto, folder / name, format="protobuf")
    return folder


def rows(text):
    return list(csv.reader(io.StringIO(text)))


def test_the_table_counts_subgraphs_and_names_domains(tmp_path):
    branches = model(BRANCHES, imports={"com.microsoft": 1})
    files = {"a/model.onnx": branches, "b.ONNX": model(RELU), ".venv/c.onnx": model(RELU)}
    found = survey(tree(tmp_path, files))
    assert rows(table.as_csv(found)) == [
        ["model", "If", "Relu", "com.microsoft::Gelu"],
        ["a", "1", "2", "1"],
        ["b", "0", "1", "0"],
    ]
    assert found.counts["a"] == onnxdiff.inspect(branches).operator_histogram


@pytest.fixture
def examples(fixtures, tmp_path):
    for file in fixtures.glob("*.onnx"):
        shutil.copy(file, tmp_path)
    return tmp_path


def test_counts_agree_with_the_profile_and_nothing_is_hashed(examples, monkeypatch):
    expected = {f.stem: onnxdiff.inspect(f).operator_histogram for f in examples.glob("*.onnx")}
    monkeypatch.delattr(ModelFile, "start_hashing")
    steps = []
    found = survey(examples, lambda task, done, total: steps.append((done, total)))
    assert {name: found.counts[name] for name in expected} == expected
    assert steps[-1] == (len(found.files), len(found.files))


@pytest.mark.parametrize(
    "expected",
    [
        {"x/bert/model.onnx": "bert", "x/gpt.onnx": "gpt", "model.onnx": "zoo"},
        {"bert/onnx/model.onnx": "bert/onnx", "gpt/onnx/model.onnx": "gpt/onnx"},
        {"a/model.onnx": "a/model.onnx", "a.onnx": "a.onnx", "b/a.onnx": "b/a"},
        {"model.onnx": "model.onnx", "zoo.onnx": "zoo.onnx", "zoo.onnx.onnx": "zoo.onnx.onnx"},
    ],
)
def test_names_are_short_and_unique(expected):
    assert short_names([Path("zoo", n) for n in expected], Path("zoo")) == [*expected.values()]


def test_no_cell_is_a_formula(tmp_path):
    odd = model(RELU)
    odd.graph.node.append(helper.make_node("=cmd()", [], ["z"]))
    names = ["=1+1", "'=1+1", "+a", "-a", "@a", " =a", "a;=b", "a,b"]
    text = table.as_csv(survey(tree(tmp_path, {f"{name}.onnx": odd for name in names})))
    cells = [cell for row in rows(text) for cell in row]
    assert not [cell for cell in cells if cell.lstrip()[0] in "=+-@"]
    assert len({row[0] for row in rows(text)[1:]}) == len(names)
    assert '"a;=b"' in text


def test_a_narrow_terminal_gets_bands_that_fit(examples):
    found = survey(examples)
    lines = Screen(60).render(table.outline(found, 60)).splitlines()
    headers = [line.split()[1:] for line in lines if line.startswith("Model")]
    assert len(headers) > 1
    assert [op for header in headers for op in header] == found.operators


def test_an_unreadable_file_is_reported_and_the_rest_is_written(cli, tmp_path):
    tree(tmp_path, {"zoo/modèle.onnx": model(RELU)})
    (tmp_path / "zoo/bad.onnx").write_text("<html></html>")
    done = cli("ops", "zoo", "-o", "ops.csv")
    assert (done.returncode, done.stdout) == (1, "1 model, 1 operator\n")
    assert "bad.onnx: is an HTML page" in done.stderr
    expected = '"model","Relu"\r\n"modèle",1\r\n'.encode("utf-8-sig")
    assert (tmp_path / "ops.csv").read_bytes() == expected


def test_csv_on_standard_output(cli, tmp_path):
    done = cli("ops", tree(tmp_path, {"a.onnx": model(RELU)}), "--format", "csv")
    assert (done.returncode, rows(done.stdout)) == (0, [["model", "Relu"], ["a", "1"]])


@pytest.mark.parametrize(("folder", "cause"), [(".", "holds no .onnx file"), ("gone", "gone: ")])
def test_a_folder_without_models_is_refused(tmp_path, folder, cause):
    with pytest.raises(onnxdiff.OnnxdiffError, match=cause):
        survey(tmp_path / folder)


def test_a_link_to_a_folder_is_followed_unless_it_leads_back(tmp_path):
    tree(tmp_path, {"zoo/a.onnx": model(RELU), "elsewhere/b.onnx": model(RELU)})
    (tmp_path / "zoo/more").symlink_to("../elsewhere", target_is_directory=True)
    (tmp_path / "zoo/again").symlink_to(".", target_is_directory=True)
    assert list(survey(tmp_path / "zoo").counts) == ["a", "b"]
