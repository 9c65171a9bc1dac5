import numpy as np
import pytest
from models import finding, model, notices

import onnxdiff
from onnxdiff.targets import table

MS = {"com.microsoft": 1}


def unary(kind, body, opset=18):
    return model(f"({kind}[2, 2] x) => ({kind}[2, 2] y) {{ {body} }}", opset, 9, MS)


def loading(base, candidate, **options):
    report = onnxdiff.compare(base, candidate, **options)
    return {f.rule: f.message for f in report.findings if f.rule.startswith("loading.")}


WIDENED = "a = Cast<to = 1>(x) b = Relu(a) y = Cast<to = 5>(b)"


@pytest.mark.parametrize(
    ("kind", "before", "after", "cause"),
    [
        ("int16", WIDENED, "y = Relu(x)", "`Relu` has no kernel for int16"),
        (
            "double",
            "y = Gemm(x, x)",
            "y = com.microsoft.FusedGemm(x, x)",
            "FusedGemm` has no kernel for float64",
        ),
        ("float", "y = Neg(x)", "y = com.microsoft.Gelu<mode = 1>(x)", "no attribute `mode`"),
        (
            "float",
            "y = Neg(x)",
            "y = com.microsoft.MultiHeadAttention(x)",
            "needs the attribute `num_heads`",
        ),
        ("float", "y = Neg(x)", "y = com.microsoft.BiasGelu(x)", "needs its input 1"),
    ],
)
def test_a_new_node_that_cannot_load_fails(kind, before, after, cause):
    base, candidate = unary(kind, before), unary(kind, after)
    assert cause in loading(base, candidate)["loading.refused"]
    assert not loading(candidate, candidate)
    assert not loading(candidate, base)


@pytest.mark.parametrize(
    ("kind", "after"),
    [
        ("float16", "y = Sin(x)"),  # between Casts
        ("float16", "y = com.microsoft.QuickGelu(x)"),
        ("float", "y = Mish(x)"),  # by its function body
        ("float", "y = com.microsoft.Invented(x)"),  # a later release may have it
    ],
)
def test_a_node_with_no_kernel_of_its_own_may_load(kind, after):
    assert not loading(unary(kind, "y = Neg(x)"), unary(kind, after))


def test_a_flaw_of_the_base_is_excused_in_another_usage():
    assert not loading(unary("int16", "y = Relu(x)", 18), unary("int16", "y = Relu(x)", 19))


def test_a_node_that_only_cuda_has_warns_until_a_target_says_so():
    base = unary("float", "y = MatMul(x, x)")
    candidate = unary("float", "a = Cast<to = 16>(x) b = MatMul(a, a) y = Cast<to = 1>(b)")
    found = loading(base, candidate)
    assert list(found) == ["loading.needs-gpu"]
    assert "`MatMul` has no kernel for bfloat16" in found["loading.needs-gpu"]
    assert not loading(base, candidate, target=["onnxruntime-cuda"])
    on_cpu = onnxdiff.compare(base, candidate, target=["onnxruntime"])
    assert finding(on_cpu, "target.operator").subjects == ["MatMul"]


def test_a_run_speaks_for_itself():
    report = onnxdiff.compare(unary("int16", WIDENED), unary("int16", "y = Relu(x)"), run=True)
    assert report.verdict == "fail"
    assert "loading.refused" not in notices(report)


def test_no_table_is_read_for_usages_that_the_base_has():
    text = "(float[2] x) => (float[2] y) { y = Mul(x, w) }"
    table._table.cache_clear()
    onnxdiff.compare(model(text, w=np.ones(2, "f")), model(text, w=np.zeros(2, "f")))
    assert table._table.cache_info().currsize == 0
