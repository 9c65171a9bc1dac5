"""`--save-inputs` without `--run`."""

import numpy as np
import onnxruntime
import pytest
from models import model
from samples import dense, save

import onnxdiff
from onnxdiff import OnnxdiffError

PORTS = "(float[n, 8] x) => (float[n, 8] y)"
BASE, WRONG = (model(f"{PORTS} {{ y = {op}(x) }}") for op in ("Relu", "Abs"))


def test_the_kept_inputs_show_the_fault_in_onnxruntime(cli, tmp_path):
    paths = save(BASE, tmp_path / "a.onnx"), save(WRONG, tmp_path / "b.onnx")
    done = cli(*paths, "--save-inputs", "fault.npz")
    assert (done.returncode, done.stderr) == (1, "")
    with np.load(tmp_path / "fault.npz") as feed:
        old, new = (onnxruntime.InferenceSession(p).run(None, dict(feed))[0] for p in paths)
    assert not np.allclose(old, new)


def test_without_a_fault_nothing_is_written_and_that_is_said(cli, tmp_path):
    done = cli(path := save(BASE, tmp_path / "a.onnx"), path, "--save-inputs", "fault.npz")
    assert done.returncode == 0 and "fault.npz: was not written" in done.stderr
    assert not (tmp_path / "fault.npz").exists()


def test_the_report_names_the_file(tmp_path):
    report = onnxdiff.compare(BASE, WRONG, save_inputs=tmp_path / "fault.npz")
    assert report.saved_witness == str(tmp_path / "fault.npz")


def test_a_model_is_not_overwritten(tmp_path):
    (path := tmp_path / "model.npz").write_bytes(BASE.SerializeToString())
    with pytest.raises(OnnxdiffError, match="is an input"):
        onnxdiff.compare(path, WRONG, save_inputs=path)
    assert path.read_bytes() == BASE.SerializeToString()


@pytest.mark.parametrize(
    ("name", "quick", "said"),
    [
        ("x.txt", False, "ends in .npz"),
        ("no/x.npz", False, "no folder"),
        ("x.npz", True, "--quick"),
    ],
)
def test_what_cannot_be_kept_is_refused(tmp_path, name, quick, said):
    with pytest.raises(OnnxdiffError, match=said):
        onnxdiff.compare(dense(), dense(), quick=quick, save_inputs=tmp_path / name)
