import json
from types import SimpleNamespace

import numpy as np
import pytest
from models import finding, model, normal, notices, saved
from runs import run, run_rules, scaled, unary

import onnxdiff
from onnxdiff.runtime import measure
from onnxdiff.runtime.process.providers import provider_named


def test_an_exact_rewrite_is_within_tolerance():
    report = run(unary("y = Add(x, x)"), unary("y = Mul(x, two)", two=np.float32(2)))
    (output,) = report.run.outputs
    assert (report.verdict, report.evidence.outputs) == ("pass", "checked")
    assert (report.run.feeds, report.run.synthetic_inputs) == (5, True)
    assert (output.relative_error, output.max_error) == (0, 0)
    assert output.cosine == pytest.approx(1)


@pytest.mark.parametrize(("factor", "rule"), [(1.001, "outputs.drifted"), (1.5, "outputs.broken")])
def test_a_change_of_scale_is_seen_though_the_cosine_is_one(factor, rule):
    report = run(scaled(1), scaled(factor))
    (output,) = report.run.outputs
    assert run_rules(report) == {rule}
    assert output.relative_error == pytest.approx(factor - 1, rel=1e-3)
    assert output.cosine == pytest.approx(1)
    assert not report.run.within_tolerance


def test_only_data_clears_a_calibration(fixtures):
    base, candidate = fixtures / "base.onnx", fixtures / "quantized.onnx"
    assert notices(run(base, candidate)) == {"precision.lossy", "outputs.needs-data"}
    report = run(base, candidate, inputs=fixtures / "images.npz")
    assert (report.verdict, report.run.precision) == ("pass", "integer")
    assert finding(report, "precision.lossy").severity == "info"


def test_a_new_nan_fails():
    report = run(unary("a = Abs(x)  y = Sqrt(a)"), unary("y = Sqrt(x)"))
    assert "new NaNs" in finding(report, "outputs.broken").message


def test_an_ignored_mask_is_caught_and_padded_tokens_are_not_judged():
    def encoder(tail):
        ports = "(int64[b, s] ids, int64[b, s] mask) => (float[b, s, 4] y)"
        head = "e = Gather(table, ids)  f = Cast<to=1>(mask)  m = Unsqueeze(f, two)  k = Mul(e, m)"
        return model(f"{ports} {{ {head} {tail} }}", table=normal(50, 4), two=[2], one=[1])

    base = encoder("c = ReduceSum(k, one)  y = Add(e, c)")
    assert run_rules(run(base, encoder("c = ReduceSum(e, one)  y = Add(e, c)"))) == {
        "outputs.broken"
    }
    assert run(base, encoder("c = ReduceSum(k, one)  y = Add(k, c)")).run.within_tolerance


def test_a_decoder_with_a_cache_runs_with_no_option():
    decoder = model(
        """(int64[b, s] input_ids, int64[b, total] attention_mask, float[b, past, 4] past_key)
            => (float[b, total, 4] present) {
            e = Gather(table, input_ids)  all = Concat<axis=1>(past_key, e)
            f = Cast<to=1>(attention_mask)  m = Unsqueeze(f, two)  present = Mul(all, m) }""",
        table=normal(20, 4),
        two=[2],
    )
    result = run(decoder, decoder).run
    assert (result.feeds, result.within_tolerance) == (5, True)


def test_sizes_that_the_base_rejects_give_way_to_others():
    image = model(
        "(float[n, 4, h, w] x) => (float[n, c, a, b] y) { y = SpaceToDepth<blocksize=32>(x) }"
    )
    assert run(image, image).run.feeds == 5


def test_random_models_draw_the_same_numbers():
    base = unary("r = RandomNormalLike(x)  y = Add(x, r)")
    moved = unary("a = Neg(x)  b = Neg(a)  r = RandomNormalLike(b)  y = Add(r, b)")
    assert run(base, moved).run.outputs[0].relative_error == 0


def test_a_model_that_differs_from_itself_is_inconclusive():
    # onnxruntime folds the Mul into the weights, and the sine magnifies that rounding.
    text = "c = Conv(x, w)  d = Mul(c, k)  y = Sin(d)"
    weights = {"w": normal(8, 8, 1, 1), "k": np.full((8, 1, 1), 3.3e7, np.float32)}
    other = "d = Mul(x, k)  c = Conv(d, w)  y = Sin(c)"
    report = run(*(unary(body, "n, 8, 4, 4", **weights) for body in (text, other)))
    assert run_rules(report) == {"outputs.inconclusive"}
    assert report.run.outputs[0].noise > 0.1


def test_a_broken_contract_is_measured_across_and_reported_once():
    frozen = model(
        "(float16[1, 8] h) => (float[1, 8] z) { x = Cast<to=1>(h)  z = MatMul(x, w) }",
        w=normal(8, 8),
    )
    report = run(scaled(1), frozen)
    assert run_rules(report) == set()
    assert report.run.outputs[0].shape == [1, 8]


def test_a_lost_output_leaves_the_run_incomplete():
    base = model("(float[n] x) => (float[n] y, float[n] z) { y = Neg(x)  z = Abs(x) }")
    report = run(base, unary("y = Neg(x)", "n"))
    assert (report.run.unmeasured, report.evidence.outputs) == (["z"], "partial")
    assert not report.run.within_tolerance


@pytest.mark.parametrize(
    "text",
    [
        "(seq(float[n]) s) => (seq(float[n]) t) { t = Identity(s) }",
        "(string[n] s) => (string[n] t) { t = Identity(s) }",
        "(bfloat16[n] s) => (bfloat16[n] t) { t = Identity(s) }",
        "(float[7] s) => (int4[7] t) { t = Cast<to=22>(s) }",
        "(int4[7] s) => (float[7] t) { t = Cast<to=1>(s) }",
        "(float[] s) => (float[] t) { t = Neg(s) }",
        "() => (float[2] t) { t = Constant<value=float[2] {1, 2}>() }",
    ],
)
def test_unusual_ports_run_and_replay(text, tmp_path):
    same = model(text, opset=21)
    assert run(same, same, save_inputs=tmp_path / "feed.npz").run.within_tolerance
    assert run(same, same, inputs=tmp_path / "feed.npz").run.within_tolerance


def test_int4_inputs_are_fed_packed(tmp_path):
    np.savez(path := tmp_path / "feed.npz", s=np.int8([1, 2, 3, 4, -5]))
    same, seen = model("(int4[5] s) => (float[5] t) { t = Cast<to=1>(s) }", opset=21), []
    run(same, same, inputs=path, metric=lambda old, _: seen.append(old["t"].tolist()) or 1)
    assert seen[0] == [1, 2, 3, 4, -5]


def test_advice_to_install_never_replaces_a_build_of_onnxruntime(monkeypatch):
    monkeypatch.setattr(measure, "find_spec", lambda name: name == "onnxruntime" or None)
    with pytest.raises(onnxdiff.OnnxdiffError, match="`pip install psutil`"):
        run(scaled(1), scaled(1))


@pytest.mark.parametrize("minor", [14, 15])
def test_a_python_that_onnxruntime_lacks_is_led_to_one_that_it_has(monkeypatch, minor):
    monkeypatch.setattr(measure, "find_spec", lambda _: None)
    monkeypatch.setattr(measure, "sys", SimpleNamespace(version_info=(3, minor, 1)))
    with pytest.raises(onnxdiff.OnnxdiffError) as refusal:
        run(scaled(1), scaled(1))
    assert ("--python 3.14" in str(refusal.value)) == (minor == 15)


def test_a_build_that_is_too_old_for_a_provider_is_told_so():
    old = SimpleNamespace(runtime=("1.20.1", ["CUDAExecutionProvider"]))
    with pytest.raises(onnxdiff.OnnxdiffError, match=r"1\.20\.1 cannot show .* 1\.24 or later"):
        provider_named(onnxdiff.RunOptions(provider="cuda"), old)


def test_timing_has_every_figure_and_leaves_the_verdict_alone():
    report = run(scaled(1), scaled(1), timing=True, threads=1)
    assert report.verdict == "pass"
    for timing in (report.run.performance.base, report.run.performance.candidate):
        assert timing.load_ms > 0 and 0 < timing.median_ms <= timing.p95_ms
        assert timing.peak_bytes > 0


def test_without_onnxruntime_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(measure, "find_spec", lambda _: None)
    with pytest.raises(onnxdiff.OnnxdiffError, match=r"onnxdiff\[run\].*pip install"):
        run(scaled(1), scaled(1))
    assert onnxdiff.compare(scaled(1), scaled(1)).verdict == "pass"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"dims": {"m": 3}}, "no dynamic input axis `m`"),
        ({"provider": "abacus"}, "has no `abacus`"),
        ({"provider_library": "absent_plugin"}, "absent_plugin does not load: No module"),
        ({"custom_ops": ["absent.so"]}, "no such library"),
        ({"processor": "org/repo"}, "needs a folder"),
        ({"timeout": 0}, "more than 0"),
        ({"save_inputs": "feed.txt"}, "ends in .npz"),
        ({"inputs": "absent.npz"}, "no such file"),
    ],
)
def test_a_bad_option_is_refused(options, said):
    with pytest.raises(onnxdiff.OnnxdiffError, match=said):
        run(scaled(1), scaled(1), **options)


def test_the_command_line_passes_its_flags_on(cli, tmp_path):
    path = saved(scaled(1), tmp_path / "m ż.onnx")
    flags = ["--no-timing", "--dim", "n=11", "--provider", "cpu", "--format", "json"]
    result = json.loads(cli(path, path, "--run", *flags).stdout)["run"]
    assert (result["outputs"][0]["shape"], result["performance"]) == ([11, 8], None)
    assert result["provider"] == "CPUExecutionProvider"


@pytest.mark.parametrize(
    ("flags", "said"),
    [(["--threads", "2"], "without --run"), (["--run", "--dim", "n"], "NAME=SIZE")],
)
def test_the_command_line_refuses_stray_flags(cli, flags, said):
    done = cli("a.onnx", "b.onnx", *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr


def test_a_provider_that_leaves_every_node_to_the_cpu_is_refused():
    # A build without this provider refuses it too. One that has it gives it no standard operator.
    with pytest.raises(onnxdiff.OnnxdiffError, match=r"takes none of the nodes|has no `azure`"):
        run(scaled(1), scaled(1), provider="azure")


def test_a_run_leaves_no_files(tmp_path, monkeypatch):
    for name in ("TMPDIR", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    assert run(scaled(1), scaled(1)).run.within_tolerance
    assert list(tmp_path.iterdir()) == []
