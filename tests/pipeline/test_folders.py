import json
import os
import sys
from pathlib import Path

import pytest
from models import finding, model, notices
from samples import dense, save

import onnxdiff
from onnxdiff import OnnxdiffError
from onnxdiff.sources.folder import files_in, pair_names


@pytest.fixture(autouse=True)
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("old", "new"):
        save(dense(), f"{folder}/encoder.onnx", "encoder.data")
        save(dense(), f"{folder}/text/decoder.onnx")
        (tmp_path / folder / "config.json").write_text("{}")
    save(dense(), "old/.cache/stale.onnx")


def compare(policy="", base="old", **options):
    Path("policy.toml").write_text(policy)
    return onnxdiff.compare_directories(base, "new", quick=True, policy="policy.toml", **options)


def test_the_worst_model_gives_the_verdict(cli):
    assert (compare().verdict, list(compare().models)) == (
        "pass",
        ["encoder.onnx", "text/decoder.onnx"],
    )
    save(dense(output="z"), "new/text/decoder.onnx")
    done = cli("old/", "new", "--quick", "--format", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"]) == (1, "fail")
    assert [pair["verdict"] for pair in report["models"].values()] == ["pass", "fail"]
    assert report["models"]["encoder.onnx"]["base"]["path"] == "old/encoder.onnx"


def test_a_missing_model_is_an_error_whatever_is_selected(tmp_path):
    (tmp_path / "new/encoder.onnx").unlink()
    report = compare(select=["contract"])
    assert (report.verdict, list(report.models)) == ("fail", ["text/decoder.onnx"])
    assert finding(report, "directory.model-missing").subjects == ["encoder.onnx"]
    waiver = "[[waivers]]\nrule = 'directory.model-missing'\nsubject = 'enc*'\nreason = 'Merged.'"
    assert compare(waiver).verdict == "pass"


def test_a_renamed_model_is_still_compared(tmp_path):
    (tmp_path / "new/encoder.onnx").rename("new/encoder_quantized.onnx")
    report = compare()
    assert (report.verdict, notices(report)) == ("fail", {"directory.model-renamed"})
    assert report.models["encoder_quantized.onnx"].base.path == "old/encoder.onnx"


def test_an_added_model_is_checked_alone():
    save(dense(opset=16, ir_version=8), "new/extra.onnx")
    report = compare("budgets.max-size-ratio = 1")
    assert (report.verdict, notices(report)) == ("warn", {"directory.model-added"})
    save(model("(float[2] x) => (float[2] y) { y = Add(x, ghost) }", opset=18), "new/extra.onnx")
    report = compare("max-opset = 17")
    expected = {"directory.model-added", "validity.undefined-tensor", "target.version"}
    assert (report.verdict, notices(report)) == ("fail", expected)
    assert finding(report, "target.version").message.startswith("`extra.onnx`: ")


def test_a_waiver_is_unused_only_if_no_model_uses_it():
    save(dense(output="z"), "new/text/decoder.onnx")
    waiver = "[[waivers]]\nrule = 'contract.renamed'\nreason = 'Agreed.'\nmodel = '{}'"
    for name in ("*", "decoder.onnx", "text/*.onnx"):
        report = compare(waiver.format(name))
        assert (report.verdict, report.findings) == ("pass", [])
    assert compare(waiver.format("coder.onnx")).verdict == "fail"
    report = compare(waiver.format("encoder.onnx"))
    assert (report.verdict, [f.rule for f in report.findings]) == ("fail", ["waivers.unused"])


def test_a_folder_of_snapshots_is_a_base(tmp_path):
    for path in list((tmp_path / "old").rglob("*.onnx")):
        path.with_suffix(".json").write_text(onnxdiff.render(onnxdiff.inspect(path), "json"))
        path.unlink()
    report = compare()
    assert (report.verdict, [r.scope for r in report.models.values()]) == ("pass", ["snapshot"] * 2)
    (tmp_path / "new/encoder.onnx").unlink()
    assert finding(compare(), "directory.model-missing").subjects == ["encoder.onnx"]


@pytest.mark.parametrize(
    ("base", "said"),
    [
        ("empty", "empty: holds no .onnx model"),
        ("absent", "absent: No such file"),
        ("old/encoder.onnx", "is a file, and the other side is a directory"),
    ],
)
def test_nothing_to_compare_is_no_pass(tmp_path, base, said):
    (tmp_path / "empty").mkdir()
    with pytest.raises(OnnxdiffError, match=said):
        compare(base=base)


def test_an_output_cannot_replace_external_data(cli):
    data = save(dense(), "new/encoder.onnx", "weights.txt").with_name("weights.txt")
    done = cli("old", "new", "--quick", "-o", data)
    assert (done.returncode, done.stdout, data.stat().st_size) == (2, "", 4096)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_names_that_are_not_utf8():
    for name in (b"old/\xe9.onnx", b"new/\xe9.onnx", b"new/\xff.onnx"):
        save(dense(), os.fsdecode(name))
    report = json.loads(onnxdiff.render(compare(), "json"))
    assert "\\xe9.onnx" in report["models"]
    assert report["findings"][0]["subject"] == "\\xff.onnx"


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    (tmp_path / "new/text/up").symlink_to("..")
    (tmp_path / "new/shared").symlink_to("../old/text")
    models = [name for name in files_in("new") if name.endswith(".onnx")]
    assert models == ["encoder.onnx", "shared/decoder.onnx", "text/decoder.onnx"]


@pytest.mark.parametrize(
    ("base", "candidate", "pairs"),
    [
        ("d d_past", "d_past_q8 d_q8", [("d", "d_q8"), ("d_past", "d_past_q8")]),
        ("m", "m m_q8", [("m", "m"), (None, "m_q8")]),
        ("m", "m_q4 m_q8", [("m", None), (None, "m_q4"), (None, "m_q8")]),
        ("m", "onnx/m", [("m", "onnx/m")]),
        ("m", "mm", [("m", None), (None, "mm")]),
    ],
)
def test_pairing(base, candidate, pairs):
    def files(names):
        return [name and f"{name}.onnx" for name in names]

    found = pair_names(files(base.split()), files(candidate.split()))
    assert [list(pair) for pair in found] == [files(pair) for pair in pairs]
