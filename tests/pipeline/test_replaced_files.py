"""A verdict is about one version of each file."""

import os
import shutil

import pytest
from samples import dense, save

import onnxdiff
from onnxdiff import OnnxdiffError
from onnxdiff.differ import diff as differ


def swap(path):
    shutil.copy2(path, f"{path}.new")
    os.replace(f"{path}.new", path)  # noqa: PTH105


def rewrite_with_the_old_date(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock of a file system is coarse
        path.write_bytes(path.read_bytes()[:-1] + b"\x11")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def meanwhile(tmp_path, monkeypatch):
    """Saves two models, and makes a change once they are open."""

    def stage(change, name):
        def compare_storage(*_):
            monkeypatch.undo()
            change(tmp_path / name)

        monkeypatch.setattr(differ, "compare_storage", compare_storage)
        return [save(dense(), tmp_path / f"{side}/m.onnx", "m.data") for side in ("old", "new")]

    return stage


CHANGES = [swap, os.unlink, lambda path: os.truncate(path, 10)]
CHANGES += [rewrite_with_the_old_date] * (os.name == "posix")


@pytest.mark.parametrize("name", ["old/m.onnx", "old/m.data", "new/m.onnx", "new/m.data"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_gives_no_verdict(meanwhile, change, name):
    what = r"its data in m\.data " * name.endswith("data")
    with pytest.raises(OnnxdiffError, match=rf"{name[:3]}.m\.onnx: {what}changed while"):
        onnxdiff.compare(*meanwhile(change, name), hashes=False)


@pytest.mark.parametrize("name", ["old/m.data", "new/m.onnx"])
def test_nor_among_variants_or_folders(meanwhile, name):
    old, new = meanwhile(swap, name)
    with pytest.raises(OnnxdiffError, match="changed while"):
        onnxdiff.compare_variants(old, [new, dense()])
    meanwhile(swap, name)
    with pytest.raises(OnnxdiffError, match="changed while"):
        onnxdiff.compare_directories(old.parent, new.parent)


def test_a_new_hard_link_is_no_change(meanwhile):
    models = meanwhile(lambda path: os.link(path, f"{path}.link"), "new/m.data")
    assert onnxdiff.compare(*models).verdict == "pass"
