import numpy as np
import pytest
from models import finding, model, normal
from onnx import numpy_helper
from runs import run, scaled, unary

from onnxdiff import OnnxdiffError


def test_the_worst_feed_is_saved_and_replays(tmp_path):
    base, candidate, path = unary("y = Relu(x)"), unary("y = LeakyRelu(x)"), tmp_path / "worst.npz"
    first = run(base, candidate, save_inputs=path).run
    again = run(base, candidate, inputs=path).run
    assert (again.feeds, again.synthetic_inputs) == (1, False)
    assert again.outputs[0].relative_error == pytest.approx(first.outputs[0].worst_error)


def test_real_data_is_judged_but_does_not_clear_a_witness(tmp_path):
    np.savez(tmp_path / "1.npz", x=np.abs(normal(3, 8)).astype(np.float64))
    np.savez_compressed(tmp_path / "2.npz", np.abs(normal(5, 8)))
    result = run(unary("y = Relu(x)"), unary("y = Abs(x)"), inputs=tmp_path).run
    assert (result.feeds, result.outputs[0].outcome) == (2, "within tolerance")
    assert ([trial.is_witness for trial in result.trials], result.within_tolerance) == (
        [True],
        False,
    )


def test_npy_files_feed_a_model_with_one_input(tmp_path):
    for rows in (3, 5):
        np.save(tmp_path / f"{rows}.npy", normal(rows, 8))
    assert run(scaled(1), scaled(1), inputs=tmp_path).run.feeds == 2
    assert run(scaled(1), scaled(1), inputs=tmp_path / "5.npy").run.outputs[0].shape == [5, 8]
    two = model("(float[n, 8] a, float[n, 8] b) => (float[n, 8] y) { y = Add(a, b) }")
    with pytest.raises(OnnxdiffError, match="holds one array, but the base takes `a`, `b`"):
        run(two, two, inputs=tmp_path)


def test_onnx_test_data_is_matched_by_place(tmp_path):
    for number in range(2):
        folder = tmp_path / f"test_data_set_{number}"
        folder.mkdir()
        for place, value in enumerate([normal(3), np.array([number])]):
            content = numpy_helper.from_array(value).SerializeToString()
            (folder / f"input_{place}.pb").write_bytes(content)
    same = model("(float[n] file, int64[1] i) => (float[1] y) { y = Gather(file, i) }")
    assert run(same, same, inputs=tmp_path, save_inputs=tmp_path / "kept.npz").run.feeds == 2
    assert set(np.load(tmp_path / "kept.npz")) == {"file", "i"}


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"z": normal(2, 8)}, r"lacks the input `x`, FLOAT \[n, 8\]; it holds `z`"),
        ({"x": normal(2, 7)}, r"`x` is float32 \[2, 7\], but the base takes FLOAT \[n, 8\]"),
        ({"x": np.zeros((2, 8), np.uint8)}, "`x` is uint8"),
        ({"x": np.full((2, 8), "a")}, "but the base takes FLOAT"),
        ({"x": normal(2, 8), "xs": normal(1)}, "`xs` is not an input of the base"),
        ({"x": np.array([{}], object)}, "`x` holds Python objects"),
    ],
)
def test_a_mismatch_names_the_input_and_what_was_expected(tmp_path, arrays, said):
    np.savez(tmp_path / "feed.npz", **arrays)
    with pytest.raises(OnnxdiffError, match=f"feed.npz: .*{said}"):
        run(scaled(1), scaled(1), inputs=tmp_path / "feed.npz")


def test_files_that_hold_no_feed_are_refused(tmp_path):
    with pytest.raises(OnnxdiffError, match=r"holds no .* \.npz or \.npy file"):
        run(scaled(1), scaled(1), inputs=tmp_path)
    (tmp_path / "feed.npz").write_text("text")
    with pytest.raises(OnnxdiffError, match=r"cannot be read as an \.npz"):
        run(scaled(1), scaled(1), inputs=tmp_path)


def test_inputs_are_never_overwritten(tmp_path):
    np.savez(path := tmp_path / "feed.npz", x=normal(2, 8))
    with pytest.raises(OnnxdiffError, match="is an input"):
        run(scaled(1), scaled(1), inputs=tmp_path, save_inputs=path)


def test_data_that_the_base_rejects_measures_nothing(tmp_path):
    np.savez(tmp_path / "feed.npz", i=[99])
    same = model("(int64[n] i) => (float[n] y) { y = Gather(table, i) }", table=normal(5))
    report = run(same, same, inputs=tmp_path)
    assert "out of data bounds" in finding(report, "outputs.not-measured").message
