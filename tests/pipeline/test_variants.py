"""One base and several candidates."""

import json
import shutil
from types import SimpleNamespace

import jsonschema
import psutil
import pytest
from msgspec.structs import replace
from samples import dense, save

import onnxdiff
from onnxdiff import OnnxdiffError, RunOptions, Verdict
from onnxdiff.inspection import model as reading
from onnxdiff.reporter.formats import Format
from onnxdiff.rules import variants
from onnxdiff.rules.report import Variant
from onnxdiff.runtime.process.child import Child
from onnxdiff.sources.folder import other_families

NAMES = ["quantized.onnx", "broken.onnx", "sound.onnx"]


@pytest.fixture
def folder(fixtures, tmp_path):
    (tmp_path / "onnx").mkdir()
    for name in ["base.onnx", *NAMES]:
        shutil.copy(fixtures / name, tmp_path / "onnx")
    return tmp_path / "onnx"


def verdicts(report):
    return {row.name: row.verdict for row in report.variants}


@pytest.mark.parametrize("run", [False, RunOptions(timing=False)])
def test_each_candidate_gets_the_report_that_it_gets_alone(folder, run):
    base, candidates = folder / "base.onnx", [folder / name for name in NAMES]
    together = onnxdiff.compare_variants(base, candidates, run=run)
    assert list(together.models) == NAMES
    for candidate in candidates:
        alone = onnxdiff.compare(base, candidate, run=run)
        assert onnxdiff.render(together.models[candidate.name], "json") == onnxdiff.render(
            alone, "json"
        )


def test_the_rows_of_a_folder(folder):
    report = onnxdiff.compare_variants(folder / "base.onnx", folder)
    rows = [(r.name, r.verdict, r.precision, r.cause and r.cause.rule) for r in report.variants]
    assert rows == [
        ("broken.onnx", "fail", ["float16"], "contract.dtype-changed"),
        ("quantized.onnx", "warn", ["int8"], "precision.lossy"),
        ("sound.onnx", "pass", ["float32"], None),
    ]
    assert (report.verdict, report.smallest, report.fastest) == ("fail", "sound.onnx", None)
    for row in [report.baseline, *report.variants]:
        assert row.size_bytes == (folder / row.name).stat().st_size


def test_a_run_fills_in_quality_latency_and_memory():
    report = onnxdiff.compare_variants(dense(), {"same": dense()}, run=True)
    (row,), timed = report.variants, report.models["same"].run.performance
    assert (row.measure, row.quality) == ("relative error", 0)
    assert report.fastest == (None if timed.is_unreliable else "same")
    assert (row.latency_ms, row.peak_bytes) == (
        timed.candidate.median_ms,
        timed.candidate.peak_bytes,
    )
    assert report.baseline.latency_ms == timed.base.median_ms and not report.has_paths


def test_only_a_row_that_passes_is_marked():
    small = Variant(name="small", verdict=Verdict.PASS, size_bytes=2, latency_ms=1, latency_ratio=1)
    fast = replace(small, name="fast", size_bytes=3, latency_ms=9, latency_ratio=0.5)
    best = Variant(name="doubtful", verdict=Verdict.WARN, size_bytes=1, latency_ratio=0.1)
    rows = [best, fast, small]
    assert (variants.smallest(rows), variants.fastest(rows)) == ("small", "fast")
    assert (variants.smallest([best]), variants.fastest([best])) == (None, None)
    assert variants.fastest([small, replace(fast, latency_ratio=None)]) is None


def test_the_base_is_parsed_once(folder, monkeypatch):
    parsed, parse = [], reading.parse
    monkeypatch.setattr(reading, "parse", lambda file: parsed.append(file.path.name) or parse(file))
    onnxdiff.compare_variants(folder / "base.onnx", folder)
    assert sorted(parsed) == sorted(["base.onnx", *NAMES])


@pytest.mark.parametrize("free_bytes", [1 << 40, 1 << 20])
def test_the_base_is_run_once_and_loaded_for_timing_once_if_there_is_room(monkeypatch, free_bytes):
    requests, send = [], Child.send

    def noting(self, method, *arguments):
        requests.append((self, method))
        send(self, method, *arguments)

    def workers(is_thrifty, method):
        return {c for c, asked in requests if (c.is_thrifty, asked) == (is_thrifty, method)}

    monkeypatch.setattr(Child, "send", noting)
    machine = SimpleNamespace(available=free_bytes, total=0)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    report = onnxdiff.compare_variants(dense(), dict.fromkeys("abc", dense()), run=True)
    assert all(each.run.performance for each in report.models.values())
    assert len(workers(True, "step")) == 1 + 3
    assert len(workers(False, "time")) == (1 if free_bytes > 1 << 30 else 3) + 3


def test_a_damaged_file_is_a_row_in_every_format(folder, cli, fixtures):
    (folder / "cut.onnx").write_bytes((folder / "base.onnx").read_bytes()[:5000])
    arguments = [f"onnx/{name}.onnx" for name in ("base", "cut", "sound", "absent")]
    done = cli(*arguments, "--format", "json")
    document = json.loads(done.stdout)
    schema = json.loads((fixtures.parent / "schemas/variants-report.json").read_text("utf-8"))
    jsonschema.validate(document, schema)
    assert (done.returncode, document["smallest"]) == (1, "sound.onnx")
    assert document["arguments"] == arguments[1:]
    report = onnxdiff.compare_variants(
        folder / "base.onnx", [folder / "cut.onnx", folder / NAMES[2]]
    )
    assert verdicts(report) == {"cut.onnx": None, "sound.onnx": "pass"}
    assert [f.rule for f in report.findings] == ["variants.not-compared"]
    for kind in Format:
        text = onnxdiff.render(report, kind)
        assert "is truncated" in text and "sound.onnx" in text


def test_what_stops_every_candidate_is_an_error(folder):
    (folder / "empty.onnx").touch()
    with pytest.raises(OnnxdiffError, match=r"empty\.onnx: is empty"):
        onnxdiff.compare_variants(folder / "empty.onnx", folder)
    with pytest.raises(OnnxdiffError, match="no_such_axis"):
        run = RunOptions(dims={"no_such_axis": 1})
        onnxdiff.compare_variants(folder / "base.onnx", [folder / "sound.onnx"], run=run)
    with pytest.raises(OnnxdiffError, match="keeps the feed of one model"):
        onnxdiff.compare_variants(folder / "base.onnx", folder, save_inputs=folder / "x.npz")


def test_no_candidate_is_no_pass(tmp_path):
    with pytest.raises(OnnxdiffError, match=r"holds no \.onnx model to compare"):
        onnxdiff.compare_variants(save(dense(), tmp_path / "m.onnx"), tmp_path)


def test_names_keep_what_tells_the_candidates_apart(tmp_path):
    base, *others = (save(dense(), tmp_path / f"{n}/m.onnx") for n in ("int", "int8", "int4"))
    report = onnxdiff.compare_variants(base, [base, *others, others[0]])
    assert [name.replace("\\", "/") for name in report.models] == ["int8/m.onnx", "int4/m.onnx"]
    in_memory = onnxdiff.compare_variants(dense(), [dense(), dense(output="z")], quick=True)
    assert verdicts(in_memory) == {"<ModelProto> 1": "pass", "<ModelProto> 2": "fail"}


def test_a_waiver_for_one_candidate_serves_the_set(folder, tmp_path):
    waiver = "rule = 'precision.lossy'\nreason = 'Measured elsewhere.'\nmodel = 'quantized.onnx'"
    (policy := tmp_path / "p.toml").write_text(f"[[waivers]]\n{waiver}")
    candidates = [folder / "sound.onnx", folder / "quantized.onnx"]
    report = onnxdiff.compare_variants(folder / "base.onnx", candidates, policy=policy)
    assert (report.verdict, report.findings, report.smallest) == ("pass", [], "quantized.onnx")


def test_a_snapshot_serves_as_the_base(folder, tmp_path):
    snapshot = tmp_path / "base.json"
    snapshot.write_text(onnxdiff.render(onnxdiff.inspect(folder / "base.onnx"), "json"), "utf-8")
    found = verdicts(onnxdiff.compare_variants(snapshot, folder))
    assert (found["base.onnx"], found["broken.onnx"]) == ("pass", "fail")


@pytest.mark.parametrize(
    ("stems", "others"),
    [
        (
            "enc enc_q4 dec dec_q4 dec_fp16 dec_past dec_past_q4",
            "dec dec_q4 dec_fp16 dec_past dec_past_q4",
        ),
        ("enc enc_q4 int8 small small_v2", ""),
        ("enc_o2 enc_o2_q4 enc_q4", ""),
        ("dec dec_q4", ""),
    ],
)
def test_another_model_is_known_by_taking_the_same_suffixes(stems, others):
    names = [f"{stem}.onnx" for stem in stems.split()]
    assert other_families("main:enc.onnx", names) == [f"{stem}.onnx" for stem in others.split()]


def test_what_is_left_out_is_said(tmp_path):
    base, *_ = [save(dense(), tmp_path / f"{n}.onnx") for n in ("enc", "enc_q4", "dec", "dec_q4")]
    report = onnxdiff.compare_variants(base, tmp_path, quick=True)
    (note,) = report.findings
    assert (list(report.models), note.subjects) == (["enc_q4.onnx"], ["dec.onnx", "dec_q4.onnx"])


def test_a_folder_takes_one_candidate(folder, cli):
    done = cli(folder, folder, folder)
    assert done.returncode == 2 and "a folder is compared with one folder" in done.stderr
