import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
from models import finding, model, notices, saved
from onnxruntime import quantization

import onnxdiff
from onnxdiff.inspection.model import Model
from onnxdiff.runtime.options import RunOptions
from onnxdiff.runtime.process.child import Child
from onnxdiff.runtime.process.requests import Step
from onnxdiff.runtime.process.session import Session
from onnxdiff.runtime.saturation import clipping, products
from onnxdiff.runtime.saturation.emulation import Emulation
from onnxdiff.sources.file import ModelFile

RULE = "portability.int8-saturation"
BRANCHES = """s = ReduceSum<keepdims=0>(x) c = Greater(s, s)
    y = If(c) <then_branch = a () => (float[n, m] t) { u = Neg(x) t = MatMul(u, w) },
               else_branch = b () => (float[n, m] e) { e = MatMul(x, w) }>"""
LAYERS = {  # the graph, and the shapes of its weight and its input
    "matmul": ("y = MatMul(x, w)", (63, 16), (2, 5, 63)),
    "gemm": ("y = Gemm<transB=1>(x, w)", (16, 64), (8, 64)),
    "conv": ("y = Conv<pads=[1, 0, 2, 1], strides=[2, 1]>(x, w)", (8, 16, 3, 3), (2, 16, 7, 6)),
    "stem": ('y = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w)', (8, 3, 3, 3), (1, 3, 8, 8)),
    "grouped": ("y = Conv<group=2, dilations=[2]>(x, w)", (8, 8, 3), (1, 16, 12)),
    "depthwise": ("y = Conv<group=16>(x, w)", (16, 1, 3, 3), (1, 16, 6, 6)),
    "branches": (BRANCHES, (64, 16), (8, 64)),
}
SATURATING = [
    *(f"{layer} {form}" for layer in ("matmul", "gemm", "conv") for form in ("QDQ", "QOperator")),
    *("matmul dynamic", "matmul signed", "conv signed", "stem QDQ", "grouped QOperator"),
    "branches dynamic",
]
EXACT = ["conv dynamic", "depthwise QDQ", "matmul reduced"]
ON_A_CPU = """import sys, numpy, onnxruntime
for stem in sys.argv[1:]:
    session = onnxruntime.InferenceSession(stem + ".int8.onnx")
    numpy.save(stem + ".y.npy", session.run(None, {"x": numpy.load(stem + ".x.npy")})[0])
"""


def uniform(shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def quantized(folder, name):
    (text, weight, shape), form = LAYERS[name.split()[0]], name.split()[1]
    x, base, target = uniform(shape), folder / f"{name}.onnx", folder / f"{name}.int8.onnx"
    header = f"(float{list(shape)} x) => (float[{', '.join('?' * len(shape))}] y)"
    saved(model(f"{header} {{ {text} }}", w=uniform(weight, 1)), base)
    np.save(folder / f"{name}.x.npy", x)
    if form in ("dynamic", "reduced"):
        options = {"reduce_range": form == "reduced", "extra_options": {"EnableSubgraph": True}}
        quantization.quantize_dynamic(base, target, **options)
        return base, target
    feeds = iter([{"x": x}])
    quantization.quantize_static(
        base,
        target,
        type("Reader", (), {"get_next": lambda _: next(feeds, None)})(),
        quant_format=quantization.QuantFormat["QDQ" if form == "signed" else form],
        activation_type=quantization.QuantType["QInt8" if form == "signed" else "QUInt8"],
        per_channel=True,
    )
    return base, target


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each model, and what it gives on a CPU with only AVX2."""
    folder, qemu = tmp_path_factory.mktemp("int8"), shutil.which("qemu-x86_64")
    for name in SATURATING + EXACT:
        quantized(folder, name)
    emulator = [qemu, "-cpu", "Haswell"] if qemu and platform.machine() == "x86_64" else []
    command = [*emulator, sys.executable, "-c", ON_A_CPU, *SATURATING, *EXACT]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=300)
    product = uniform(LAYERS["matmul"][2]) @ uniform(LAYERS["matmul"][1], 1)
    if not emulator and error(np.load(folder / "matmul dynamic.y.npy"), product) < 0.05:
        pytest.skip("this CPU does not saturate, and qemu-user is not installed")
    return folder


@pytest.fixture(scope="module")
def session():
    with Child() as child:
        yield lambda path: Session(child, Model(ModelFile(path)), RunOptions())


def float_result(folder, session, name):
    base = session(folder / f"{name}.onnx")
    base.load()
    return base.take(Step({"x": np.load(folder / f"{name}.x.npy")}), ["y"])["y"]


@pytest.mark.parametrize("name", SATURATING)
def test_the_estimate_is_what_a_cpu_without_vnni_computes(folder, session, name):
    expected, real = float_result(folder, session, name), np.load(folder / f"{name}.y.npy")
    candidate = session(folder / f"{name}.int8.onnx")
    step = Step({"x": np.load(folder / f"{name}.x.npy")})
    emulation = Emulation(candidate, products.find(candidate.model))
    assert error(real, expected) > 0.08
    allowed = 0.05 if "QOperator" in name else 0.02  # its sums are seen only as clipped codes
    assert error(emulation.take(step, ["y"])["y"], real) < allowed
    emulation.saturates = False
    assert error(emulation.take(step, ["y"])["y"], expected) < 0.02


@pytest.mark.parametrize("name", EXACT)
def test_what_no_cpu_saturates_is_left_alone(folder, session, name):
    assert error(np.load(folder / f"{name}.y.npy"), float_result(folder, session, name)) < 0.02
    assert not products.find(Model(ModelFile(folder / f"{name}.int8.onnx")))


@pytest.mark.parametrize(("axis", "count"), [(1, 1), (0, 0)])
def test_only_scales_along_the_outputs_let_a_product_run_on_integers(tmp_path, axis, count):
    text = f"""(uint8[2, 4] x) => (float[2, 4] y) {{
        a = DequantizeLinear(x, s) b = DequantizeLinear<axis={axis}>(w, t) y = MatMul(a, b) }}"""
    weights = {"s": np.float32(1), "t": np.ones(4, np.float32), "w": np.full((4, 4), 99, np.int8)}
    path = saved(model(text, **weights), tmp_path / "model.onnx")
    assert len(products.find(Model(ModelFile(path)))) == count


def test_the_errors_are_those_of_clipping_every_pair(monkeypatch):
    monkeypatch.setattr(clipping, "_TILE", 40)
    random = np.random.default_rng(0)
    codes, weight = random.integers(0, 256, (6, 31)), random.integers(-128, 128, (31, 9))
    pairs = (codes[:, :30, None] * weight[:30]).reshape(6, 15, 2, 9).sum(2)
    expected = (pairs.clip(-32768, 32767) - pairs).sum(1)
    assert expected.any()
    found = clipping.of_product(codes.astype(np.uint8), weight.astype(np.int8))
    np.testing.assert_array_equal(found, expected)


def test_a_run_warns_of_saturation_on_any_cpu_and_the_fix_works(tmp_path):
    options = RunOptions(inputs=tmp_path / "matmul dynamic.x.npy", timing=False)
    base, candidate = quantized(tmp_path, "matmul dynamic")
    report = onnxdiff.compare(base, candidate, run=options)
    assert report.run.saturation.with_vnni.value < 0.01 < 0.1 < report.run.saturation.relative_error
    assert "With VNNI, its relative error is 0.00" in finding(report, RULE).message
    assert "reduce_range" in finding(report, RULE).fix
    assert not notices(onnxdiff.compare(*quantized(tmp_path, "matmul reduced"), run=options))
    assert onnxdiff.compare(candidate, candidate, run=options).run.saturation is None
