"""A decoder with one head of attention, with a cache or without."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from models import finding, model, normal, saved
from onnx.numpy_helper import from_array
from runs import run

import onnxdiff
from onnxdiff.inspection.model import Model
from onnxdiff.runtime.process.child import Child
from onnxdiff.sources.file import ModelFile

WEIGHTS = {
    "table": normal(64, 16),
    "places": normal(256, 16),
    "wv": normal(16, 16) / np.float32(4),
    "head": normal(16, 64) / np.float32(4),
}
CONSTANTS = {"zero": [0], "one": [1], "two": [2], "i0": 0, "i1": 1, "low": np.float32(-1e4)}
BODY = """
    e = Gather(table, input_ids)  p = Gather(places, position_ids)  x = Add(e, p)
    [values] v = MatMul(x, wv)  {cache}
    wide = Shape<start=1>(attention_mask)  total = Squeeze(wide)  all = Range(i0, total, i1)
    s = Shape<start=1>(input_ids)  start = Sub(wide, s)  own = Slice(all, start, wide)
    column = Unsqueeze(own, one)  apart = Sub(column, all)  before = GreaterOrEqual(apart, i0)
    near = Less(apart, window)  causal = And(before, near)
    real = Cast<to=9>(attention_mask)  rows = Unsqueeze(real, one)  seen = {seen}
    keys = Transpose<perm=[0, 2, 1]>(present_key)  raw = MatMul(v, keys)  mild = Tanh(raw)
    scores = Where(seen, mild, low)  odds = Softmax(scores)  mixed = MatMul(odds, present_key)
    h = Add(x, mixed)  [project] plain = MatMul(h, head)  logits = Add(plain, offset)
"""
JOINED = "present_key = Concat<axis=1>(past_key, v)"


def decoder(cache=JOINED, seen="And(causal, rows)", head=None, **weights):
    inputs = "int64[b, s] input_ids, int64[b, t] attention_mask, int64[b, s] position_ids"
    outputs, body = "float[b, s, 64] logits", ""
    if cache:
        inputs += ", float[b, past, 16] past_key"
        outputs += ", float[b, t, 16] present_key"
    stored = WEIGHTS | CONSTANTS | {"offset": np.float32(-100), "window": 999} | weights
    if head:
        step = np.abs(WEIGHTS["head"]).max() / np.float32(head)
        stored |= {"codes": np.round(stored.pop("head") / step).astype(np.int8), "step": step}
        body = "head = DequantizeLinear(codes, step)"
    body += BODY.format(cache=cache or "present_key = Identity(v)", seen=seen)
    return model(f"({inputs}) => ({outputs}) {{ {body} }}", **stored)


@pytest.mark.parametrize(
    ("levels", "outcome"), [(127, "within tolerance"), (4, "drifted"), (1, "broken")]
)
def test_logits_are_judged_by_divergence_though_an_offset_hides_their_error(levels, outcome):
    result = run(decoder(), decoder(head=levels)).run
    logits, caches = result.outputs
    assert (result.input_kind, logits.measure) == ("text that the base wrote", "KL divergence")
    assert (logits.outcome, logits.count) == (outcome, 256)
    assert logits.relative_error < 0.05
    assert logits.interval[0] < logits.kl_divergence < logits.interval[1]
    assert (caches.members, caches.measure) == (["present_key"], "effect on other outputs")
    assert (result.language.first_parting_token is None) == (levels == 127)
    assert result.nodes_to_exclude in ([], ["project"])


def test_a_model_without_a_cache_writes_too():
    report = run(decoder(None), decoder(None, head=127))
    assert (report.verdict, report.run.input_kind) == ("pass", "text that the base wrote")
    assert report.run.language.cached_kl is None


def test_a_masked_language_model_is_not_asked_to_write():
    both_ways = decoder(None, "Identity(rows)", wv=WEIGHTS["wv"] * 4)
    assert run(both_ways, both_ways).run.language is None


def test_a_cache_that_is_misread_shows_in_the_cached_steps():
    wrong = decoder(
        "back = Mul(past_key, k)  present_key = Concat<axis=1>(back, v)", head=127, k=np.float32(-9)
    )
    report = run(decoder(), wrong)
    assert report.run.language.prefill_kl < 0.001
    assert "in cached steps" in finding(report, "outputs.broken").message


def test_left_padding_is_tried():
    report = run(decoder(), decoder(seen="Identity(causal)"))
    assert all(output.outcome == "within tolerance" for output in report.run.outputs)
    trial = report.run.trials[0]
    assert (trial.condition, trial.is_excused) == ("left padding", False)
    assert not report.run.within_tolerance


def test_a_context_beyond_a_window_is_tried(monkeypatch):
    from onnxdiff.runtime import trials

    def with_length(pair, baseline, workload, diff, attempts=trials.attempts):
        diff.graph.lengths = [100, 5000]
        return attempts(pair, baseline, workload, diff)

    monkeypatch.setattr(trials, "attempts", with_length)
    report = run(decoder(), decoder(window=100))
    beyond = report.run.trials[0]
    assert (beyond.condition, beyond.outputs[0].name) == ("a length beyond 100", "logits")
    report = run(decoder(), decoder())
    assert "beyond 5,000" in finding(report, "outputs.not-measured").message
    assert not report.run.within_tolerance


@pytest.fixture
def caches_sent(monkeypatch):
    """Each `past_key` that a worker gets from outside. A model's own never leaves its worker."""
    sent, send = [], Child.send

    def noting(self, method, *arguments):
        if method == "step" and "past_key" in arguments[0].feed:
            sent.append(arguments[0].feed["past_key"])
        send(self, method, *arguments)

    monkeypatch.setattr(Child, "send", noting)
    return sent


def summing(body, ids="int64[b, s] input_ids", more="", past="past", factor=1.0):
    """A decoder whose cache is averaged. `factor` misreads it, under an 8-bit head."""
    inputs = f"{ids}, float[b, {past}, 16] past_key{more}"
    total = "t" if past == "past" else past
    outputs = f"float[b, s, 1024] logits, float[b, {total}, 16] present_key"
    stored = {"table": normal(1024, 16), "k": np.float32(factor), "end": [999]} | CONSTANTS
    head, lines = normal(16, 1024) / np.float32(2), ["old = Mul(past_key, k)", body]
    if factor == 1.0:
        stored["head"] = head
    else:
        stored |= {"codes": np.round(head * 50).astype(np.int8), "step": np.float32(1 / 50)}
        lines.append("head = DequantizeLinear(codes, step)")
    lines.append("m = ReduceSum(seen, one)  n = Tanh(m)  h = Add(x, n)  logits = MatMul(h, head)")
    return model(f"({inputs}) => ({outputs}) {{ {' '.join(lines)} }}", **stored)


GROWING = "present_key = Concat<axis=1>(past_key, x)  seen = Concat<axis=1>(old, x)"
LOOKED_UP = "x = Gather(table, input_ids) "
UNUSUAL = {
    "one token at a time, though it declares any number": {
        "body": "e = Gather(table, input_ids)  y = Squeeze(e, one)  x = Unsqueeze(y, one) "
        + GROWING
    },
    "refuses an empty cache": {
        "body": LOOKED_UP + "first = Gather<axis=1>(past_key, zero)  none = Sub(first, first) "
        "seen = Concat<axis=1>(old, none, x)  present_key = Concat<axis=1>(past_key, x)"
    },
    "a cache of fixed size that shifts": {
        "ids": "int64[b, 1] input_ids",
        "more": ", int64[b, 13] attention_mask",
        "past": 12,
        "body": LOOKED_UP + "all = Concat<axis=1>(past_key, x)  wide = Concat<axis=1>(old, x) "
        "present_key = Slice(all, one, end, one)  f = Cast<to=1>(attention_mask) "
        "column = Unsqueeze(f, two)  seen = Mul(wide, column)",
    },
    "pieces of a fixed length": {"ids": "int64[b, 4] input_ids", "body": LOOKED_UP + GROWING},
    "embeddings": {
        "ids": "float[b, s, 16] inputs_embeds",
        "body": "ten = Constant<value_float=10.0>()  x = Mul(inputs_embeds, ten) " + GROWING,
    },
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_an_unusual_decoder_fills_its_own_cache(kind, caches_sent):
    base, sound, misread = (summing(**UNUSUAL[kind], factor=k) for k in (1.0, 1 + 1e-6, -1.0))
    logits, caches = run(base, sound).run.outputs
    assert (logits.measure, logits.outcome) == ("KL divergence", "within tolerance")
    assert caches.measure == "effect on other outputs"
    assert run(base, misread).run.outputs[0].outcome in ("drifted", "broken")
    assert caches_sent and not any(cache.any() for cache in caches_sent)


def translator(gain, keys=1.0, head=None):
    """A decoder that attends to an encoder's states, which it expects `gain` times smaller."""
    ports = "(int64[b, s] input_ids, float[b, n, 16] encoder_hidden_states)"
    body = """x = Gather(table, input_ids)  e = Mul(encoder_hidden_states, gain)
        head = DequantizeLinear(codes, step)  k = MatMul(e, wk)  t = Transpose<perm=[0, 2, 1]>(k)
        raw = MatMul(x, t)  odds = Softmax(raw)  mixed = MatMul(odds, e)  h = Add(x, mixed)
        logits = MatMul(h, head)"""
    weight = normal(16, 64)
    stored = {"table": WEIGHTS["table"], "gain": np.float32(gain)}
    stored["wk"] = normal(16, 16, seed=1) * np.float32(keys)
    if head:
        step = np.abs(weight).max() / np.float32(head)
        stored |= {"codes": np.round(weight / step).astype(np.int8), "step": step}
    else:
        body, stored["head"] = body.replace("head = DequantizeLinear(codes, step)", ""), weight
    return model(f"{ports} => (float[b, s, 64] logits) {{ {body} }}", **stored)


@pytest.mark.parametrize("gain", [0.2, 8])
def test_the_noise_for_an_encoder_is_as_loud_as_the_decoder_needs(gain):
    def outcome(**changes):
        return run(translator(gain), translator(gain, **changes)).run.outputs[0].outcome

    assert outcome(head=127) == "within tolerance"
    assert outcome(head=127, keys=0) != "within tolerance"
    assert outcome(head=0.6) == "broken"


def test_noise_for_an_encoder_excuses_rounding_but_not_a_wrong_weight():
    base, ruined = translator(1), translator(1, head=127)
    keys = next(tensor for tensor in ruined.graph.initializer if tensor.name == "wk")
    keys.CopyFrom(from_array(normal(16, 16, seed=2) / np.float32(16), "wk"))
    logits = run(base, ruined).run.outputs[0]
    assert logits.outcome == "broken" and logits.levels.fails < logits.interval[0] < 2.4


def test_a_conditioned_decoder_starts_from_the_token_that_its_files_name(tmp_path, monkeypatch):
    from onnxdiff.runtime.language import writing

    (tmp_path / "config.json").write_text(json.dumps({"decoder_start_token_id": 7}))
    (tmp_path / "vocab.txt").write_text("a")
    firsts, continued = set(), writing.continued

    def noting(decoder, logits, prompts, *more):
        firsts.update(prompts[:, 0].tolist())
        return continued(decoder, logits, prompts, *more)

    monkeypatch.setattr(writing, "continued", noting)
    run(path := saved(translator(1), tmp_path / "decoder.onnx"), path)
    assert firsts == {7}


def test_text_alone_is_no_real_data_for_a_conditioned_decoder(tmp_path):
    from onnxdiff.runtime.language import passages

    (path := tmp_path / "text.txt").write_text("A line.")
    base = Model(ModelFile(saved(translator(1), tmp_path / "base.onnx")))
    bridge = SimpleNamespace(outputs={"logits": "logits"}, frozen_axes={})
    assert passages.for_model(SimpleNamespace(model=base), bridge, path) is None


def test_a_cache_that_only_another_file_reads_does_not_fail_a_lossy_change():
    def first_file(factor):
        proto = translator(1, head=None if factor == 1 else 127)
        proto.graph.initializer.append(from_array(np.float32(factor), "factor"))
        proto.graph.node.add(op_type="Mul", input=["k", "factor"], output=["present.key"])
        proto.graph.output.add(name="present.key").type.tensor_type.elem_type = 1
        return proto

    logits, cache = run(first_file(1), first_file(2)).run.outputs
    assert (logits.outcome, cache.outcome) == ("within tolerance", "drifted")


def test_a_policy_accepts_a_loss(tmp_path):
    (policy := tmp_path / "onnxdiff.toml").write_text("tolerances.kl-divergence.passes = 0.5")
    options = onnxdiff.RunOptions(timing=False)
    report = onnxdiff.compare(decoder(), decoder(head=4), run=options, policy=policy)
    assert (report.verdict, report.run.outputs[0].levels.passes) == ("pass", 0.5)


def test_prefill_and_decoding_are_timed_apart():
    timed = run(decoder(), decoder(), timing=True, threads=1).run.performance
    assert timed.shapes["input_ids"] == [1, 64]
    for timing in (timed.base, timed.candidate):
        assert timing.prefill_tokens_per_second == pytest.approx(64e3 / timing.median_ms)
        assert timing.decode_tokens_per_second > 0


@pytest.fixture
def text(tmp_path, monkeypatch):
    from onnxdiff.runtime.data import tokens

    class Letters:
        def encode(self, text):
            return [ord(letter) % 64 for letter in text]

        def decode(self, ids):
            return "".join(chr(64 + each) for each in ids)

    monkeypatch.setattr(tokens, "require", lambda *_: Letters())
    (path := tmp_path / "text.txt").write_text("The first line is here.\nAnd this is the second.\n")
    return path


def test_perplexity_is_that_of_whole_texts_and_their_ends_also_try_the_cache(text):
    forgetful = decoder("faded = Relu(past_key)  present_key = Concat<axis=1>(faded, v)")
    language = run(decoder(), forgetful, inputs=text).run.language
    assert language.perplexity[1] == pytest.approx(language.perplexity[0], rel=1e-6)
    assert language.prefill_kl < 1e-6 < 0.02 < language.cached_kl


def test_real_text_gives_perplexity_and_continuations(text):
    uniform = decoder(table=WEIGHTS["table"] * 0, places=WEIGHTS["places"] * 0)
    result = run(uniform, decoder(), inputs=text).run
    assert result.language.perplexity[0] == pytest.approx(64)
    assert result.language.perplexity[1] > 64
    assert len(result.language.continuations[1]) == result.language.greedy_tokens
    assert result.feeds == 2


def test_the_base_answers_once_for_many_candidates(tmp_path, monkeypatch):
    from onnxdiff.runtime.baseline import Baseline
    from onnxdiff.runtime.process.requests import Step

    base = Model(ModelFile(saved(decoder(None), tmp_path / "base.onnx")))
    steps = [Step(dict.fromkeys(base.required_inputs, np.ones((1, 3), np.int64)))]
    baseline = Baseline(base, onnxdiff.RunOptions())
    (first,) = baseline.play(steps)
    baseline.stop()
    monkeypatch.setattr(Child, "__init__", None)
    (again,) = baseline.play(steps)
    assert np.array_equal(first["logits"], again["logits"])


def test_trials_as_rows_of_one_batch_give_what_they_give_alone(monkeypatch):
    from onnxdiff.runtime.accuracy import taps

    def effects():
        layers = run(decoder(), decoder(head=4)).run.layers
        return {layer.node: layer.output_error for layer in layers if layer.output_error}

    as_rows, batches = taps.TappedBase._as_rows, []
    monkeypatch.setattr(
        taps.TappedBase, "_as_rows", lambda *given: batches.append(as_rows(*given)) or batches[-1]
    )
    together = effects()
    monkeypatch.setattr(taps, "_FEW_TOKENS", 0)
    assert len(batches) == 1 and list(together) == ["project"]
    assert effects() == pytest.approx(together, rel=1e-3)


@pytest.mark.parametrize("levels", [127, 4])
def test_the_shortcut_through_the_bases_greedy_text_changes_nothing(monkeypatch, levels):
    from onnxdiff.runtime.data import tokens
    from onnxdiff.runtime.language import summary

    def language(faithful):
        monkeypatch.setattr(summary, "_FAITHFUL", faithful)
        return run(decoder(), decoder(head=levels)).run.language

    monkeypatch.setattr(tokens, "decoding", lambda *_: str)
    assert (short := language(np.inf)) == language(0)
    assert (short.continuations[0] == short.continuations[1]) == (levels == 127)
