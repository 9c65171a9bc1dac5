"""Where external data may lie, and what is said when it cannot be used."""

import contextlib
import os

import numpy as np
import onnx
import onnxruntime
import pytest
from models import model, normal, rules_for, saved
from onnx import TensorProto

import onnxdiff
from onnxdiff.inspection.model import Model
from onnxdiff.sources.file import ModelFile

VALUES = normal(4, 5)
DATA, HASH = VALUES.tobytes(), "ab" * 32
OUTSIDE, ASTRAY, HIDDEN = "is not inside the model's folder", "leaves the model's", "is a hidden"


def write(path, content=DATA):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(os.path.relpath(target, path.parent), target.is_dir())
    except OSError:
        pytest.skip("symbolic links are not allowed here")
    return path


def referring(path, location="w.bin", **keys):
    tensor = TensorProto(data_type=1, dims=VALUES.shape, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **keys}.items():
        tensor.external_data.add(key=key, value=str(value))
    proto = model("(float[4, 5] x) => (float[4, 5] y) { y = Add(x, w) }", w=tensor)
    return write(path, proto.SerializeToString())


def weight(path):
    return Model(ModelFile(path)).graph.initializers["w"].values()


def loads_in_onnxruntime(path):
    with contextlib.suppress(Exception):
        return bool(onnxruntime.InferenceSession(path))
    return False


def assert_loads(path):
    np.testing.assert_array_equal(weight(path), VALUES)
    profile = onnxdiff.inspect(path)
    assert profile.onnx_checker_ok and profile.uses_external_data and not profile.problems


def assert_refused(path, problem):
    profile = onnxdiff.inspect(path)
    assert problem in profile.external_files[0].problem
    assert not profile.onnx_checker_ok
    with pytest.raises(onnxdiff.OnnxdiffError, match=problem):
        weight(path)


@pytest.mark.parametrize(
    "location", ["w.bin", "./w.bin", "sub/w.bin", "sub/../w.bin", "a..b", "#0", "ä b"]
)
def test_locations_inside_the_folder(location, tmp_path):
    (tmp_path / "sub").mkdir()
    write(tmp_path / location)
    assert_loads(referring(tmp_path / "m.onnx", location))


@pytest.mark.parametrize(
    ("location", "problem"),
    [
        ("", OUTSIDE),
        ("{root}/own/w.bin", OUTSIDE),
        ("../w.bin", OUTSIDE),
        ("..\\w.bin", OUTSIDE),
        ("../own/w.bin", ASTRAY),
        ("sub/../../w.bin", OUTSIDE),
        ("C:w.bin", OUTSIDE),
        ("w.bin\0", OUTSIDE),
        (".hidden", HIDDEN),
        (".folder/w.bin", HIDDEN),
        ("absent.bin", "is missing"),
        ("sub", "is not a regular file"),
    ],
)
def test_locations_that_are_refused(location, problem, tmp_path):
    for name in "w.bin", "own/w.bin", "own/.hidden", "own/.folder/w.bin", "own/sub/w.bin":
        write(tmp_path / name)
    assert_refused(referring(tmp_path / "own/m.onnx", location.format(root=tmp_path)), problem)


def test_links_inside_the_folder_are_followed(tmp_path):
    real = write(tmp_path / "real/w.bin")
    link(tmp_path / "file.bin", real), link(tmp_path / "folder", real.parent)
    os.link(real, tmp_path / "hard.bin")
    for location in "file.bin", "folder/w.bin", "hard.bin":
        assert_loads(referring(tmp_path / "m.onnx", location))


@pytest.mark.parametrize("target", ["w.bin", "own/.hidden", "own-too/w.bin"])
def test_a_link_may_not_lead_outside_or_to_a_hidden_file(target, tmp_path):
    link(tmp_path / "own/w.bin", write(tmp_path / target))
    assert_refused(referring(tmp_path / "own/m.onnx"), HIDDEN if "hidden" in target else OUTSIDE)


def test_a_model_and_its_data_may_both_be_links_into_one_folder(tmp_path):
    link(tmp_path / "view/w.bin", write(tmp_path / "store/data"))
    path = link(tmp_path / "view/m.onnx", referring(tmp_path / "store/model"))
    assert_loads(path)
    assert loads_in_onnxruntime(path)


def test_a_link_to_the_model_does_not_open_a_hidden_folder(tmp_path):
    link(tmp_path / "w.bin", write(tmp_path / ".secrets/key"))
    assert_refused(link(tmp_path / "m.onnx", referring(tmp_path / ".secrets/model")), HIDDEN)


@pytest.mark.parametrize("location", [".w", "../own/w.bin", "../w.bin", "{root}/own/w.bin", "link"])
def test_a_refusal_for_safety_fails_only_what_onnxruntime_refuses(location, tmp_path):
    for name in "w.bin", "own/w.bin", "own/.w":
        write(tmp_path / name)
    link(tmp_path / "own/link", tmp_path / "w.bin")
    path = referring(tmp_path / "own/m.onnx", location.format(root=tmp_path))
    report = onnxdiff.compare(referring(tmp_path / "base.onnx"), path)
    assert report.verdict == ("warn" if loads_in_onnxruntime(path) else "fail")
    (notice,) = [found for found in report.findings if found.severity != "info"]
    assert "for safety" in notice.message and "will not load" not in notice.message


def test_the_weights_that_onnxruntime_prepacked_are_part_of_the_data(tmp_path):
    text = "(float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }"
    base = saved(model(text, w=normal(64, 64)), tmp_path / "base.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path := tmp_path / "m.onnx")
    options.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "w")
    onnxruntime.InferenceSession(base, options)
    assert b"prepacked_0" in path.read_bytes()
    assert rules_for(base, path) == set()
    os.truncate(tmp_path / "w", 64 * 64 * 4 + 1)
    assert rules_for(base, path) == {"storage.data-missing"}
    assert not loads_in_onnxruntime(path)


def compiled(folder, content, name="context.bin"):
    node = f'y = com.microsoft.EPContext <embed_mode = 0, ep_cache_context = "{name}"> (x)'
    proto = model(f"(float[2] x) => (float[2] y) {{ {node} }}", imports={"com.microsoft": 1})
    write(folder / name, content)
    return saved(proto, folder / "m.onnx")


def test_a_compiled_models_side_file_is_part_of_it(tmp_path):
    base = compiled(tmp_path / "base", bytes(5000))
    profile = onnxdiff.inspect(base)
    assert profile.files == [base, tmp_path / "base/context.bin"]
    assert profile.total_size_bytes == profile.size_bytes + 5000
    assert rules_for(base, compiled(tmp_path / "same", bytes(5000), "renamed.bin")) == set()
    changed = compiled(tmp_path / "changed", bytes(4999) + b"!")
    assert rules_for(base, changed) == {"graph.unverified"}
    (tmp_path / "changed/context.bin").unlink()
    assert "storage.data-missing" in rules_for(base, changed)
    assert onnxdiff.compare(changed, base).verdict != "pass"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "w.bin")
    assert_refused(referring(tmp_path / "m.onnx"), "is not a regular file")


@pytest.fixture
def repository(tmp_path):
    return tmp_path / "hub/models--org--name"


def snapshot(repository, data):
    link(repository / "snapshots/rev/onnx/w.bin", data)
    blob = referring(repository / "blobs" / ("c" * 40))
    return link(repository / "snapshots/rev/onnx/m.onnx", blob)


@pytest.mark.parametrize("name", [HASH, HASH[:40]])
def test_the_classic_hugging_face_cache(name, repository):
    path = snapshot(repository, write(repository / "blobs" / name))
    assert_loads(path)
    assert_refused(path.resolve(), "is missing")


def test_the_shared_hugging_face_cache_needs_its_marker(repository):
    store = repository.parent / "blobs"
    path = snapshot(repository, link(repository / "blobs" / HASH, write(store / "ab" / HASH)))
    assert_refused(path, OUTSIDE)
    write(store / ".huggingface-shared-blobs", b"")
    assert_loads(path)


@pytest.mark.parametrize(
    "target", ["blobs/.notes", "refs/main", f"../models--a--b/blobs/{HASH}", "../blobs/ab/x"]
)
def test_a_cache_gives_access_to_nothing_but_its_blobs(target, repository):
    repository.mkdir(parents=True)
    write(repository.parent / "blobs/.huggingface-shared-blobs", b"")
    assert_refused(snapshot(repository, write(repository / target)), "for safety")


def test_a_linked_blobs_folder_does_not_widen_the_cache(repository, tmp_path):
    link(repository / "blobs", write(tmp_path / "elsewhere" / HASH).parent)
    link(repository / "snapshots/rev/w.bin", repository / "blobs" / HASH)
    assert_refused(referring(repository / "snapshots/rev/m.onnx"), OUTSIDE)


@pytest.mark.parametrize("keys", [{}, {"length": 80}, {"length": 0}, {"checksum": "wrong"}])
def test_the_shape_says_how_much_is_read(keys, tmp_path):
    write(tmp_path / "w.bin", b"odd" + DATA + b"more")
    write(tmp_path / "unrelated.bin")
    assert_loads(path := referring(tmp_path / "m.onnx", offset=3, **keys))
    profile = onnxdiff.inspect(path)
    assert profile.external_files_in_dir == ["w.bin"]
    assert (profile.total_size_bytes - profile.size_bytes, profile.other_bytes) == (87, 7)


@pytest.mark.parametrize(
    ("keys", "flaw"),
    [
        ({"length": 84}, "bad-data"),
        ({"offset": -1}, "bad-data"),
        ({"offset": "x"}, "bad-data"),
        ({"basepath": "."}, "unloadable"),
    ],
)
def test_references_that_onnxruntime_rejects(keys, flaw, tmp_path):
    write(tmp_path / "w.bin", DATA * 2)
    (problem,) = onnxdiff.inspect(referring(tmp_path / "m.onnx", **keys)).problems
    assert problem.flaw == flaw


@pytest.mark.parametrize(
    ("content", "problem"),
    [(DATA[:-1], "is too short"), (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer")],
)
def test_a_short_file(content, problem, tmp_path):
    write(tmp_path / "w.bin", content)
    assert_refused(referring(tmp_path / "m.onnx"), problem)


def test_a_proto_has_no_folder_to_look_in(tmp_path):
    proto = onnx.load(referring(tmp_path / "m.onnx"), load_external_data=False)
    with pytest.raises(onnxdiff.OnnxdiffError, match="Pass the model's path"):
        onnxdiff.inspect(proto)
