"""Fused attention is decided with no runtime, at a cost that does not grow with the layer."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from decoders import decoder
from models import finding, model, normal, notices

import onnxdiff
from onnxdiff.differ.regions import settings, trial

CASES = Path(__file__).parents[2] / "fixtures/cases"
PORTABILITY = {"portability.vendor-operator"}
ENCODER = """(float[n, {t}, {w}] x, int64[n, {t}] attention_mask) => (float[n, {t}, {w}] y) {{
    {start} {attention} y = Sin(c) }}"""
WRITTEN_OUT = """
    q = MatMul(h, wq) k = MatMul(h, wk) v = MatMul(h, wv)
    qs = Reshape(q, split) ks = Reshape(k, split) vs = Reshape(v, split)
    qt = Transpose<perm=[0, 2, 1, 3]>(qs) kt = Transpose<perm=[0, 2, 3, 1]>(ks)
    vt = Transpose<perm=[0, 2, 1, 3]>(vs) qk = MatMul(qt, kt) scores = Div(qk, root)
    u = Unsqueeze(attention_mask, axes) f = Cast<to=1>(u) d = Sub(one, f) bias = Mul(d, masked)
    biased = Add(scores, bias) p = Softmax(biased) m = MatMul(p, vt)
    back = Transpose<perm=[0, 2, 1, 3]>(m) c = Reshape(back, merge)"""
BY_LENGTHS = """
    m32 = Cast<to=6>(attention_mask) lengths = ReduceSum<keepdims=0>(m32, last)
    c = com.microsoft.Attention<num_heads={}>(h, packed, none, lengths)"""


def encoders(width=32, tokens="t", heads=None, has_positions=True):
    start = "h = Relu(x)"
    if has_positions:
        start = "s = Shape<start=1, end=2>(x) e = Slice(places, first, s) h = Add(x, e)"
    weights = {
        name: normal(width, width, seed=n) / np.float32(width**0.5)
        for n, name in enumerate(("wq", "wk", "wv"))
    }
    shared = {"places": normal(2048, width), "first": [0]} if has_positions else {}
    numbers = {"root": np.float32(4), "one": np.float32(1), "masked": np.float32(-1e4)}
    shapes = {"split": [0, 0, -1, 16], "merge": [0, 0, width], "axes": [1, 2]}
    packed = {"packed": np.hstack(list(weights.values())), "none": np.zeros(3 * width, np.float32)}
    texts = (
        ENCODER.format(t=tokens, w=width, start=start, attention=a)
        for a in (WRITTEN_OUT, BY_LENGTHS.format(heads or width // 16))
    )
    constants = (weights | numbers | shapes, packed | {"last": [1]})
    return [
        model(text, imports={"com.microsoft": 1}, **shared, **own)
        for text, own in zip(texts, constants, strict=True)
    ]


@pytest.fixture
def work(monkeypatch):
    """The work of each probe that was evaluated."""
    spent, sound = [], trial.Trial._try

    def counted(self, setting, *rest):
        spent.append(settings.work(self._plan, setting))
        return sound(self, setting, *rest)

    monkeypatch.setattr(trial.Trial, "_try", counted)
    return spent


def test_a_decoder_with_grouped_query_attention_is_verified():
    report = onnxdiff.compare(decoder(), decoder(fused={}))
    assert notices(report) == PORTABILITY
    assert [(line.count, line.status) for line in report.graph.rewrites if not line.is_summary] == [
        (2, "equivalent")
    ]


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (
            {"rotary_interleaved": 1},
            "`rotary_interleaved` is 1, and the base computes what 0 would",
        ),
        ({"do_rotary": 0}, "`do_rotary` is 0, and the base computes what 1 would"),
        ({"scale": 1.0}, "`scale` is 1, and the base computes what 0.25 would"),
        ({"local_window_size": 128}, "beyond a length of 128"),
        ({"softcap": 2.0}, "`softcap` is 2"),
    ],
)
def test_one_wrong_attribute_in_one_layer_is_named_and_its_witness_kept(wrong, cause, tmp_path):
    pair = decoder(layers=3), decoder(layers=3, fused={1: wrong})
    report = onnxdiff.compare(*pair, save_inputs=tmp_path / "witness.npz")
    found = finding(report, "graph.wrong")
    assert cause in found.message
    assert "in 1 rewrite" in found.message
    assert found.subjects[0].endswith("1")
    feed = dict(np.load(tmp_path / "witness.npz"))
    old, new = (ort.InferenceSession(p.SerializeToString()).run(None, feed)[0] for p in pair)
    assert np.abs(old - new).max() > 1e-2


def test_equal_layers_are_evaluated_once(work):
    onnxdiff.compare(decoder(layers=2), decoder(layers=2, fused={}))
    for_two = len(work)
    onnxdiff.compare(decoder(layers=8), decoder(layers=8, fused={}))
    assert len(work) == 2 * for_two


def test_the_work_grows_with_neither_the_square_of_the_width_nor_the_context(work):
    assert notices(onnxdiff.compare(*encoders(width=256))) == PORTABILITY
    narrow = max(work)
    assert notices(onnxdiff.compare(*encoders(width=1024))) == PORTABILITY
    assert max(work) < 4 * narrow
    work.clear()
    assert notices(onnxdiff.compare(*encoders(width=256, tokens=1500))) == PORTABILITY
    assert max(work) < 8 * narrow


def test_the_wrong_number_of_heads_is_named():
    message = finding(onnxdiff.compare(*encoders(width=64, heads=2)), "graph.wrong").message
    assert "`num_heads` is 2, and the base computes what 4 would" in message


def test_right_padding_is_a_note_where_the_base_needs_it_too():
    report = onnxdiff.compare(*encoders())
    assert notices(report) == PORTABILITY
    assert finding(report, "graph.right-padding").severity == "info"


def test_right_padding_is_an_error_where_the_base_does_not_need_it():
    report = onnxdiff.compare(*encoders(has_positions=False))
    assert "padded on the left" in finding(report, "graph.wrong").message


def test_a_witness_reads_large_weights_a_piece_at_a_time(monkeypatch):
    from onnxdiff.evaluate import large

    pieces, sound = [], large.run
    monkeypatch.setattr(large, "_STREAMED", 512)
    monkeypatch.setattr(
        large, "run", lambda op, operands: pieces.append(op.op) or sound(op, operands)
    )
    report = onnxdiff.compare(decoder(), decoder(fused={0: {"do_rotary": 0}}))
    assert "output `logits` is off by" in finding(report, "graph.wrong").message
    assert set(pieces) == {"Gather", "MatMul"}


@pytest.mark.parametrize(
    ("output", "ending", "verdict"),
    [
        ("b, t, 8", "y = Identity(o)", "pass"),
        ("b, 8", "y = ReduceMean<keepdims=0>(o, one)", "fail"),
    ],
)
def test_results_at_padded_tokens_count_only_if_they_are_pooled(output, ending, verdict):
    def masked(queries):
        return model(
            f"""(float[b, t, 8] x, int64[b, t] attention_mask) => (float[{output}] y) {{
                real = Cast<to=9>(attention_mask) keys = Unsqueeze(real, one)
                rows = Unsqueeze(real, two) ok = And(keys, {queries})
                xt = Transpose<perm=[0, 2, 1]>(x) scores = MatMul(x, xt) s = Where(ok, scores, low)
                p = Softmax(s) o = MatMul(p, x) {ending}
            }}""",
            18,
            one=[1],
            two=[2],
            low=np.float32(-1e9),
        )

    report = onnxdiff.compare(masked("keys"), masked("rows"))
    assert report.verdict == verdict
    assert verdict == "pass" or "padded on the right" in finding(report, "graph.wrong").message


@pytest.mark.parametrize(("scale", "rules"), [(0.25, set()), (1.0, {"graph.wrong"})])
def test_a_cache_that_is_taken_out_of_the_fused_operator_is_computed_on_both_sides(scale, rules):
    ports = "(float[n, t, 32] h) => (float[n, t, 32] c, float[n, ?, t, ?] vt)"
    weights = dict(zip(("wq", "wk", "wv"), normal(3, 32, 32) / 5, strict=True))
    shapes = {"split": [0, 0, -1, 16], "merge": [0, 0, 32], "root": np.float32(4)}
    unmasked = WRITTEN_OUT[: WRITTEN_OUT.index("u = ")] + WRITTEN_OUT[WRITTEN_OUT.index("p = ") :]
    base = model(f"{ports} {{ {unmasked.replace('biased', 'scores')} }}", **weights, **shapes)
    candidate = model(
        f"{ports} {{ c, present = com.microsoft.Attention<num_heads=2, scale={scale}>"
        "(h, packed, none) vt = Gather(present, second) }",
        imports={"com.microsoft": 1},
        packed=np.hstack(list(weights.values())),
        none=np.zeros(96, np.float32),
        second=1,
    )
    assert notices(onnxdiff.compare(base, candidate)) == PORTABILITY | rules
