"""Sound changes that are easy to mistake for faults, and models that are not even valid."""

import numpy as np
import pytest
from models import model, normal, rules_for

import onnxdiff
from onnxdiff.differ.weights import likeness

F, H = np.float32, np.float16
ROWS = "(float[n, 8] x) => (float[?, ?] y)"
IMAGES = "(float[n, 4, 6, 6] x) => (float[?, ?, ?, ?] y)"
W, B, K = normal(8, 8), normal(8), normal(4, 4, 3, 3)
NORM = {"g": normal(4), "b": normal(4, seed=1), "m": normal(4, seed=2), "v": normal(4) ** 2 + 1}
FACTOR = NORM["g"] / np.sqrt(NORM["v"] + F(1e-5))
SHIFT = NORM["b"] - NORM["m"] * FACTOR
VENDOR = {"com.microsoft": 1}
LOSSY = {"precision.lossy", "portability.vendor-operator"}


def graph(body, ports=ROWS, opset=21, /, **weights):
    return model(f"{ports} {{ {body} }}", opset, **weights)


def errors(base, candidate):
    return {f.rule for f in onnxdiff.compare(base, candidate).findings if f.severity == "error"}


def int8(weight):
    scale = F(np.abs(weight).max() / 127)
    return np.round(weight / scale).astype(np.int8), scale


@pytest.mark.parametrize("stale", ["float[n, 10]", "float[n]", "float"])
def test_a_stale_output_declaration_that_is_corrected_breaks_no_caller(stale):
    base, candidate = (
        graph("y = MatMul(x, w)", f"(float[n, 8] x) => ({kind} y)", w=W)
        for kind in (stale, "float[n, 8]")
    )
    assert rules_for(base, candidate) == {"contract.output-redeclared"}


def test_a_scale_that_float16_flushes_on_a_dead_channel_is_no_error():
    ports, weight = "(float16[n, 8] x) => (float16[n, 8] y)", W.copy()
    weight[:, 3] = 3e-6
    scale = np.abs(weight).max(0) / 127
    codes = np.round(weight / scale).astype(np.int8)
    body = "w = DequantizeLinear<axis=1>(q, s) y = MatMul(x, w)"
    candidate = graph(body, ports, q=codes, s=scale.astype(H))
    assert errors(graph("y = MatMul(x, w)", ports, w=weight.astype(H)), candidate) == set()


@pytest.mark.parametrize(
    ("body", "sign"),
    [
        ("s = Sub(h, t)", 1),
        ("s = Sum(h, t)", -1),
        ("d = Shape(x) l = Gather(d, z) r = Range(z, l, o) g = Gather(t, r) s = Add(h, g)", -1),
    ],
)
def test_a_mask_that_became_infinite_is_a_warning_however_it_is_applied(body, sign):
    mask, ends = (
        np.triu(np.ones((8, 8), F), 1) * F(sign * 1e9),
        {"z": np.int64(0), "o": np.int64(1)},
    )
    ports = "(float[8, 8] x) => (float[8, 8] y)"
    with np.errstate(over="ignore"):
        half = mask.astype(H)
    base = graph(f"h = Identity(x) {body} y = Softmax(s)", ports, t=mask, **ends)
    cast = f"h = Cast<to=10>(x) {body} q = Softmax(s) y = Cast<to=1>(q)"
    assert errors(base, graph(cast, ports, t=half, **ends)) == set()


@pytest.mark.parametrize(
    ("layer", "ports", "weight", "shape"),
    [
        ("Conv", "(float[n, c, 6, 6] x) => (float[?, ?, ?, ?] y)", K, [-1, 4, 6, 6]),
        ("LayerNormalization", "(float[n, c] x) => (float[?, ?] y)", B, [-1, 8]),
    ],
)
def test_an_axis_that_the_bases_weights_already_fix_is_not_frozen(layer, ports, weight, shape):
    body = f"r = Reshape(x, d) y = {layer}(r, w)"
    base = graph(f"d = Shape(x) {body}", ports, w=weight)
    assert errors(base, graph(body, ports, w=weight, d=shape)) == set()


def test_a_channel_axis_that_is_declared_dynamic_gets_the_size_that_conv_needs():
    ports = "(float[n, channels, h, w] x) => (float[?, ?, ?, ?] y)"
    base = graph("p = Pad(x, pads) y = Conv(p, k)", ports, k=K, pads=[0, 0, 1, 1] * 2)
    assert rules_for(base, graph("y = Conv<pads=[1, 1, 1, 1]>(x, k)", ports, k=K)) == set()


def test_a_size_that_the_base_itself_rejects_is_no_reason_for_doubt():
    ports, pads = "(float[n, 4, h, w] x) => (float[?, ?, ?, ?] y)", [0, 0, 1, 1, 0, 0, 0, 0]
    body = "p = Pad(x, pads) c = Conv<strides=[2, 2]>(p, k) y = BatchNormalization(c, g, b, m, v)"
    folded = {"k": K * FACTOR[:, None, None, None], "b": SHIFT}
    base = graph(body, ports, k=K, pads=pads, **NORM)
    candidate = graph("y = Conv<strides=[2, 2], pads=[1, 1, 0, 0]>(x, k, b)", ports, **folded)
    assert rules_for(base, candidate) == set()


@pytest.mark.parametrize("rule", ["weights.changed", "graph.unverified"])
def test_qoperator_softmax_and_the_layer_after_it(rule):
    codes, scale = int8(W)
    candidate = graph(
        """q = QuantizeLinear(x, s, z)
        p = com.microsoft.QLinearSoftmax<axis=-1, opset=21>(q, s, z, ps, pz)
        m = QLinearMatMul(p, ps, pz, w, ws, wz, s, z) y = DequantizeLinear(m, s, z)""",
        imports=VENDOR,
        s=F(0.05),
        z=np.uint8(128),
        ps=F(1 / 256),
        pz=np.uint8(0),
        w=codes,
        ws=scale,
        wz=np.int8(0),
    )
    assert rule not in rules_for(graph("p = Softmax(x) y = MatMul(p, w)", w=W), candidate)


def test_codes_from_an_opaque_operator_do_not_make_the_next_weight_look_changed():
    codes, scale = int8(K)
    resize = 'Resize<mode="linear">'
    base = graph(f"r = {resize}(x, , up) y = Conv(r, k)", IMAGES, k=K, up=F([1, 1, 2, 2]))
    candidate = graph(
        f"""q = QuantizeLinear(x, s, z) r = {resize}(q, , up)
        c = QLinearConv(r, s, z, k, ks, kz, s, z) y = DequantizeLinear(c, s, z)""",
        IMAGES,
        s=F(0.05),
        z=np.uint8(128),
        up=F([1, 1, 2, 2]),
        k=codes,
        ks=scale,
        kz=np.int8(0),
    )
    assert "weights.changed" not in rules_for(base, candidate)


def test_a_cast_to_the_same_type_after_a_classifier_can_go():
    ports = "(float[n, 2] x) => (int64[n] y, float[n, 2] p)"
    layer = (
        "ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s=[0, 1], class_ids=[0], "
        "class_nodeids=[0], class_treeids=[0], class_weights=[1.0], nodes_falsenodeids=[0], "
        'nodes_featureids=[0], nodes_modes=["LEAF"], nodes_nodeids=[0], nodes_treeids=[0], '
        "nodes_truenodeids=[0], nodes_values=[0.0]>(x)"
    )
    ml = {"ai.onnx.ml": 1}
    base = graph(f"l, p = {layer} y = Cast<to=7>(l)", ports, imports=ml)
    assert rules_for(base, graph(f"y, p = {layer}", ports, imports=ml)) == set()


def test_batchnorm_folded_into_a_matmul_and_then_quantized():
    weight = normal(8, 4)
    codes, scale = int8(weight * FACTOR)
    base = graph("a = MatMul(x, w) y = BatchNormalization(a, g, b, m, v)", w=weight, **NORM)
    body = "w = DequantizeLinear(q, s) a = MatMul(x, w) y = Add(a, b)"
    assert rules_for(base, graph(body, q=codes, s=scale, b=SHIFT)) <= LOSSY


def test_pad_and_batchnorm_folded_into_a_conv_and_then_quantized():
    codes, scale = int8(K * FACTOR.reshape(4, 1, 1, 1))
    body = "p = Pad(x, pads) c = Conv(p, k) y = BatchNormalization(c, g, b, m, v)"
    base = graph(body, IMAGES, k=K, pads=[0, 0, 1, 1] * 2, **NORM)
    body = "k = DequantizeLinear(q, s) y = Conv<pads=[1, 1, 1, 1]>(x, k, b)"
    assert rules_for(base, graph(body, IMAGES, q=codes, s=scale, b=SHIFT)) <= LOSSY


def test_a_constant_folded_from_static_shapes_and_then_converted_is_a_weight():
    ports = "(float[2, 8] x) => (float[2, 8] y)"
    base = graph("s = Shape(x) e = Expand(b, s) y = Add(x, e)", ports, b=B)
    body = "h = Cast<to=10>(x) a = Add(h, e) y = Cast<to=1>(a)"
    assert rules_for(base, graph(body, ports, e=np.tile(B, (2, 1)).astype(H))) <= LOSSY


def test_a_last_node_can_go_while_something_else_is_rewritten():
    ports = "(float[n, 8] x) => (float[?, ?] y, float[?, ?] z)"
    kept = "h0 = Sin(x) " + " ".join(f"h{i + 1} = Sin(h{i})" for i in range(30))
    base = graph(f"{kept} y = Gemm(h30, w, b) z = Div(x, c)", ports, w=W, b=np.zeros(8, F), c=F(2))
    candidate = graph(f"{kept} y = Gemm(h30, w) z = Mul(x, c)", ports, w=W, c=F(0.5))
    assert rules_for(base, candidate) == set()


def test_a_scale_folded_into_a_conv_across_a_transpose():
    body = """c = Conv(x, k) t = Transpose<perm=[0, 2, 3, 1]>(c) m = Mul(t, g) a = Add(m, b)
        r = Relu(a) u = Transpose<perm=[0, 3, 1, 2]>(r) y = Conv(u, j)"""
    last, g, b = normal(4, 4, 1, 1), NORM["g"], NORM["b"]
    folded = K * g.reshape(4, 1, 1, 1)
    ports = "(float[n, channels, h, w] x) => (float[?, ?, ?, ?] y)"
    candidate = graph("c = Conv(x, k, b) r = Relu(c) y = Conv(r, j)", ports, k=folded, b=b, j=last)
    assert rules_for(graph(body, ports, k=K, g=g, b=b, j=last), candidate) == set()


def test_quantization_repeated_across_a_reshape_loses_nothing():
    def rounded(source, name):
        return f"{name}q = QuantizeLinear({source}, s, z) {name} = DequantizeLinear({name}q, s, z)"

    given = {"s": F(0.05), "z": np.int8(0)}
    base = graph(f"{rounded('x', 'a')} t = Transpose(a) y = Sin(t)", **given)
    body = f"{rounded('x', 'a')} t = Transpose(a) {rounded('t', 'b')} y = Sin(b)"
    assert rules_for(base, graph(body, **given)) == set()


def test_no_activation_goes_from_float16_to_float16():
    ports, weight = "(float16[n, 8] x) => (float16[n, 8] y)", W.astype(H)
    body = "a = Cast<to=1>(x) b = Cast<to=1>(w) c = MatMul(a, b) y = Cast<to=10>(c)"
    report = onnxdiff.compare(
        graph("y = MatMul(x, w)", ports, w=weight), graph(body, ports, w=weight)
    )
    assert not any("float16 to float16" in found.message for found in report.findings)


MALFORMED = {
    "no operand": (graph("y = Gather<axis=0>()"), graph("y = Relu(x)")),
    "axis is a list": (graph("y = Gather<axis=[0]>(x, i)", i=[0]), graph("y = Relu(x)")),
    "one output too many": (
        graph("s = Shape(x) y, z = ConstantOfShape(s)"),
        graph("y = Abs(x)"),
    ),
    "Slice axis out of range": (
        graph("y = Slice(x, z, o, a)", z=[0], o=[1], a=[9]),
        graph("y = Abs(x)"),
    ),
    "fill is text": (graph('s = Shape(x) y = ConstantOfShape<value="x">(s)'), graph("y = Relu(x)")),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_model_raises_nothing_unexpected(name):
    for pair in (MALFORMED[name], MALFORMED[name][::-1]):
        assert onnxdiff.compare(*pair).verdict != "pass"


@pytest.mark.parametrize(("stated", "is_wrong"), [([3, 3], False), ([2, 2], True)])
def test_a_fused_convs_kernel_shape_is_held_to_its_weight(stated, is_wrong):
    fused = f'y = com.microsoft.FusedConv<activation="Relu", kernel_shape={stated}>(x, k)'
    base = graph("c = Conv(x, k) y = Relu(c)", IMAGES, k=K)
    found = rules_for(base, graph(fused, IMAGES, imports=VENDOR, k=K))
    assert ("validity.shape-conflict" in found) == is_wrong


def test_the_search_for_packed_weights_is_near_linear(monkeypatch):
    calls, fingerprint = [], likeness.fingerprint
    monkeypatch.setattr(likeness, "fingerprint", lambda v: calls.append(1) or fingerprint(v))

    def chain(op, count, width):
        body = " ".join(f"h{i + 1} = c.{op}(h{i}, w{i})" for i in range(count))
        weights = {f"w{i}": normal(8, width, seed=i) for i in range(count)}
        return graph(f"h0 = Relu(x) {body} y = Neg(h{count})", imports={"c": 1}, **weights)

    onnxdiff.compare(chain("A", 100, 8), chain("B", 100, 24))
    assert len(calls) < 30 * 100


def test_sizes_at_which_the_base_would_pool_nothing_are_no_witness():
    """onnxruntime refuses the base there, so no caller can rely on them."""
    ports = "(float[1, 4, h, 6] x) => (float[?, ?, ?, ?] y)"
    body = "s = Slice(x, start, end, axis) p = GlobalAveragePool(s) y = Mul(s, p)"
    base, candidate = (graph(body, ports, start=[-3], end=[end], axis=[2]) for end in (99, 198))
    for found in onnxdiff.compare(base, candidate).findings:
        assert found.rule == "graph.unverified" or "not [1, 4, 0, 6]" not in found.message
    assert rules_for(base, candidate) & {"graph.different", "graph.unverified", "graph.wrong"}
