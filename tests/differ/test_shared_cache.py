"""GroupQueryAttention on a cache of fixed length, which a caller binds as both past and present."""

import numpy as np
import pytest
from faults import F, harm
from models import finding, model, normal, notices

import onnxdiff

ROOM, WIDTH = 64, 16
ANGLES = np.arange(ROOM)[:, None] * 1e4 ** -np.linspace(0, 1, WIDTH // 2)
CONSTANTS = {"cos": np.cos(ANGLES).astype(F), "sin": np.sin(ANGLES).astype(F)}
CONSTANTS |= {name: normal(32, 32, seed=n) / 5 for n, name in enumerate(("wq", "wk", "wv"))}
CONSTANTS |= {"i0": 0, "i1": 1, "room": ROOM, "v1": [1], "zero": F(0), "low": F(-1e9)}
CONSTANTS |= {"split": [0, 0, 2, WIDTH], "merged": [0, 0, 32], "scale": F(WIDTH**-0.5)}
CACHE = f"float[{{batch}}, 2, {ROOM}, {WIDTH}]"
LAYER = f"""(float[{{batch}}, t, 32] x, {{lengths}}, {CACHE} past_key, {CACHE} past_value)
    => (float[{{batch}}, t, 32] y, {CACHE} present_key, {CACHE} present_value) {{{{
    q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv) xs = Shape(x) t = Gather(xs, i1)
    {{counted}} {{attention}} }}}}"""
# How a caller says how full the cache is: the inputs, what follows from them, and a feed
LENGTHS = {
    "a mask": (
        "int64[{}, total] attention_mask",
        "ms = Shape(attention_mask) total = Gather(ms, i1) total_length = Cast<to=6>(total) "
        "sums = ReduceSum<keepdims=0>(attention_mask, v1) ends = Sub(sums, i1) "
        "seqlens_k = Cast<to=6>(ends)",
        {"attention_mask": np.ones((1, 9), np.int64)},
    ),
    "lengths": (
        "int32[{}] seqlens_k, int32 total_length",
        "",
        {"seqlens_k": np.int32([8]), "total_length": np.array(9, np.int32)},
    ),
}
FUSED = (
    "y, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads=2, "
    "kv_num_heads=2, do_rotary={}>({}, v, past_key, past_value, seqlens_k, total_length {})"
)
TURNED = """
    last = Cast<to=7>(seqlens_k) end = Add(last, i1) before = Sub(end, t) past = Max(before, i0)
    counts = Range(i0, t, i1) starts = Unsqueeze(past, v1) steps = Add(starts, counts)
    bt = Shape<end=2>(x) at = Expand({}, bt) qr = com.microsoft.RotaryEmbedding(q, at, cos, sin)
    kr = com.microsoft.RotaryEmbedding(k, at, cos, sin)"""
WRITTEN_OUT = """
    qs = Reshape(qr, split) ks = Reshape(kr, split) vs = Reshape(v, split)
    qt = Transpose<perm=[0, 2, 1, 3]>(qs) kt = Transpose<perm=[0, 2, 1, 3]>(ks)
    vt = Transpose<perm=[0, 2, 1, 3]>(vs)
    present_key = TensorScatter(past_key, kt, past)
    present_value = TensorScatter(past_value, vt, past)
    keys = Transpose<perm=[0, 1, 3, 2]>(present_key) qk = MatMul(qt, keys) scores = Mul(qk, scale)
    columns = Range(i0, room, i1) real = Min(steps, last) rows = Transpose(real)
    seen = LessOrEqual(columns, rows) bias = Where(seen, zero, low) biased = Add(scores, bias)
    p = Softmax(biased) mixed = MatMul(p, present_value) back = Transpose<perm=[0, 2, 1, 3]>(mixed)
    y = Reshape(back, merged)"""
ROTATING = FUSED.format(1, "q, k", ", cos, sin")
# The base's batch, and its attention
BASES = {
    "rotated apart": ("n", TURNED + " " + FUSED.format(0, "qr, kr", "")),
    "written out": (1, TURNED + WRITTEN_OUT),
}


def pair(base, lengths, positions="steps", fused=ROTATING):
    (batch, attention), (ports, counted, feed) = BASES[base], LENGTHS[lengths]
    sides = []
    for body in (attention.format(positions), fused):
        text = LAYER.format(
            batch=batch, lengths=ports.format(batch), counted=counted, attention=body
        )
        words = set("".join(c if c.isalnum() else " " for c in text).split())
        used = {name: value for name, value in CONSTANTS.items() if name in words}
        sides.append(model(text, 24, 11, {"com.microsoft": 1}, **used))
    caches = dict(zip(("past_key", "past_value"), normal(2, 1, 2, ROOM, WIDTH), strict=True))
    return *sides, feed | caches | {"x": normal(1, 1, 32)}


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("base", BASES)
def test_a_sound_fusion_is_verified(base, lengths):
    *models, feed = pair(base, lengths)
    assert harm(*models, feed) is None
    assert notices(onnxdiff.compare(*models)) <= {"portability.vendor-operator"}


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("base", BASES)
def test_positions_that_differ_only_after_the_prompt_fail(base, lengths):
    *models, feed = pair(base, lengths, "counts")
    assert harm(*models, feed)
    assert "GroupQueryAttention" in finding(onnxdiff.compare(*models), "graph.wrong").message


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("base", BASES)
def test_a_window_that_only_a_full_cache_crosses_fails(base, lengths):
    *models, _ = pair(base, lengths, fused=ROTATING.replace("<", "<local_window_size=48, "))
    assert "GroupQueryAttention" in finding(onnxdiff.compare(*models), "graph.wrong").message


@pytest.mark.parametrize(("positions", "rules"), [("last", set()), ("counts", {"graph.wrong"})])
def test_a_cache_of_fixed_length_can_also_be_appended_to(positions, rules):
    *models, feed = pair("rotated apart", "a mask", positions)
    feed |= {name: feed[name][:, :, :40] for name in ("past_key", "past_value")}
    feed["attention_mask"] = np.ones((1, 41), np.int64)
    for proto in models:
        del proto.graph.output[1:]
        for port in proto.graph.input:
            dims = port.type.tensor_type.shape.dim
            for dim, size in zip(dims, feed[port.name].shape, strict=True):
                dim.dim_value = size
    assert bool(harm(*models, feed)) == bool(rules)
    assert notices(onnxdiff.compare(*models)) == rules
