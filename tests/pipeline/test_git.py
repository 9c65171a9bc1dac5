"""Revisions, Git LFS and the diff driver, on real repositories."""

import hashlib
import shlex
import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from models import model, normal, notices
from programs import commit, git, track_with_lfs
from samples import dense, save

import onnxdiff
from onnxdiff import OnnxdiffError
from onnxdiff.pipeline.fetching import fetch_preprocessing
from onnxdiff.pipeline.opening import open_model

pytestmark = pytest.mark.usefixtures("repository")


@pytest.fixture(params=["git", "lfs"])
def storage(request, repository):
    if request.param == "lfs":
        track_with_lfs("*.onnx", "*.data")


def weights_of(source, location):
    with open_model(source) as file:
        content = (file.path.parent / location).read_bytes()
    assert not file.path.parent.exists()
    return content


def test_a_revision_brings_its_own_external_data(storage):
    path = save(dense(), "mödels/my model.onnx", "parts/w.data")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    commit()
    save(dense(output="z", seed=1), path, "parts/w.data")
    source = "main:mödels/my model.onnx"
    report = onnxdiff.compare(source, path, quick=True)
    assert (report.base.path, report.base.sha256) == (source, digest)
    assert notices(report) == {"contract.renamed"}
    assert weights_of(source, "parts/w.data") == normal(32, 32).tobytes()


def test_lfs_content_is_downloaded_by_a_clone_that_skipped_it(repository, monkeypatch):
    track_with_lfs("*.onnx", "*.data")
    save(dense(), "m.onnx", "w.data")
    commit()
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    for clone in ("first", "second"):
        git("clone", "--quiet", repository.as_uri(), repository.parent / clone)
    monkeypatch.chdir("../first")
    git("config", "lfs.fetchexclude", "*")
    assert Path("w.data").stat().st_size < 200
    assert weights_of("HEAD:m.onnx", "w.data") == normal(32, 32).tobytes()
    shutil.rmtree(repository / ".git/lfs/objects")
    monkeypatch.chdir("../second")
    with pytest.raises(
        OnnxdiffError, match=r"HEAD:m\.onnx: is in Git LFS and could not be fetched"
    ):
        onnxdiff.inspect("HEAD:m.onnx")


def test_a_file_is_not_held_in_memory(storage):
    text = "(float[1] x) => (float[8000000] y) { y = Mul(x, w) }"
    save(model(text, w=np.zeros(8_000_000, np.float32)), "big.onnx")
    commit()
    onnxdiff.inspect(dense())  # so that imports are not counted
    tracemalloc.start()
    try:
        assert onnxdiff.inspect("HEAD:big.onnx").weight_bytes == 32_000_000
        assert tracemalloc.get_traced_memory()[1] < 12_000_000
    finally:
        tracemalloc.stop()


def test_paths_read_as_they_do_in_git(monkeypatch):
    save(dense(), "sub/m.onnx", "w.data")
    Path("latest.onnx").symlink_to("sub/m.onnx")
    Path("sub/s.json").write_text(onnxdiff.render(onnxdiff.inspect("sub/m.onnx"), "json"))
    commit()
    git("add", save(dense(output="staged"), "sub/m.onnx", "w.data"))
    assert onnxdiff.inspect("HEAD:latest.onnx").outputs[0].name == "y"
    monkeypatch.chdir("sub")
    for source, output in {
        "HEAD:sub/m.onnx": "y",
        "HEAD:./m.onnx": "y",
        ":./m.onnx": "staged",
    }.items():
        profile = onnxdiff.inspect(source)
        assert (profile.outputs[0].name, profile.onnx_checker_ok) == (output, True)
    assert notices(onnxdiff.compare("HEAD:./s.json", "m.onnx")) == {"contract.renamed"}
    save(dense(output="file"), "HEAD:m.onnx")
    assert onnxdiff.inspect("HEAD:m.onnx").outputs[0].name == "file"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("mian:sub/m.onnx", "git has no such revision"),
        ("--output=x:m.onnx", "git has no such revision"),
        ("main:m.onnx", "is not in main. Did you mean `main:./m.onnx`"),
        ("main:no\nsuch.onnx", "is not in main"),
        ("main:../../m.onnx", "is outside the repository"),
        ("main:sub", "is a directory"),
    ],
)
def test_a_bad_source_is_explained(monkeypatch, source, said):
    save(dense(), "sub/m.onnx")
    commit()
    monkeypatch.chdir("sub")
    with pytest.raises(OnnxdiffError, match=said):
        onnxdiff.inspect(source)


def test_outside_a_repository(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(OnnxdiffError, match=r"main:m\.onnx: is no file, nor a git revision"):
        onnxdiff.inspect("main:m.onnx")


@pytest.mark.parametrize("fault", ["not committed", "above", "linked above"])
def test_data_that_would_not_load_from_a_checkout_is_missing(fault):
    save(dense(), "sub/m.onnx", "../w.data" if fault == "above" else "w.data")
    if fault != "above":
        Path("sub/w.data").rename("w.data")
    if fault == "linked above":
        Path("sub/w.data").symlink_to("../w.data")
    commit()
    report = onnxdiff.compare(dense(), "HEAD:sub/m.onnx", quick=True)
    assert notices(report) == {"storage.data-missing"}


def test_only_changed_models_are_compared(storage):
    for name in ("same", "data", "graph", "gone"):
        save(dense(), f"models/{name}.onnx", f"{name}.data")
    commit()
    save(dense(seed=1), "models/data.onnx", "data.data")
    save(dense(output="z"), "models/graph.onnx", "graph.data")
    Path("models/gone.onnx").unlink()
    save(dense(), "fresh/added.onnx")
    commit()

    def changed(base, candidate):
        report = onnxdiff.compare_directories(base, candidate, changed_only=True, quick=True)
        return report.verdict, list(report.models), [f.subject for f in report.findings]

    compared = ["models/data.onnx", "models/graph.onnx"]
    assert changed("HEAD~:", "HEAD:") == (
        "fail",
        compared,
        ["models/gone.onnx", "fresh/added.onnx"],
    )
    assert changed("HEAD~:fresh", "HEAD:fresh") == ("warn", [], ["added.onnx"])
    assert changed("HEAD:", "HEAD:") == ("pass", [], [])
    assert len(onnxdiff.compare_directories("HEAD:models", "models", quick=True).models) == 3
    for pair in [("HEAD~:typo", "HEAD:typo"), ("typo:", "HEAD:"), ("HEAD:", ".")]:
        with pytest.raises(OnnxdiffError):
            changed(*pair)


@pytest.fixture
def driver(storage):
    """The recipe of docs/ci.md."""
    with Path(".gitattributes").open("a") as attributes:
        attributes.write("*.onnx diff=onnx\n")
    command = f"{shlex.quote(sys.executable)} -m onnxdiff git-diff --quick --"
    git("config", "diff.onnx.command", command)


def test_git_diff_shows_the_report(driver):
    for name in ("-edited", "moved", "deleted", "corrupt"):
        save(dense(seed=len(name)), f"{name}.onnx")
    save(dense(), "sub/external.onnx", "w.data")
    commit()
    save(dense(output="z"), "-edited.onnx")
    save(dense("float[1, 32] x"), "sub/external.onnx", "w.data")
    git("mv", "moved.onnx", "renamed.onnx")
    Path("deleted.onnx").unlink()
    Path("corrupt.onnx").write_bytes(b"")
    git("add", save(model("(float[2] x) => (float[2] y) { y = Tanh(x) }"), "added.onnx"))
    sections = f"\n{git('diff', '-M100%', 'HEAD')}".split("\nonnxdiff a/")[1:]
    shown = {section.split(".")[0]: section for section in sections}
    assert "contract.renamed" in shown["-edited"]
    assert "contract.input-narrowed" in shown["sub/external"]
    assert "storage.data-missing" not in shown["sub/external"]
    assert "b/renamed.onnx" in shown["moved"]
    assert "was deleted" in shown["deleted"]
    assert "Tanh" in shown["added"]
    assert "Cannot compare: b/corrupt.onnx: is empty" in shown["corrupt"]


@pytest.mark.parametrize("storage", ["git"], indirect=True)
def test_git_show_never_guesses_the_external_data(driver):
    save(dense(), "m.onnx", "w.data")
    commit()
    save(dense(output="z"), "m.onnx", "w.data")
    shown = commit()
    assert "contract.renamed" in git("show", "--ext-diff", shown)
    save(dense(output="z", seed=1), "m.onnx", "w.data")
    commit()
    assert "Name the revisions: onnxdiff REV:m.onnx" in git("show", "--ext-diff", shown)


@pytest.mark.skipif(sys.platform == "win32", reason="a name cannot hold a colon")
def test_a_file_cannot_stand_in_for_a_model_of_a_revision():
    save(dense(), "m.onnx")
    old = commit()
    save(dense(output="z"), "m.onnx")
    commit()
    save(dense(output="z"), f"{old}:m.onnx")
    with pytest.raises(OnnxdiffError, match="hides the revision's"):
        onnxdiff.compare_directories(f"{old}:", "HEAD:", changed_only=True)


@pytest.mark.parametrize("revision", ["main", ""])
def test_a_base_brings_the_preprocessing_files_of_its_revision(revision):
    save(dense(), "net/onnx/m.onnx")
    for name in ("net/tokenizer.json", "net/onnx/config.json", "net/notes.json", "vocab.txt"):
        Path(name).write_text(name)
    commit()
    Path("net/tokenizer.json").write_text("edited")
    with open_model(f"{revision}:net/onnx/m.onnx") as file:
        fetch_preprocessing(file)
        found = [path for path in file.path.parent.parent.rglob("*.*") if path != file.path]
        assert {path.read_text() for path in found} == {
            "net/tokenizer.json",
            "net/onnx/config.json",
        }
        assert (file.path.parent / "config.json").exists()


def test_a_change_to_a_compiled_models_side_file_is_a_change():
    node = 'y = com.microsoft.EPContext <embed_mode = 0, ep_cache_context = "npu.bin"> (x)'
    save(
        model(f"(float[2] x) => (float[2] y) {{ {node} }}", imports={"com.microsoft": 1}), "m.onnx"
    )
    for content in (b"first", b"other"):
        Path("npu.bin").write_bytes(content)
        commit()
    report = onnxdiff.compare_directories("HEAD~:", "HEAD:", changed_only=True)
    assert notices(report.models["m.onnx"]) == {"graph.unverified"}
