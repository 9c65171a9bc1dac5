"""Models that declare dynamic axes and take only some sizes, which no list of guesses holds."""

import pytest
from faults import INT, F, harm, pair
from models import finding, normal, notices

import onnxdiff

IMAGE, SERIES = "(float[n, c, h, w] x)", "(float[n, t, d] x)"
TOKENS = "c = Conv<strides=[{0}, {0}]>(x, k) r = Reshape(c, flat) p = Transpose<perm=[0, 2, 1]>(r)"
CLASS_TOKEN = (
    "n = Shape<end=1>(x) rows = Concat<axis=0>(n, ones) first = Expand(token, rows) "
    "all = Concat<axis=1>(first, p) z = Add(all, table)"
)
BLOCKS = (
    "n = Shape<end=2>(x) h = Shape<start=2, end=3>(x) w = Shape<start=3>(x) high = Div(h, side) "
    "wide = Div(w, side) to = Concat<axis=0>(n, high, side, wide, side) r = Reshape(x, to) "
    "m = ReduceMean<keepdims=0>(r, within) p = Reshape(m, flat) z = Add(p, table)"
)
STEP = "m = MatMul(row, w) s = Add(m, h) next = Tanh(s)"
SCAN = (
    "z = Scan<num_scan_inputs={}, scan_input_axes={}, "
    "body = b (h, {}) => (next) {{ {} }}>(start, {})"
)
LOOP = (
    "z = Loop<body = b (int64 i, bool on, float[?, ?] h) => (bool more, float[?, ?] next) "
    f"{{ more = Identity(on) row = Gather<axis=1>(x, i) {STEP} }}>(trips, , start)"
)


def transformer(high, wide, patch):
    weights = {"k": normal(8, 3, patch, patch) / patch, "flat": [0, 8, -1], "ones": [1, 1]}
    weights |= {"token": normal(1, 1, 8), "table": normal(1, high * wide // patch**2 + 1, 8)}
    return IMAGE, f"{TOKENS.format(patch)} {CLASS_TOKEN}", (2, 3, high, wide), weights


# The input, the ops that demand a size, a shape that they take, and their weights
STEMS = {
    "a small image": transformer(32, 32, 8),
    "an image that is not square": transformer(40, 56, 8),
    "a large image in odd patches": transformer(518, 518, 14),
    "a spectrogram in patches": transformer(128, 1008, 16),
    "a video in tubes": (
        "(float[n, 3, t, h, w] x)",
        "c = Conv<strides=[2, 8, 8]>(x, k) r = Reshape(c, flat) z = Add(r, table)",
        (2, 3, 6, 24, 24),
        {"k": normal(8, 3, 2, 8, 8) / 20, "flat": [0, 8, -1], "table": normal(8, 27)},
    ),
    "positions in a grid": (
        IMAGE,
        "c = Conv<strides=[4, 4]>(x, k) z = Add(c, table)",
        (2, 5, 44, 20),
        {"k": normal(8, 5, 4, 4), "table": normal(8, 11, 5)},
    ),
    "a flattened feature map": (
        IMAGE,
        "c = Conv(x, k) p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(c) f = Flatten(p) "
        "z = MatMul(f, w)",
        (2, 1, 28, 28),
        {"k": normal(4, 1, 5, 5), "w": normal(4 * 12 * 12, 8) / 100},
    ),
    "patches cut by a Reshape": (
        "(float[n, 3, h, w] x)",
        BLOCKS,
        (2, 3, 55, 66),
        {"side": [11], "within": [3, 5], "flat": [0, 3, -1], "table": normal(3, 30)},
    ),
    "a Reshape to a fixed shape": (
        "(float[n, t] x)",
        "z = Reshape(x, to)",
        (2, 1000),
        {"to": [0, 40, 25]},
    ),
    "frames stacked in elevens": (
        "(float[n, t, 4] x)",
        "z = Reshape(x, to)",
        (2, 33, 4),
        {"to": [0, -1, 44]},
    ),
    "a short table of positions": (
        "(float[n, t, 8] x)",
        "t = Shape<start=1, end=2>(x) p = Slice(table, first, t) z = Add(x, p)",
        (2, 5, 8),
        {"first": [0], "table": normal(5, 8)},
    ),
    "a Split into fixed parts": (
        SERIES,
        "a, z = Split<axis=2>(x, parts)",
        (2, 3, 85),
        {"parts": [5, 80]},
    ),
    "a weight in a Scan": (
        SERIES,
        SCAN.format(1, [1], "row", STEP, "x"),
        (5, 4, 20),
        {"w": normal(20, 8), "start": normal(5, 8)},
    ),
    "a Scan over a constant too": (
        "(float[n, t, 8] x)",
        SCAN.format(2, [1, 0], "row, w", STEP, "x, each"),
        (5, 21, 8),
        {"each": normal(21, 8, 8), "start": normal(5, 8)},
    ),
    "a Loop of a fixed length": (
        SERIES,
        LOOP,
        (5, 40, 20),
        {"w": normal(20, 8), "start": normal(5, 8), "trips": INT(40)},
    ),
}


def rewritten(name, tail, **more):
    port, stem, shape, weights = STEMS[name]
    sides = (f"{stem} {end}" for end in ("e = Exp(z) u = Add(e, one) v = Log(u)", tail))
    sides = (f"{side} y = Flatten(v)" for side in sides)
    return pair(f"{port} => (float[?, ?] y)", *sides, normal(*shape), one=F(1), **weights, **more)


@pytest.mark.parametrize("name", STEMS)
def test_a_sound_rewrite_behind_it_is_verified(name):
    base, candidate, feed = rewritten(name, "v = Softplus(z)")
    assert harm(base, candidate, feed) is None
    assert notices(onnxdiff.compare(base, candidate)) == set()


@pytest.mark.parametrize("name", STEMS)
def test_a_wrong_rewrite_behind_it_fails(name):
    base, candidate, feed = rewritten(name, "v = Softsign(z)")
    assert harm(base, candidate, feed)
    assert "Softsign" in finding(onnxdiff.compare(base, candidate), "graph.wrong").message


@pytest.mark.parametrize("has_class_token", [True, False])
def test_patches_lie_in_a_grid_so_that_their_order_shows(has_class_token):
    """One row of 35 fits the table too, and with no class token so does a single patch."""
    port, stem, shape, weights = transformer(40, 56, 8)
    if not has_class_token:
        stem, weights["table"] = f"{TOKENS.format(8)} z = Add(p, table)", normal(35, 8)
    by_column = stem.replace("r = Reshape(c,", "t = Transpose<perm=[0, 1, 3, 2]>(c) r = Reshape(t,")
    sides = (f"{side} y = Flatten(z)" for side in (stem, by_column))
    base, candidate, feed = pair(f"{port} => (float[?, ?] y)", *sides, normal(*shape), **weights)
    assert harm(base, candidate, feed)
    assert "Transpose" in finding(onnxdiff.compare(base, candidate), "graph.wrong").message


@pytest.mark.parametrize("name", ["frames stacked in elevens", "a short table of positions"])
def test_an_axis_is_not_left_with_one_element(name):
    base, candidate, feed = rewritten(name, "s = Softplus(z) v = CumSum(s, time)", time=INT(1))
    assert harm(base, candidate, feed)
    assert "CumSum" in finding(onnxdiff.compare(base, candidate), "graph.wrong").message


def test_the_frames_of_a_video_keep_rows_and_columns():
    port, stem, shape, weights = STEMS["a video in tubes"]
    turned = stem.replace("r = Reshape(c,", "t = Transpose<perm=[0, 1, 2, 4, 3]>(c) r = Reshape(t,")
    sides = (f"{side} y = Flatten(z)" for side in (stem, turned))
    base, candidate, feed = pair(f"{port} => (float[?, ?] y)", *sides, normal(*shape), **weights)
    assert harm(base, candidate, feed)
    assert "Transpose" in finding(onnxdiff.compare(base, candidate), "graph.wrong").message
