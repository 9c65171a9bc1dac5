import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from models import finding, model, normal, notices, rules_for, saved, typed

import onnxdiff

PORTS = "(float[n, 32] x) => (float[n, 32] y)"
W = normal(32, 32)


def layer(body="y = MatMul(x, w)", opset=21, **weights):
    return model(f"{PORTS} {{ {body} }}", opset, 11, **weights)


def quantized(weight=W, axis=1, stated_axis=1, spoil=lambda scale: scale):
    scale = np.abs(weight).max(1 - axis) / 127
    q = np.rint(weight / np.expand_dims(scale, 1 - axis)).astype(np.int8)
    body = f"w = DequantizeLinear<axis={stated_axis}>(q, s) y = MatMul(x, w)"
    return layer(body, q=q, s=spoil(scale))


def edited(array, index, value):
    copy = array.copy()
    copy[index] = value
    return copy


def only_tensor(report):
    (tensor,) = report.weights.tensors
    return tensor


def test_the_smallest_change_to_one_float32_value_is_found():
    other = edited(W, (3, 4), np.nextafter(W[3, 4], np.float32(9)))
    report = onnxdiff.compare(layer(w=W), layer(w=other))
    assert notices(report) == {"weights.changed"}
    assert only_tensor(report).cause.startswith("1 of 1,024 values")


@pytest.mark.parametrize(
    "candidate",
    [
        layer(w=typed(W)),
        layer("t = Transpose(v) y = MatMul(x, t)", v=W.T),
        layer("y = Gemm<transB=1>(x, v)", v=W.T),
        layer("y = Gemm<alpha=2.0>(x, v)", v=W / 2),
        layer("r = Reshape(v, s) y = MatMul(x, r)", v=W.ravel(), s=[-1, 32]),
        layer("r = Slice(v, a, b) y = MatMul(x, r)", v=np.vstack([W * 3, W]), a=[32], b=[64]),
    ],
)
def test_the_same_values_stored_another_way_are_identical(candidate):
    report = onnxdiff.compare(layer(w=W), candidate)
    assert notices(report) <= {"storage.weights-grew"}
    assert (only_tensor(report).agreement, only_tensor(report).sqnr_db) == ("identical", None)


@pytest.mark.parametrize(
    "kind", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn]
)
def test_sqnr_of_a_narrow_float_is_that_of_its_rounding(kind):
    narrow = W.astype(kind)
    report = onnxdiff.compare(layer(w=W), layer("w = Cast<to=1>(v) y = MatMul(x, w)", v=narrow))
    error = W.astype(np.float64) - narrow.astype(np.float64)
    tensor = only_tensor(report)
    assert notices(report) == {"precision.lossy"}
    assert tensor.sqnr_db == pytest.approx(10 * np.log10((W**2).sum() / (error**2).sum()), abs=0.01)
    assert tensor.max_error == pytest.approx(np.abs(error).max())


def test_float4_with_a_scale_is_explained():
    scale = np.float32(np.abs(W).max() / 6)
    q = (W / scale).astype(ml_dtypes.float4_e2m1fn)
    candidate = layer("w = DequantizeLinear(q, s) y = MatMul(x, w)", 23, q=q, s=scale)
    # onnxruntime has no kernel for float4 at this opset.
    assert rules_for(layer(opset=23, w=W), candidate) == {"precision.lossy", "loading.refused"}


def test_an_outlier_is_named_as_the_cause_of_a_low_sqnr():
    weight = edited(W, (0, 0), 150)
    body = "w = DequantizeLinear(q, s) y = MatMul(x, w)"
    scale = np.float32(150 / 127)
    report = onnxdiff.compare(
        layer(w=weight), layer(body, q=np.rint(weight / scale).astype(np.int8), s=scale)
    )
    assert notices(report) == {"precision.lossy"}
    assert "outlier" in finding(report, "precision.low-sqnr").message


ROWS_APART = W * np.logspace(-1, 1, 32, dtype=np.float32)


@pytest.mark.parametrize(
    ("base", "candidate", "rule", "said"),
    [
        (W, layer(w=edited(W, (1, 1), np.nan)), "weights.not-finite", "NaN"),
        (W, layer(w=edited(W, (1, 1), -np.inf)), "weights.not-finite", "infinite"),
        (W, quantized(spoil=lambda s: edited(s, 2, np.inf)), "weights.not-finite", "scale `s`"),
        (W, quantized(spoil=lambda s: edited(s, 2, 0)), "weights.bad-scale", "`s` is zero"),
        (W, quantized(spoil=lambda s: s * 1.5), "weights.changed", "`w`"),
        (ROWS_APART, quantized(ROWS_APART, 1, 0), "weights.wrong-axis", "axis 1, not axis 0"),
        (edited(W, (1, 1), np.nan), layer(w=W), "weights.changed", "`w`"),
    ],
)
def test_damage_is_one_finding_that_names_its_cause(base, candidate, rule, said):
    report = onnxdiff.compare(layer(w=base), candidate)
    assert notices(report) == {rule}
    assert said in finding(report, rule).message


def test_a_bias_beyond_int32_is_saturated():
    bias, scale = normal(32), np.float32(1e-10)
    q = np.clip(np.rint(bias.astype(np.float64) / scale), -(2**31), 2**31 - 1).astype(np.int32)
    candidate = layer("b = DequantizeLinear(q, s) y = Add(x, b)", q=q, s=scale)
    assert rules_for(layer("y = Add(x, b)", b=bias), candidate) == {"weights.saturated"}


@pytest.mark.parametrize(
    ("op", "before", "after", "rule"),
    [
        ("Mul", 32768, 10000, "precision.clamped"),
        ("Add", 1e-12, 0, "precision.flushed"),
        ("Add", -1e30, -np.inf, "weights.infinite-mask"),
        ("Mul", -1e30, -np.inf, "weights.not-finite"),
    ],
)
def test_constants_that_float16_cannot_hold(op, before, after, rule):
    candidate = layer(f"c = Cast<to=1>(h) y = {op}(x, c)", h=np.float16(after))
    found = rules_for(layer(f"y = {op}(x, c)", c=np.float32(before)), candidate)
    assert found - {"precision.lossy"} == {rule}


def test_a_mask_that_is_infinite_in_both_is_no_fault():
    masked = layer("y = Add(x, m)", m=edited(normal(32), 3, -np.inf))
    report = onnxdiff.compare(masked, masked)
    assert report.verdict == "pass"
    assert report.findings == []
    spoiled = layer("y = Mul(x, m)", m=edited(normal(32), 3, np.nan))
    assert finding(onnxdiff.compare(spoiled, spoiled), "weights.inherited").subject == "m"


def test_another_checkpoint_is_one_finding():
    body = "a = MatMul(x, u) b = Relu(a) c = MatMul(b, v) d = Relu(c) y = MatMul(d, w)"
    base, candidate = (
        layer(body, **{name: normal(32, 32, seed=seed + ord(name)) for name in "uvw"})
        for seed in (0, 9)
    )
    assert rules_for(base, candidate) == {"weights.other-checkpoint"}


def test_quantization_undone_by_folding():
    base = quantized()
    scale = np.abs(W).max(0) / 127
    found = rules_for(base, layer(w=np.rint(W / scale) * scale))
    assert found == {"weights.dequantized", "storage.weights-grew"}


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("a = MatMul(x, w) y = MatMul(a, w)", "unused"),
        ("a = MatMul(x, w) y = MatMul(a, v)", "duplicated"),
    ],
)
def test_new_waste_is_named(body, said):
    base = layer("a = MatMul(x, w) y = MatMul(a, w)", w=W)
    report = onnxdiff.compare(base, layer(body, w=W, v=W))
    assert said in finding(report, "weights.wasted").message
    assert onnxdiff.compare(layer(body, w=W, v=W), base).verdict == "pass"


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("is_split", [False, True])
def test_packed_weights_are_paired_with_their_pieces(is_transposed, is_split):
    pieces = {name: normal(32, 32, seed=ord(name)) for name in "qkv"}
    apart = layer(
        "a = MatMul(x, q) b = MatMul(x, k) c = MatMul(x, v) m = Mul(a, b) y = Sub(m, c)", **pieces
    )
    joined = np.hstack(list(pieces.values()))
    product = "Gemm<transB=1>(x, w)" if is_transposed else "MatMul(x, w)"
    together = layer(
        f"p = {product} a, b, c = Split<axis=1, num_outputs=3>(p) m = Mul(a, b) y = Sub(m, c)",
        w=joined.T if is_transposed else joined,
    )
    report = onnxdiff.compare(*(together, apart) if is_split else (apart, together))
    assert report.verdict == "pass"
    assert [t.agreement for t in report.weights.tensors] == ["identical"] * 3
    assert all("sliced" in t.relation for t in report.weights.tensors)


def test_data_that_the_base_lacks_is_a_warning_that_names_the_file(tmp_path):
    options = {"save_as_external_data": True, "location": "base.data"}
    base = saved(layer(w=W), tmp_path / "base.onnx", **options)
    (tmp_path / "base.data").write_bytes(b"short")
    report = onnxdiff.compare(base, layer(w=W))
    assert notices(report) == {"weights.unreadable"}
    assert "base.data" in finding(report, "weights.unreadable").message
    assert report.evidence.weights == "not_checked"


def test_a_default_that_is_fed_to_no_effect_is_a_lost_override():
    ports = "(float[n, 32] x, float[32] b) => (float[n, 32] y)"
    base = model(f"{ports} {{ y = Add(x, b) }}", b=normal(32))
    candidate = model(f"{ports} {{ y = Add(x, c) }}", b=normal(32), c=normal(32))
    assert rules_for(base, candidate) == {"contract.override-lost"}
    assert rules_for(base, base) == set()


def test_memory_does_not_grow_with_the_largest_tensor(tmp_path):
    ports, weight = "(float[n, 6000] x) => (float[n, 6000] y)", normal(6000, 6000)
    base = saved(model(f"{ports} {{ y = MatMul(x, w) }}", w=weight), tmp_path / "base.onnx")
    text = f"{ports} {{ y = Gemm<transB=1>(x, w) }}"
    candidate = saved(model(text, w=weight.T), tmp_path / "candidate.onnx")
    tracemalloc.start()
    verdict, (_, peak) = onnxdiff.compare(base, candidate).verdict, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert verdict == "pass"
    assert peak < weight.nbytes * 0.9
