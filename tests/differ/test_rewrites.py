import numpy as np
import pytest
from models import finding, model, normal, notices, rules_for

import onnxdiff

F = np.float32
ROWS = "(float[n, 8] x) => (float[?, ?] y)"
TOKENS = "(float[n, t, 8] x) => (float[?, ?, ?] y)"
IMAGES = "(float[n, 4, 6, 6] x) => (float[?, ?, ?, ?] y)"
W, B, K = normal(8, 8), normal(8), normal(4, 4, 3, 3)
NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "root": 2**0.5}
NORM = {"g": normal(4), "b": normal(4, seed=1), "m": normal(4, seed=2), "v": normal(4) ** 2 + 1}
FACTOR = NORM["g"] / np.sqrt(NORM["v"] + F(1e-5))
GELU = "d = Div(x, root) e = Erf(d) a = Add(e, one) h = Mul(x, a) y = Mul(h, half)"


def graph(body, ports=ROWS, opset=20, **weights):
    used = {name: F(value) for name, value in NUMBERS.items() if name in body}
    return model(f"{ports} {{ {body} }}", opset, **used, **weights)


def conv(body, **weights):
    return graph(body, IMAGES, **weights)


def tokens(body, **weights):
    return graph(body, TOKENS, **weights)


SOUND = {
    "Gelu": (graph(GELU), graph("y = Gelu(x)")),
    "operands swapped": (graph("r = Relu(x) y = Add(x, r)"), graph("r = Relu(x) y = Add(r, x)")),
    "default stated": (graph("y = LeakyRelu(x)"), graph("y = LeakyRelu<alpha=0.01>(x)")),
    "axis spelled otherwise": (graph("y = Softmax(x)"), graph("y = Softmax<axis=1>(x)")),
    "division by a constant": (graph("y = Div(x, two)"), graph("y = Mul(x, half)")),
    "constants merged": (graph("a = Mul(x, two) y = Mul(a, three)"), graph("y = Mul(x, six)")),
    "biases merged": (
        graph("a = Add(x, b) y = Add(a, c)", b=B, c=B * B),
        graph("y = Add(x, b)", b=B + B * B),
    ),
    "sum regrouped": (
        graph("r = Relu(x) s = Sin(x) a = Add(x, r) y = Add(a, s)"),
        graph("r = Relu(x) s = Sin(x) a = Add(r, s) y = Add(x, a)"),
    ),
    "Relu of what is positive": (graph("s = Sigmoid(x) y = Relu(s)"), graph("y = Sigmoid(x)")),
    "shift before Softmax": (graph("a = Add(x, two) y = Softmax(a)"), graph("y = Softmax(x)")),
    "scale moved across a layer": (
        graph("a = Mul(x, two) y = MatMul(a, w)", w=W),
        graph("a = MatMul(x, w) y = Mul(a, two)", w=W),
    ),
    "scale folded into the next layer": (
        graph("a = Mul(x, b) y = MatMul(a, w)", w=W, b=B),
        graph("y = MatMul(x, w)", w=W * B[:, None]),
    ),
    "weight computed ahead": (
        graph("u = Mul(w, b) y = MatMul(x, u)", w=W, b=B),
        graph("y = MatMul(x, w)", w=W * B),
    ),
    "Gemm between reshapes": (
        tokens("p = MatMul(x, w) y = Add(p, b)", w=W, b=B),
        tokens(
            "r = Reshape(x, f) g = Gemm(r, w, b) s = Shape(x) y = Reshape(g, s)",
            w=W,
            b=B,
            f=[-1, 8],
        ),
    ),
    "Pad folded into Conv": (
        conv("p = Pad(x, pads) y = Conv(p, k)", k=K, pads=[0, 0, 1, 1] * 2),
        conv("y = Conv<pads=[1, 1, 1, 1]>(x, k)", k=K),
    ),
    **{
        f"BatchNorm folded into {op}": (
            conv(f"c = {op}(x, k) y = BatchNormalization(c, g, b, m, v)", k=kernel, **NORM),
            conv(f"y = {op}(x, k, b)", k=kernel * factor, b=NORM["b"] - NORM["m"] * FACTOR),
        )
        for op, kernel, factor in [
            ("Conv", K, FACTOR.reshape(4, 1, 1, 1)),
            ("ConvTranspose", K, FACTOR.reshape(1, 4, 1, 1)),
            ("ConvTranspose<group=2>", K[:, :2], FACTOR.reshape(2, 2, 1, 1).repeat(2, 0)),
        ]
    },
    "function inlined": (
        model(
            f"{ROWS} {{ a = local.Leak(x) y = local.Leak<slope=0.5>(a) }}",
            20,
            imports={"local": 1},
            functions='<domain: "local", opset_import: ["": 20]> '
            "Leak<slope: float = 0.25>(i) => (o) { o = LeakyRelu<alpha: float = @slope>(i) }",
        ),
        graph("a = LeakyRelu<alpha=0.25>(x) y = LeakyRelu<alpha=0.5>(a)"),
    ),
    "constant If resolved": (
        graph(
            "y = If(c) <then_branch = t() => (float[?, ?] a) { a = Relu(x) },"
            " else_branch = e() => (float[?, ?] b) { b = Neg(x) }>",
            c=True,
        ),
        graph("y = Relu(x)"),
    ),
}

BROKEN = {
    "operands swapped": (graph("r = Sin(x) y = Sub(x, r)"), graph("r = Sin(x) y = Sub(r, x)")),
    "another axis": (graph("y = Softmax(x)"), graph("y = Softmax<axis=0>(x)")),
    "meaning changed with the opset": (
        graph("y = Softmax<axis=1>(x)", TOKENS, 11),
        graph("y = Softmax<axis=1>(x)", TOKENS, 13),
    ),
    "Relu dropped": (graph("r = Relu(x) y = Neg(r)"), graph("y = Neg(x)")),
    "residual rewired": (
        graph("s = Sin(x) c = Cos(s) y = Add(c, x)"),
        graph("s = Sin(x) c = Cos(s) y = Add(c, s)"),
    ),
    "Transpose became Reshape": (
        tokens("y = Transpose<perm=[0, 2, 1]>(x)"),
        tokens("y = Reshape(x, s)", s=[0, 8, -1]),
    ),
    "layers swapped": (
        graph("a = MatMul(x, w) y = Add(a, b)", w=W, b=B),
        graph("a = Add(x, b) y = MatMul(a, w)", w=W, b=B),
    ),
}


def assert_every_node_is_on_one_line(report):
    found = report.graph
    assert found.kept + sum(line.removed for line in found.rewrites) == report.base.num_nodes
    assert found.kept + sum(line.added for line in found.rewrites) == report.candidate.num_nodes


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.parametrize("direction", [1, -1])
def test_a_sound_rewrite_passes_in_both_directions(name, direction):
    report = onnxdiff.compare(*SOUND[name][::direction])
    assert notices(report) == set()
    assert report.evidence.graph == "checked"
    assert_every_node_is_on_one_line(report)


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_rewrite_fails_with_a_counterexample(name):
    report = onnxdiff.compare(*BROKEN[name])
    assert notices(report) - {"portability.runtime-raised"} == {"graph.wrong"}
    assert "output `y`" in finding(report, "graph.wrong").message
    assert_every_node_is_on_one_line(report)


@pytest.mark.parametrize(
    ("base", "candidate"),
    [
        (graph("y = Clip(x, zero, big)", big=F(500)), graph("y = Relu(x)")),
        (
            graph("c = Greater(x, zero) y = Where(c, one, x)"),
            graph("c = GreaterOrEqual(x, zero) y = Where(c, one, x)"),
        ),
    ],
)
def test_the_search_for_a_witness_aims_at_the_rare_values_that_differ(base, candidate):
    assert rules_for(base, candidate) == {"graph.wrong"}


def test_a_probe_that_the_model_cannot_produce_is_no_failure():
    # The custom operator may well give only positive values.
    start = f"{ROWS} <float[n, 8] p> {{ p = custom.Positive(x) "
    base, candidate = (
        model(f"{start} {end} }}", imports={"custom": 1})
        for end in ("r = Abs(p) y = Neg(r)", "y = Neg(p)")
    )
    assert rules_for(base, candidate) == {"graph.different"}


def test_an_approximation_is_lossy_and_not_broken():
    assert rules_for(graph(GELU), graph('y = Gelu<approximate="tanh">(x)')) == {
        "graph.approximated"
    }


def test_repeats_are_counted_on_one_line(fixtures):
    report = onnxdiff.compare(fixtures / "base.onnx", fixtures / "sound.onnx")
    (line,) = report.graph.rewrites
    assert (line.title, line.status) == ("2 x Conv + BatchNormalization -> Conv", "equivalent")
    assert [(node.op, node.inputs) for node in line.before] == [
        ("Conv", []),
        ("BatchNormalization", [0]),
    ]


def test_a_fold_followed_by_quantization_is_explained(fixtures):
    report = onnxdiff.compare(fixtures / "base.onnx", fixtures / "quantized.onnx")
    assert notices(report) == {"precision.lossy"}
    assert report.weights.compared_fraction == 1
    assert all(t.agreement == "explained" and t.sqnr_db > 35 for t in report.weights.tensors)
    assert_every_node_is_on_one_line(report)


@pytest.mark.parametrize(("shape", "size"), [([1, -1, 8], "n=2"), ([-1, 128, 8], "t=7")])
def test_an_axis_frozen_by_a_constant_breaks_the_contract(shape, size):
    base = tokens("r = Relu(x) s = Shape(x) y = Reshape(r, s)")
    report = onnxdiff.compare(base, tokens("r = Relu(x) y = Reshape(r, s)", s=shape))
    assert notices(report) == {"contract.axis-frozen"}
    message = finding(report, "contract.axis-frozen").message
    assert "Reshape" in message
    assert size in message


def test_a_limit_beyond_the_probed_sizes_is_not_passed():
    limited = tokens("y = Slice(x, start, end, axis)", start=[0], end=[512], axis=[1])
    report = onnxdiff.compare(tokens("y = Identity(x)"), limited)
    assert report.verdict != "pass"
    assert "512" in report.findings[0].message


LOOP = (
    "y = Loop(count, go, x) <body = step(int64 i, bool c, float[n, 8] s) => (bool d, float[n, 8] t)"
    " {{ d = Identity(c) {} }}>"
)
BRANCH = (
    "m = ReduceSum<keepdims=0>(x) c = Greater(m, zero) y = If(c) <"
    "then_branch = t() => (float[n, 8] a) {{ {} }}, else_branch = e() => (float[n, 8] b) {{ {} }}>"
)


def looped(body):
    return graph(LOOP.format(body), count=3, go=True)


@pytest.mark.parametrize(
    ("base", "candidate", "verdict"),
    [
        (looped("t = Div(s, two)"), looped("u = Mul(half, s) t = Identity(u)"), "pass"),
        (looped("t = Add(s, x)"), looped("t = Add(s, s)"), "fail"),
        (looped("t = Sin(s)"), looped("t = Sin(x)"), "fail"),
        (
            graph(BRANCH.format("a = Div(x, two)", "b = Neg(x)")),
            graph(BRANCH.format("a = Mul(x, half)", "b = Neg(x)")),
            "pass",
        ),
        (
            graph(BRANCH.format("a = Sin(x)", "b = Neg(x)")),
            graph(BRANCH.format("a = Neg(x)", "b = Sin(x)")),
            "fail",
        ),
    ],
)
def test_subgraphs_are_aligned_and_verified(base, candidate, verdict):
    report = onnxdiff.compare(base, candidate)
    assert report.verdict == verdict
    assert_every_node_is_on_one_line(report)


@pytest.mark.parametrize(
    "node",
    [
        "custom.Op<table = float[2] {{1.0, {}}}>(x)",
        "custom.Op<gain = {}>(x)",
        "ai.onnx.ml.Binarizer<threshold = {}>(x)",
    ],
)
def test_an_opaque_operator_passes_only_unchanged(node):
    imports = {"custom": 1, "ai.onnx.ml": 3}
    base, candidate = (
        model(f"{ROWS} {{ y = {node.format(value)} }}", imports=imports) for value in (2.0, 2.5)
    )
    assert rules_for(base, base) == set()
    report = onnxdiff.compare(base, candidate)
    assert notices(report) == {"graph.unverified"}
    assert report.evidence.graph == "partial"


def test_two_random_draws_are_not_one():
    twice = graph("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)")
    assert rules_for(twice, twice) == set()
    assert rules_for(twice, graph("a = RandomNormalLike(x) y = Sub(a, a)")) == {"graph.unverified"}


HUGE = "(float[20000, 20000] x) => (float[?, ?] y)"


@pytest.mark.parametrize(("factor", "verdict"), [("half", "pass"), ("two", "warn")])
def test_a_region_of_huge_tensors_is_tried_on_small_ones(factor, verdict):
    base, candidate = graph("y = Div(x, two)", HUGE), graph(f"y = Mul(x, {factor})", HUGE)
    assert onnxdiff.compare(base, candidate).verdict == verdict


def test_a_huge_region_that_depends_on_positions_is_unverified():
    body = "a, b = Split<axis=1>(x, sizes) y = Concat<axis=1>(b, a)"
    report = onnxdiff.compare(graph("y = Identity(x)", HUGE), graph(body, HUGE, sizes=[19999, 1]))
    assert "work budget" in finding(report, "graph.unverified").message


def requantized(scale, zero, before="h = Identity(x)"):
    body = f"{before} q = QuantizeLinear(h, s, z) d = DequantizeLinear(q, s, z) y = Neg(d)"
    return graph(body, s=F(scale), z=np.uint8(zero))


def test_another_activation_scale_is_a_change_of_precision():
    assert rules_for(requantized(0.1, 0), requantized(0.1, 0)) == set()
    report = onnxdiff.compare(requantized(0.1, 0), requantized(0.01, 0))
    assert "[0, 25.5] -> [0, 2.55]" in finding(report, "precision.lossy").message


@pytest.mark.parametrize(("zero", "rules"), [(0, set()), (128, {"graph.different"})])
def test_a_relu_may_go_only_where_the_quantizer_clips_alike(zero, rules):
    found = rules_for(graph("h = Relu(x) y = Neg(h)"), requantized(0.1, zero))
    assert found == {"precision.lossy", *rules}


@pytest.mark.parametrize(("via", "rules"), [(10, {"precision.lossy"}), (11, set())])
def test_a_round_trip_through_another_float_type(via, rules):
    candidate = graph(f"a = Cast<to={via}>(x) b = Cast<to=1>(a) y = Neg(b)")
    assert rules_for(graph("y = Neg(x)"), candidate) == rules


@pytest.mark.parametrize(("factor", "verdict"), [(4, "pass"), (2, "fail"), (1, "fail")])
def test_an_embedding_scale_is_folded_into_its_table(factor, verdict):
    table, ports = normal(100, 16), "(int64[n, t] x) => (float[n, t, 16] y)"
    base = model(f"{ports} {{ g = Gather(e, x) y = Mul(g, s) }}", e=table, s=np.float32(4))
    report = onnxdiff.compare(base, model(f"{ports} {{ y = Gather(e, x) }}", e=table * factor))
    assert report.verdict == verdict


@pytest.mark.parametrize(("is_taken", "verdict"), [("Less", "pass"), ("GreaterOrEqual", "fail")])
def test_a_limit_on_a_size_that_has_a_floor_is_crossed(is_taken, verdict):
    """DeBERTa's buckets have this form. In one case the branch with the limit is never taken."""
    ports = "(float[n, t] x) => (float[n, t] y)"
    base = model(
        f"""{ports} {{ s = Shape<start=1>(x) t = Squeeze(s) steps = Range(zero, t, one)
            is_low = Less(steps, most) m = Where(is_low, floor, steps) near = LessOrEqual(m, most)
            on = {is_taken}(t, t) far = Not(near) both = And(on, far) f = Cast<to=1>(both)
            y = Add(x, f) }}""",
        floor=255,
        most=256,
        zero=0,
        one=1,
    )
    report = onnxdiff.compare(base, model(f"{ports} {{ y = Identity(x) }}"))
    assert report.verdict == verdict
