"""Each fix is followed with onnxruntime's own quantizers and converter, and has to work."""

import re

import numpy as np
import onnx
import onnxoptimizer
import pytest
from models import finding, model, normal, notices
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from runs import run, unary

import onnxdiff

F = np.float32
WIDTH = 64
VENDOR = "portability.vendor-operator"


def copy(proto):
    return onnx.ModelProto.FromString(proto.SerializeToString())


def options_in(fix):
    """The keyword arguments that a fix spells out."""
    stated = ", ".join(re.findall(r"`(\w+=[^`]+)`", fix))
    return eval(f"dict({stated})", {"QuantFormat": QuantFormat, "QuantType": QuantType})


def output_finding(report):
    (found,) = [f for f in report.findings if f.rule in ("outputs.drifted", "outputs.broken")]
    return found


def chain(weights, opset=17):
    ends = ["x", *(f"h{i}" for i in range(1, len(weights))), "y"]
    body = " ".join(
        f"[layer{i}] {ends[i + 1]} = MatMul({ends[i]}, w{i})" for i in range(len(weights))
    )
    text = f"(float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ {body} }}"
    return model(text, opset, **{f"w{i}": weight for i, weight in enumerate(weights)})


def layers(count):
    return [np.linalg.qr(normal(WIDTH, WIDTH, seed=i))[0] for i in range(count)]


def with_outliers(weights, layer):
    """In a row that no input reaches, so they only spoil the scales."""
    weights[layer][::16], weights[layer - 1][:, ::16] = 25, 0
    return weights


@pytest.fixture
def dynamic(tmp_path):
    def quantize(base, **options):
        options = {"reduce_range": True, **options}  # or the result depends on this CPU
        quantization.quantize_dynamic(copy(base), tmp_path / "new.onnx", **options)
        return onnx.load(tmp_path / "new.onnx")

    return quantize


def blocks(base, bits=4, **options):
    quantizer = MatMulNBitsQuantizer(copy(base), bits, 32, is_symmetric=True, **options)
    quantizer.process()
    return quantizer.model.model


def half(base, **options):
    return convert_float_to_float16(copy(base), keep_io_types=True, **options)


def test_the_listed_node_is_excluded_from_dynamic_quantization(dynamic):
    base = chain(with_outliers(layers(4), 2))
    found = output_finding(run(base, dynamic(base)))
    assert found.nodes == ["layer2"] and "`nodes_to_exclude`" in found.fix
    assert run(base, dynamic(base, nodes_to_exclude=found.nodes)).verdict == "pass"


def test_one_scale_for_many_layers_is_told_to_go_per_channel(dynamic):
    weights = layers(24)
    for early, late in zip(weights[::2], weights[1::2], strict=True):
        early[:, 0] *= 6
        late[0] /= 6
    base = chain(weights)
    report = run(base, dynamic(base))
    repaired = run(base, dynamic(base, **options_in(output_finding(report).fix)))
    assert repaired.run.deciding.value < 0.7 * report.run.deciding.value


def test_a_dynamic_convolution_is_left_in_float_and_signed_weights_are_made_unsigned(dynamic):
    kernel = normal(8, 8, 1, 1)
    kernel[0] *= 300
    gain = F([1 / 300, *[1] * 7]).reshape(8, 1, 1)
    text = "(float[n, 8, 4, 4] x) => (float[n, 8, 4, 4] y) { c = Conv(x, k) y = Mul(c, g) }"
    base = model(text, ir_version=8, k=kernel, g=gain)
    report = run(base, dynamic(base, per_channel=True))
    assert run(base, dynamic(base, **options_in(output_finding(report).fix))).verdict == "pass"
    unsigned = dynamic(base, **options_in(finding(report, "portability.runtime-raised").fix))
    assert notices(onnxdiff.compare(base, unsigned)) == {"precision.lossy"}


def test_the_listed_node_is_excluded_from_4_bit_quantization():
    base = chain(with_outliers(layers(2), 1))
    found = output_finding(run(base, blocks(base)))
    assert found.nodes == ["layer1"]
    assert run(base, blocks(base, nodes_to_exclude=found.nodes)).run.within_tolerance


def test_an_error_that_all_layers_share_gets_more_bits_and_no_list():
    base = chain(layers(60))
    report = run(base, blocks(base))
    found = output_finding(report)
    assert found.nodes == [] and "A list of nodes will not do" in found.fix
    assert not run(
        base, blocks(base, nodes_to_exclude=report.run.nodes_to_exclude)
    ).run.within_tolerance
    assert run(base, blocks(base, **options_in(found.fix))).run.within_tolerance


def test_calibrated_activations_that_all_err_get_more_bits(tmp_path):
    def quantized(**options):
        feeds = iter([{"x": data}])
        reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
        unsigned = dict.fromkeys(["weight_type", "activation_type"], QuantType.QUInt8)
        options = unsigned | options  # which no CPU saturates
        quantization.quantize_static(copy(base), path, reader, per_channel=True, **options)
        return run(base, path, inputs=lambda: [{"x": data}])

    base, path, data = chain(layers(96), opset=21), tmp_path / "new.onnx", normal(32, WIDTH)
    data[0] *= 8  # which widens every range
    assert quantized(**options_in(output_finding(quantized()).fix)).run.within_tolerance


@pytest.mark.parametrize(
    ("policy", "severity"),
    [
        ("", None),
        ('select = ["precision"]', "warning"),
        ('severity.precision = "error"', "error"),
        ('waivers = [{rule = "outputs.drifted", reason = "known"}]', "warning"),
    ],
)
def test_a_lossy_change_joins_only_a_drift_that_counts(tmp_path, policy, severity):
    (path := tmp_path / "onnxdiff.toml").write_text(policy)
    base, options = chain(layers(4)), onnxdiff.RunOptions(timing=False)
    report = onnxdiff.compare(base, blocks(base), run=options, policy=path)
    (told,) = [found for found in report.findings if "4 weights to uint4" in found.message]
    expected = ("precision.lossy", severity) if severity else ("outputs.drifted", "warning")
    assert (told.rule, told.severity) == expected


def test_a_quantized_vendor_operator_is_no_fusion():
    base = chain(layers(1), opset=21)
    fix = finding(onnxdiff.compare(base, blocks(base)), VENDOR).fix
    assert "fusion" not in fix and "opset 21" in fix
    portable = onnxdiff.compare(base, blocks(base, **options_in(fix)))
    assert portable.candidate.needed_operators == {"DequantizeLinear", "MatMul"}
    assert portable.verdict == "warn" and VENDOR not in notices(portable)


def test_blocking_the_listed_nodes_stops_an_overflow():
    body = "[scale] a = Mul(x, k) [square] b = Mul(a, a) [root] c = Sqrt(b) [back] y = Div(c, k)"
    base = unary(body, k=F(1000))

    def converted(nodes):
        converter = OnnxModel(copy(base))
        converter.convert_float_to_float16(keep_io_types=True, node_block_list=nodes)
        return converter.model

    hidden = finding(run(base, converted([])), "outputs.float16-overflow")
    assert hidden.nodes[:2] == ["square", "root"] and "`OnnxModel." in hidden.fix
    assert run(base, converted(hidden.nodes)).run.within_tolerance
    with_casts_between = half(base, node_block_list=hidden.nodes)
    assert (
        "`OnnxModel.convert_float_to_float16`" in output_finding(run(base, with_casts_between)).fix
    )


@pytest.mark.parametrize("is_constant_node", [False, True])
def test_blocking_the_listed_node_saves_a_clamped_weight(is_constant_node):
    body = "[norm] t = BatchNormalization(x, gain, zero, zero, variance) [act] y = Tanh(t)"
    weights = {"gain": np.full(8, 3e3, F), "zero": np.zeros(8, F), "variance": np.full(8, 9e6, F)}
    if is_constant_node:
        values = ", ".join(map(str, weights.pop("variance")))
        body = f"variance = Constant<value = float[8] {{{values}}}>() {body}"
    base = unary(body, **weights)
    report = run(base, half(base))
    found = output_finding(report)
    assert found.nodes == finding(report, "precision.clamped").nodes == ["norm"]
    assert onnxdiff.render(report).count("['norm']") == 1
    passes = re.findall(r"`(\w+)` in onnxoptimizer", found.fix)
    assert bool(passes) == is_constant_node
    repaired = half(onnxoptimizer.optimize(base, passes), node_block_list=found.nodes)
    assert run(base, repaired).run.within_tolerance


def test_the_converters_unsorted_nodes_are_sorted():
    base = chain(layers(2))
    converted = OnnxModel(half(base))
    fix = finding(onnxdiff.compare(base, converted.model), "validity.off-spec").fix
    getattr(converted, re.search(r"`OnnxModel\.(\w+)`", fix)[1])()
    assert run(base, converted.model).verdict == "pass"


def test_a_fusion_that_takes_one_batch_size_is_named_as_the_cause():
    ports = "(float[n, 1, 4, 8] x) => (float[n, 1, 4, 8] y)"
    steps = """a, b = Split<axis=3, num_outputs=2>(x) ac = Mul(a, cos) bs = Mul(b, sin)
        bc = Mul(b, cos) as = Mul(a, sin) l = Sub(ac, bs) h = Add(bc, as)
        y = Concat<axis=3>(l, h)"""
    tables = {"cos": np.cos(normal(1, 4, 4)), "sin": np.sin(normal(1, 4, 4))}
    base = model(f"{ports} {{ {steps} }}", 23, 11, **tables)
    fused = model(f"{ports} {{ y = RotaryEmbedding(x, cos, sin) }}", 23, 11, **tables)
    fix = finding(onnxdiff.compare(base, fused), "contract.axis-frozen").fix
    assert fix.startswith("Turn off the fusion into `RotaryEmbedding`")


def test_a_wrong_rewrite_and_real_data_get_no_advice_on_rounding_or_data(tmp_path):
    base, wrong = unary("y = Tanh(x)"), unary("y = Sigmoid(x)")
    assert "Undo the step" in output_finding(run(base, wrong)).fix
    base = chain(layers(4))
    np.savez(tmp_path / "data.npz", x=normal(16, WIDTH))
    assert "--inputs" in output_finding(run(base, blocks(base))).fix
    assert (
        "--inputs" not in output_finding(run(base, blocks(base), inputs=tmp_path / "data.npz")).fix
    )


def test_a_zipmap_is_not_told_to_keep_float_types():
    labels = model("(float[n, 2] x) => (float[n, 2] y) { y = Identity(x) }")
    mapped = model(
        "(float[n, 2] x) => (seq(map(int64, float)) y) "
        "{ y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(x) }",
        imports={"ai.onnx.ml": 1},
    )
    fix = finding(onnxdiff.compare(mapped, labels), "contract.dtype-changed").fix
    assert "zipmap" in fix and "keep_io_types" not in fix


def test_a_lost_ceil_mode_is_a_wrong_rewrite_and_no_frozen_axis():
    def pooled(option):
        pool = f"MaxPool<kernel_shape=[2, 2], strides=[2, 2]{option}>"
        return model(f"(float[n, 3, h, w] x) => (float[n, 3, a, b] y) {{ y = {pool}(x) }}")

    report = onnxdiff.compare(pooled(", ceil_mode=1"), pooled(""))
    assert notices(report) == {"graph.wrong"} and "ceil_mode" in report.findings[0].message


def test_the_node_that_overflows_is_the_cause_and_infinities_have_no_error(fixtures):
    folder = fixtures / "cases" / "fp16-activation-overflow"
    report = run(folder / "base.onnx", folder / "candidate.onnx")
    found = output_finding(report)
    assert found.nodes[0] == "Mul_squared" and "MatMul" not in found.message
    assert report.run.outputs[0].relative_error is None
    assert "relative error" not in onnxdiff.render(report, verbose=True)
