import numpy as np
import pytest
from models import model, normal, saved

from onnxdiff.evaluate.feeds import generate
from onnxdiff.inspection.model import Model
from onnxdiff.sources.file import ModelFile


@pytest.fixture
def opened(tmp_path):
    def build(text, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
        return Model(ModelFile(saved(model(text, **options), path)))

    return build


def test_indices_cover_the_smallest_table_and_stay_inside_it(opened):
    text = """(int32[n] i) => (float[n, 4] y) {
        j = Cast<to=7>(i)  a = Gather(large, j)
        k = Add(j, two)  b = Gather(small, k)  y = Add(a, b)
    }"""
    subject = opened(text, large=normal(90, 4), small=normal(12, 4), two=np.int64(2))
    values = generate(subject, {"i": (500,)}, 0)["i"]
    assert values.dtype == np.int32
    assert set(values) == set(range(10))


def test_a_table_is_found_inside_a_function(opened):
    function = '<domain: "f", opset_import: ["": 17]> Embed (t, i) => (y) { y = Gather(t, i) }'
    text = "(int64[n] i) => (float[n, 4] y) { y = f.Embed(table, i) }"
    subject = opened(text, imports={"f": 1}, functions=function, table=normal(30, 4))
    assert set(generate(subject, {"i": (900,)}, 0)["i"]) == set(range(30))


def test_masks_lengths_and_positions_agree(opened):
    subject = opened(
        """(int64[b, s] ids, int64[b, t] attention_mask, int64[b] input_lengths,
            int64[b, s] position_ids, float[b, 2, p, 4] past_key) => (float[b, s, 4] y) {
            y = Gather(table, ids) }""",
        table=normal(9, 4),
    )
    shapes = {"ids": (3, 8), "attention_mask": (3, 13), "input_lengths": (3,)}
    feed = generate(subject, shapes | {"position_ids": (3, 8), "past_key": (3, 2, 5, 4)}, 0)
    lengths = feed["input_lengths"]
    assert lengths[0] == 8 and 0 < lengths[1] < 8
    assert (feed["attention_mask"] == (np.arange(13) < 5 + lengths[:, None])).all()
    assert (feed["position_ids"] == np.arange(5, 13)).all()


def test_a_mask_needs_no_telling_name(opened):
    text = """(int64[b, s] in0, float[b, s] in1) => (float[b, s] y) {
        e = Gather(table, in0)  m = Sub(one, in1)  y = Add(e, m) }"""
    subject = opened(text, table=normal(9), one=np.float32(1))
    mask = generate(subject, {"in0": (2, 9), "in1": (2, 9)}, 0)["in1"]
    assert set(mask.flat) == {0, 1} and (np.diff(mask) <= 0).all()


def test_floats_keep_to_the_range_that_either_model_quantizes(opened):
    plain = opened("(float[n] x) => (float[n] y) { y = Relu(x) }")
    text = "(float[n] x) => (uint8[n] y) { h = Mul(x, half)  y = QuantizeLinear(h, scale) }"
    quantized = opened(text, half=np.float32(0.5), scale=np.float32(1 / 255))
    values = generate(plain, {"x": (999,)}, 0, quantized)["x"]
    assert 0 <= values.min() < 0.1 and 1.9 < values.max() <= 2
    assert generate(plain, {"x": (999,)}, 0)["x"].min() < -2


def test_operands_stay_where_their_operator_is_defined(opened):
    subject = opened("(float[n] a, int64[n] b) => (float[n] y) { y = Log(a)  z = Div(b, b) }")
    assert all(v.min() > 0 for v in generate(subject, {"a": (99,), "b": (99,)}, 0).values())


def test_seeds_repeat_and_take_both_branches(opened):
    subject = opened("(bool flag, float[9] x) => (float[9] y) { y = Where(flag, x, x) }")
    feeds = [generate(subject, {"flag": (), "x": (9,)}, seed) for seed in (0, 1, 0)]
    assert [bool(feed["flag"]) for feed in feeds] == [True, False, True]
    assert (feeds[0]["x"] == feeds[2]["x"]).all() and (feeds[0]["x"] != feeds[1]["x"]).all()
