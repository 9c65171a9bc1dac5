import numpy as np
import pytest
from models import model, normal, saved
from onnxruntime import quantization

from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.cost.counting import count
from onnxdiff.inspection.model import Model
from onnxdiff.sources.file import ModelFile

VENDOR = {"com.microsoft": 1, "example": 1}
LAYER = "(float[batch, 8] x) => (float[batch, 4] y) { y = MatMul(x, w) }"


@pytest.fixture
def costs(tmp_path):
    def of(*protos, **dims):
        paths = [saved(proto, tmp_path / f"{i}.onnx") for i, proto in enumerate(protos)]
        return count([Model(ModelFile(path)) for path in paths], dims)

    return of


def graph(inputs, body, opset=23, **shapes):
    weights = {n: normal(*s) if isinstance(s, tuple) else s for n, s in shapes.items()}
    return model(f"({inputs}) => (y) {{ {body} }}", opset, 11, VENDOR, **weights)


@pytest.mark.parametrize(
    ("inputs", "body", "weights", "macs"),
    [
        ("float[2, 3, 5] x", "y = MatMul(x, w)", {"w": (5, 7)}, 2 * 3 * 5 * 7),
        ("float[5, 3] x", "y = Gemm<transA=1, transB=1>(x, w)", {"w": (7, 5)}, 3 * 5 * 7),
        ("float[1, 4, 9] x", "y = Conv<group=2, strides=[2]>(x, w)", {"w": (6, 2, 3)}, 24 * 6),
        ("float[1, 4, 5] x", "y = ConvTranspose<strides=[2]>(x, w)", {"w": (4, 3, 2)}, 20 * 6),
        (
            "float[6, 2, 3] x",
            "y = LSTM<hidden_size=5>(x, w, r)",
            {"w": (1, 20, 3), "r": (1, 20, 5)},
            12 * 20 * 8,
        ),
        ("float[2, 3, 5] x", 'y = Einsum<equation="...k,kn->...n">(x, w)', {"w": (5, 7)}, 210),
        ("float[1, 2, 3, 4] q, float[1, 1, 5, 4] k", "y = Attention(q, k, k)", {}, 2 * 24 * 5),
        (
            "float[1, 3, 8] q, float[1, 5, 8] k",
            "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, k)",
            {},
            2 * 24 * 5,
        ),
        (
            "float[1, 3, 8] x",
            "y = com.microsoft.Attention<num_heads=2>(x, w, b)",
            {"w": (8, 24), "b": (24,)},
            3 * 8 * 24 + 2 * 24 * 3,
        ),
        (
            "float[6, 2, 4] x",
            """y = Scan<num_scan_inputs=1, body = b (float[2, 4] row) => (float[2, 3] out) {
                out = MatMul(row, w) }>(x)""",
            {"w": (4, 3)},
            6 * 24,
        ),
        (
            "float[2, 4] x",
            """y = Loop<body = b (int64 i, bool c, float[2, 4] h) => (bool d, float[2, 4] out) {
                d = Identity(c) out = MatMul(h, w) }>(turns, , x)""",
            {"w": (4, 4), "turns": np.int64(5)},
            5 * 32,
        ),
        ("float[2] x", "p = MatMul(w, w) y = Add(x, p) unread = MatMul(x, w)", {"w": (2, 2)}, 0),
    ],
)
def test_an_operator_counts_as_its_work(costs, inputs, body, weights, macs):
    (cost,) = costs(graph(inputs, body, **weights))
    assert (cost.macs, cost.uncounted) == (macs, [])


def test_a_quantized_model_does_the_same_work_at_its_own_precision(tmp_path):
    base = saved(model(LAYER, w=normal(8, 4)), tmp_path / "base.onnx")
    quantization.quantize_dynamic(base, tmp_path / "int8.onnx")
    old, new = count([Model(ModelFile(p)) for p in (base, tmp_path / "int8.onnx")], {"batch": 3})
    assert (old.macs_by_precision, new.macs_by_precision) == ({"float32": 96}, {"uint8 x int8": 96})
    assert old.parameters == new.parameters == 32
    assert new.costliest[0].op == "MatMulInteger"


def test_packed_weights_count_by_their_entries_and_tied_ones_once(costs):
    packed = "y = com.microsoft.MatMulNBits<K=32, N=4, bits=4, block_size=16>(x, q, s)"
    codes = np.arange(64, dtype=np.uint8).reshape(4, 2, 8)
    (cost,) = costs(graph("float[1, 32] x", packed, q=codes, s=(4, 2)))
    assert (cost.parameters, cost.macs_by_precision) == (128, {"float32 x uint4": 128})
    tied = "e = Gather(w, ids) t = Transpose(w) y = MatMul(e, t)"
    assert costs(graph("int64[1, 2] ids", tied, w=(10, 4)))[0].parameters == 40
    tied = """g = Gather(q, ids) e = DequantizeLinear(g, s)
        t = Transpose(q) w = DequantizeLinear(t, s) y = MatMul(e, w)"""
    quantized = graph("int64[1, 2] ids", tied, q=codes.reshape(16, 4), s=np.float32(0.5))
    assert costs(quantized)[0].parameters == 64


def test_the_peak_holds_only_what_is_still_to_be_read(costs):
    body = "a = MatMul(x, w) b = Relu(a) c = Tanh(b) y = MatMul(c, v)"
    chain = graph("float[1, 2] x", body, w=(2, 100), v=(100, 3))
    skip = graph("float[1, 2] x", "a = MatMul(x, w) b = Relu(a) y = Add(a, b)", w=(2, 100))
    assert [cost.peak_activation_bytes for cost in costs(chain, skip)] == [4 * 202, 4 * 302]


def test_sizes_are_the_users_the_candidates_or_usual_ones(costs):
    base, fixed = (model(text, w=normal(8, 4)) for text in (LAYER, LAYER.replace("batch", "5")))
    assert [(cost.sizes, cost.macs) for cost in costs(base, fixed)] == [({"batch": 5}, 160)] * 2
    assert costs(base)[0].sizes == {"batch": 1}
    image = graph("float[n, 3, h, w] x", "y = Conv(x, k)", k=(2, 3, 1, 1))
    assert costs(image, **{"x:2": 10})[0].sizes == {"n": 1, "h": 10, "w": 224}
    with pytest.raises(OnnxdiffError, match="Did you mean `batch`"):
        costs(base, bach=2)


def test_a_merged_decoder_counts_the_branch_that_its_cache_chooses(costs):
    cache = "float16[batch, 2, past, 8]"
    inputs = f"""int64[batch, seq] input_ids, {cache} past_key, {cache} past_value,
        bool[1] use_cache, int64[batch, total] attention_mask"""
    body = """e = Gather(table, input_ids)
        y = If(use_cache) <then_branch = a () => (t) { t = MatMul(e, small) },
                           else_branch = b () => (f) { f = MatMul(e, large) }>"""
    decoder = graph(inputs, body, table=(10, 4), small=(4, 1), large=(4, 9))
    (prompt,), (step,) = costs(decoder), costs(decoder, batch=3, seq=1, past=50)
    assert (prompt.sizes, prompt.macs) == ({"batch": 1, "seq": 128, "past": 0, "total": 128}, 4608)
    assert (step.macs, step.uncounted) == (12, [])
    assert costs(decoder, batch=10**9)[0].macs == 10**9 * prompt.macs
    assert prompt.cache_bytes_per_token == step.cache_bytes_per_token == 2 * 2 * 8 * 2


@pytest.mark.parametrize(
    ("body", "ops", "reason"),
    [
        ("y = example.Custom(a)", {"example::Custom": 1}, "how much they compute"),
        (
            "i = NonZero(a) f = Cast<to=1>(i) t = Transpose(f) y = MatMul(t, w)",
            {"NonZero": 1, "MatMul": 1},
            "depend on the data",
        ),
        (
            """s = ReduceMax<keepdims=0>(a) c = IsNaN(s)
            y = If(c) <then_branch = p () => (t) { t = MatMul(a, w) },
                       else_branch = q () => (f) { f = Neg(a) }>""",
            {"If": 1},
            "the data decides",
        ),
    ],
)
def test_what_cannot_be_counted_is_said(costs, body, ops, reason):
    (cost,) = costs(graph("float[3, 2] x", f"a = MatMul(x, w) {body}", w=(2, 2)))
    (gap,) = cost.uncounted
    assert (cost.macs, gap.ops) == (12, ops) and reason in gap.reason


def test_a_graph_that_cannot_run_is_not_counted(costs):
    misfit = graph("float[n, 3] x", "y = MatMul(x, w)", w=(2, 2))
    reasons = [c.uncounted[0].reason for c in costs(misfit, graph("float x", "y = Neg(absent)"))]
    assert reasons == ["these sizes could not be followed past `y`", "its graph is not valid"]
