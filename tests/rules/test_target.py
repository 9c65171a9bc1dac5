import msgspec
import numpy as np
import pytest
from models import finding, model, normal, notices, saved
from target_tables import examples, probes

import onnxdiff
from onnxdiff.targets import demands
from onnxdiff.targets.table import target_named


@pytest.fixture
def under(tmp_path):
    def compare(policy, base, candidate=None, **options):
        (tmp_path / "policy.toml").write_text(policy)
        options = {"quick": True, "policy": tmp_path / "policy.toml", **options}
        return onnxdiff.compare(base, candidate or base, **options)

    return compare


def on(target, base, candidate=None):
    return onnxdiff.compare(base, candidate or base, quick=True, target=[target])


def plain(body="y = Relu(x)", opset=15, ir_version=8, imports=None, **weights):
    text = f"(float[2, 2] x) => (float[2, 2] y) {{ {body} }}"
    return model(text, opset, ir_version, imports, **weights)


def vendor(op):
    return plain(f"y = com.microsoft.{op}(x)", imports={"com.microsoft": 1, "never.used": 1})


def nbits(bits):
    proto = probes.matmul_nbits(bits)
    proto.graph.output[0].type.tensor_type.shape.dim.add(dim_value=1)
    proto.graph.output[0].type.tensor_type.shape.dim.add(dim_value=8)
    return proto


@pytest.mark.parametrize(
    ("policy", "versions", "beyond"),
    [
        ("target = 'onnxruntime 1.17'", {"opset": 20, "ir_version": 9}, []),
        ("target = 'onnxruntime 1.16.3'", {"opset": 20, "ir_version": 9}, ["ai.onnx"]),
        ("target = 'onnxruntime 1.17'", {"opset": 20, "ir_version": 10}, ["ir_version"]),
        ("target = 'onnxruntime 1.20'", {"imports": {"ai.onnx.ml": 5}}, []),
        ("target = 'onnxruntime 1.17'", {"imports": {"ai.onnx.ml": 5}}, ["ai.onnx.ml"]),
        ("target = 'onnxruntime 1.9'", {}, []),
        ("target = 'onnxruntime-cuda 1.23'", {"opset": 24}, ["ai.onnx"]),
        ("max-opset = 14", {}, ["ai.onnx"]),
    ],
)
def test_versions_beyond_the_target(under, policy, versions, beyond):
    report = under(policy, plain(**versions))
    assert [subject for f in report.findings for subject in f.subjects] == beyond
    assert notices(report) == ({"target.version"} if beyond else set())


@pytest.mark.parametrize(
    ("release", "op", "expected"),
    [
        ("1.16", "Gelu", set()),
        ("1.12", "Gelu", {"target.operator-unknown"}),
        ("1.12", "GatherBlockQuantized", {"target.operator"}),
        ("1.19", "GatherBlockQuantized", {"target.operator"}),
        ("1.20", "Invented", {"target.operator"}),
    ],
)
def test_operators_beyond_the_target(release, op, expected):
    assert notices(on(f"onnxruntime {release}", vendor(op))) == expected


@pytest.mark.parametrize(("bits", "last", "first"), [(8, "1.21", "1.22"), (2, "1.23", "1.24")])
def test_weights_of_other_widths_name_the_release_that_takes_them(bits, last, first):
    report = on(f"onnxruntime {last}", nbits(4), nbits(bits))
    assert f"`bits={bits}` before {first}" in finding(report, "target.operator").message
    (row,) = report.targets
    assert (row.base.outcome, row.candidate.outcome) == ("runs", "does_not_load")
    assert row.candidate.obstacles[0].nodes == ["y0"]
    assert not notices(on(f"onnxruntime {first}", nbits(4), nbits(bits)))


def test_each_of_several_targets_is_judged(under):
    report = under("target = ['onnxruntime', 'tensorrt', 'onnxruntime']", plain(), vendor("Gelu"))
    assert [row.candidate.outcome for row in report.targets] == ["runs", "does_not_load"]
    assert notices(report) == {"target.unconfirmed"}
    assert "operators.md" in finding(report, "target.unconfirmed").message


def test_a_snapshot_has_no_column_of_its_own(tmp_path):
    (tmp_path / "base.json").write_bytes(msgspec.json.encode(on("openvino", nbits(4)).base))
    report = onnxdiff.compare(tmp_path / "base.json", nbits(8), target=["onnxruntime 1.20"])
    assert report.targets[0].base is None
    assert "target.operator" in notices(report)


def quantized(kind, zero):
    body = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    return plain(body, s=np.float32(0.1), z=kind(zero))


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        (quantized(np.int8, 0), None),
        (quantized(np.int8, 3), "must be symmetric"),
        (quantized(np.uint8, 0), "`DequantizeLinear` has no kernel for uint8"),
        (plain("a = Cast<to = 5>(x) y = Cast<to = 1>(a)"), "no kernel for int16"),
        (plain("y, i = TopK<sorted = 0>(x, k)", k=np.array([2])), "`sorted=0`"),
        (plain(opset=25, ir_version=10), "opset 25 (at most 24)"),
        (plain(opset=8), "opset 8 (at least 9)"),
    ],
)
def test_tensorrt_goes_by_its_list_and_only_warns(candidate, cause):
    report = on("tensorrt", candidate)
    assert notices(report) == ({"target.unconfirmed"} if cause else set())
    assert not cause or cause in finding(report, "target.unconfirmed").message


DYNAMIC = """q{0}, s{0}, z{0} = DynamicQuantizeLinear(x{0}) m{0} = MatMulInteger(q{0}, w, z{0})
    f{0} = Cast<to = 1>(m{0}) x{1} = Tanh(f{0}) """


@pytest.mark.parametrize("target", ["onnxruntime-cuda", "onnxruntime-webgpu"])
def test_nodes_that_fall_back_are_counted_in_pieces(target):
    body = f"x0 = Relu(x) {DYNAMIC.format(0, 1)} {DYNAMIC.format(1, 2)} y = Relu(x2)"
    candidate = plain(body, w=np.ones((2, 2), np.int8))
    report = on(target, plain(), candidate)
    fit = report.targets[0].candidate
    assert (fit.outcome, fit.cpu_nodes, fit.cpu_pieces) == ("falls_back", 4, 2)
    assert "4 nodes in 2 pieces" in finding(report, "target.fallback").message
    assert not notices(on(target, candidate))


def test_constants_and_shapes_do_not_fall_back():
    body = (
        "d = Det(w) n = Shape(x) b = BitwiseNot(n) f = Cast<to = 1>(b) a = Mul(x, d) y = Add(a, f)"
    )
    report = on("onnxruntime-webgpu", plain(body, opset=18, w=normal(2, 2)))
    assert report.targets[0].candidate.outcome == "runs"


def test_a_gpu_build_refuses_what_its_cpu_lacks_too():
    proto = model("(int16[2] x) => (int16[2] y) { y = Relu(x) }", opset=18)
    assert notices(on("onnxruntime-cuda", proto)) == {"target.unconfirmed"}


def test_webassembly_cannot_address_more_than_four_gigabytes():
    profile, web = on("onnxruntime-web", plain()).candidate, target_named("onnxruntime-web")
    assert not list(demands.memory(web, profile))
    (found,) = demands.memory(web, msgspec.structs.replace(profile, total_size_bytes=5 * 10**9))
    assert "5.0 GB do not fit in the 4.3 GB" in found.reason


def test_a_fault_of_some_releases_is_a_warning_that_names_the_last(tmp_path):
    path = saved(examples.EXAMPLES["half-normalizations"], tmp_path / "half.onnx")
    assert (
        "float16, up to 1.27" in finding(on("onnxruntime 1.24", path), "target.unconfirmed").message
    )
    assert not notices(on("onnxruntime 1.22", path)) | notices(on("onnxruntime 1.28", path))


def test_a_flaw_of_the_base_is_no_excuse():
    broken = plain("y = Add(x, w)", w=np.ones(2, np.float64))
    assert "target.invalid" in notices(on("onnxruntime", broken))
    assert notices(on("onnxruntime", plain(), broken)) == {"validity.type-conflict"}
    alone = onnxdiff.compare(plain(), broken, target=["onnxruntime"], select=["target"])
    assert notices(alone) == {"target.invalid"}


def test_a_custom_operator_is_in_doubt_until_its_domain_is_allowed(under):
    custom = plain("y = own.F(x)", imports={"own": 1})
    assert notices(on("onnxruntime", custom)) == {"target.operator-unknown"}
    assert notices(on("onnxruntime", plain(), custom)) == {"portability.custom-operator"}
    report = under("target = 'onnxruntime'\nallowed-domains = ['own']", plain(), custom)
    assert (notices(report), report.targets[0].candidate.outcome) == (set(), "runs")


def test_domains_are_judged_by_use(under):
    assert under("allowed-domains = ['com.microsoft']", vendor("Gelu")).findings == []
    report = under("allowed-domains = []", vendor("Gelu"))
    assert finding(report, "target.domain").subjects == ["com.microsoft::Gelu"]
    assert under("allowed-domains = []", plain()).findings == []


def test_a_policy_that_settles_portability_quiets_it(under):
    raised, tied = "portability.runtime-raised", "portability.vendor-operator"
    pair = plain(opset=13, ir_version=7), vendor("Gelu")
    assert notices(under("", *pair)) == {raised, tied}
    assert notices(under("target = 'onnxruntime 1.17'", *pair)) == set()
    assert notices(under("allowed-domains = ['com.microsoft']", *pair)) == {raised}
    unjudged = under("target = 'onnxruntime 1.6'", *pair, select=["portability"])
    assert notices(unjudged) == {raised, tied}


def test_only_onnxruntime_answers_what_is_off_spec():
    early = plain("y = LayerNormalization(x, g)", g=np.ones(2, np.float32))
    assert not notices(on("onnxruntime", plain(), early))
    assert "validity.off-spec" in notices(on("openvino", plain(), early))


def test_no_target_answers_a_tie_to_one_cpu():
    blocked = plain("y = com.microsoft.nchwc.ReorderInput(x)", imports={"com.microsoft.nchwc": 1})
    assert notices(on("onnxruntime", plain(), blocked)) == {"portability.hardware-operator"}
    assert notices(on("onnxruntime-web", plain(), blocked)) == {"target.operator"}


def test_an_allowed_domain_does_not_excuse_a_lost_function(under):
    text, imports = "(float[2] x) => (float[2] y) { y = own.F(x) }", {"own": 1}
    body = '<domain: "own", opset_import: ["": 17]> F (a) => (b) { b = Relu(a) }'
    pair = model(text, imports=imports, functions=body), model(text, imports=imports)
    assert "portability.custom-operator" in notices(under("allowed-domains = ['own']", *pair))
    assert finding(on("openvino", pair[0]), "target.operator").subjects == ["local-function"]


def test_a_newer_vendor_operator_raises_the_runtime(under):
    policy = "allowed-domains = ['com.microsoft']"
    report = under(policy, vendor("Gelu"), vendor("GatherBlockQuantized"))
    assert finding(report, "portability.runtime-raised").message == (
        "Raised: `com.microsoft::GatherBlockQuantized` (added in 1.20). The candidate needs "
        "onnxruntime 1.20; the base loads on onnxruntime 1.16."
    )
    assert "onnxruntime 1.16+ -> 1.20+" in onnxdiff.render(report)
    assert not notices(under(policy, vendor("Gelu"), vendor("FastGelu")))
