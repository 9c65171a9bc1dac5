import pytest

from onnxdiff.evaluate.feeds import sizes
from onnxdiff.inspection.ports import Port


def ports(**shapes):
    return [Port(name, "FLOAT", shape) for name, shape in shapes.items()]


def first(inputs, variant=0, **dims):
    return next(sizes.plans(inputs, variant, dims))


def test_small_variants_have_distinct_sizes_other_than_one():
    inputs = ports(x=("n", "a", 4), y=("n", "b"))
    assert first(inputs, 0) == {"x": (2, 7, 4), "y": (2, 9)}
    assert first(inputs, 1) == {"x": (3, 10, 4), "y": (3, 12)}


@pytest.mark.parametrize("shape", [("n", "a", "b"), (None, 3, None, None), ("n", 8)])
def test_variants_differ_on_every_dynamic_axis(shape):
    found = [first(ports(x=shape), variant)["x"] for variant in range(8)]
    for axis, dim in enumerate(shape):
        assert len({each[axis] for each in found}) == (1 if isinstance(dim, int) else 8)


def test_unnamed_axes_are_tied_by_position():
    assert first(ports(x=(None, None), y=("n", None))) == {"x": (2, 7), "y": (2, 7)}


@pytest.mark.parametrize("total", ["past + seq", "total_length", "past + 1", "seq", None])
def test_a_mask_spans_the_cache_and_the_new_tokens(total):
    inputs = ports(ids=("batch", "seq"), mask=("batch", total), past_key=("batch", 2, "past", 4))
    assert first(inputs, seq=5, past=3) == {"ids": (2, 5), "mask": (2, 8), "past_key": (2, 2, 3, 4)}


def test_a_decoder_falls_back_to_one_token_and_to_an_empty_cache():
    inputs = ports(ids=("batch", "seq"), past_0=(2, "batch", 2, "past", 4))
    lengths = [(plan["ids"][1], plan["past_0"][3]) for plan in sizes.plans(inputs, 0)]
    assert lengths[:3] == [(7, 9), (1, 7), (7, 0)]


def test_the_ladder_reaches_usual_images_and_long_audio():
    images = [plan["x"] for plan in sizes.plans(ports(x=("n", "c", "h", "w")), 0)]
    assert {(2, 3, 64, 96), (2, 3, 64, 64), (1, 3, 224, 224)} <= set(images)
    assert {"x": (2, 3200)} in list(sizes.plans(ports(x=("n", "samples")), 0))


def test_an_unnamed_axis_is_set_by_input_and_position():
    inputs = ports(x=(None, None), y=(None, "a + b"))
    assert sizes.axis_names(inputs) == {"x:0", "x:1", "y:0", "y:1", "a + b", "a", "b"}
    assert next(sizes.plans(inputs, 0, {"x:0": 6, "a": 1, "b": 2}))["y"] == (6, 3)


def test_other_than_tensors_of_known_rank_are_left_out():
    assert first([Port("x", "FLOAT", None), Port("s", "sequence(FLOAT)", (2,))]) == {}
