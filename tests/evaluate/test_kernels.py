"""Trust is earned here: each kernel must match onnxruntime at every version of its operator."""

import contextlib
import random
import subprocess
import sys
from collections import Counter, defaultdict

import numpy as np
import onnxruntime
import pytest
from models import model
from onnx import TensorProto, checker, defs, helper, numpy_helper
from operator_cases import CASES, COORDINATES, REJECTED, case, empty, f, r
from operator_variants import variants

from onnxdiff.evaluate.kernels import (
    catalogue,
    fusions,
    is_trusted,
    kernel,
    node_proto,
    trust,
)
from onnxdiff.evaluate.kernels.signatures import signature
from onnxdiff.inspection import runtimes, schemas
from onnxdiff.inspection.graph import attribute_value
from onnxdiff.ir.canonical import canonical
from onnxdiff.ir.refusals import DeclinedError, RejectedError

NOT_ON_CPUS = {
    f"com.microsoft::{op}" for op in [*fusions.FOR_GPUS, "PositionBias", "ProjectedAttention"]
}
NEWEST = runtimes.RELEASES[-1].opset
TOO_NEW = {op for op in ["CumProd"] if not schemas.schema(op, NEWEST)}  # for the installed onnx
OPS = sorted({key.partition("-")[0] for key in catalogue.KERNELS} - NOT_ON_CPUS - TOO_NEW)

# onnxruntime has no kernel for these versions, which only add types to the one before.
NO_KERNEL = {
    ("DequantizeLinear", 28),
    ("QuantizeLinear", 28),
    ("RoiAlign", 22),
    ("GlobalLpPool", 22),
}

SESSION = onnxruntime.SessionOptions()
SESSION.log_severity_level, SESSION.intra_op_num_threads = 4, 1
SESSION.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL


def opsets(op):
    """One opset for each version of the operator that may be trusted."""
    if "::" in op:
        return [1]
    found = {s.since_version: s for v in range(7, NEWEST + 1) if (s := schemas.schema(op, v))}
    versions = [max(version, 7) for version, schema in found.items() if not schema.deprecated]
    early = [7] if op in runtimes.ONNXRUNTIME_AT_ANY_OPSET or not found else []
    return [v for v in early + versions if (op, v) not in NO_KERNEL]


def written_for(case, opset):
    """The case's node and operands at `opset`, or None if it needs a later one."""
    operands, attributes = list(case.operands), dict(case.attributes)
    if opset not in case.opsets and "::" not in case.op:
        return None
    if schema := schemas.schema(case.op, opset):
        for position in range(len(operands) - 1, schema.max_input - 1, -1):
            name = defs.get_schema(case.op, min(NEWEST, case.opsets[-1])).inputs[position].name
            name = {"K": "k", "constant_value": "value"}.get(name, name)
            if (value := operands.pop()) is not None:
                if value.ndim > 1 or (name == "k" and value.size != 1):
                    return None
                attributes[name] = value.item() if name == "k" else value.tolist()
        if not (attributes.keys() <= schema.attributes.keys() and takes(schema, operands)):
            return None
    domain, _, op_type = case.op.rpartition("::")
    inputs = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    node = helper.make_node(op_type, inputs, [f"y{i}" for i in range(case.outputs)], domain=domain)
    for name, value in attributes.items():
        value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        kind = 7 if type(value) is list and not value else None
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return node, operands


def takes(schema, operands):
    names = {"float32": "float", "float64": "double"}
    return all(
        x is None
        or x.dtype == object
        or f"tensor({names.get(x.dtype.name, x.dtype.name)})"
        in schemas.allowed_types(schema, formal)
        for formal, x in zip(schema.inputs, operands, strict=False)
    )


def declared_as(name, x):
    if x.dtype == object:
        return helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)


def by_onnxruntime(node, opset, operands):
    feeds = {name: x for name, x in zip(node.input, operands, strict=True) if name}
    inputs = [declared_as(name, x) for name, x in feeds.items()]
    feeds = {name: list(x) if x.dtype == object else x for name, x in feeds.items()}
    outputs = list(map(helper.make_empty_tensor_value_info, node.output))
    if node.op_type == "MultiHeadAttention":  # the type of its last output is free
        outputs = [declared_as(name, operands[0]) for name in node.output]
    imports = [helper.make_opsetid(*entry) for entry in {"": 17, node.domain: opset}.items()]
    graph = helper.make_graph([node], "graph", inputs, outputs)
    model = helper.make_model(graph, ir_version=10, opset_imports=imports)
    session = onnxruntime.InferenceSession(model.SerializeToString(), SESSION)
    results = session.run(None, feeds)
    has_room = node.op_type == "GroupQueryAttention" and results[2:] and "x3" in feeds
    return in_place(session, feeds) if has_room and results[1].size == feeds["x3"].size else results


def in_place(session, feeds):
    """With the caches bound as both past and present."""
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy()) for name, x in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    shared = {"y1": values["x3"], "y2": values["x4"]}
    for name in (output.name for output in session.get_outputs()):
        if name in shared:
            binding.bind_ortvalue_output(name, shared[name])
        else:
            binding.bind_output(name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def canonical_form(op, node, opset, operands):
    attributes = {a.name: attribute_value(a, a.name) for a in node.attribute}
    if op == "ConstantOfShape":
        value = numpy_helper.to_array(node.attribute[0].t) if attributes else f(0)
        attributes, operands = {}, [*operands, value]
    form = canonical(op, opset, attributes, len(node.output))
    placed = dict(enumerate(operands)) | form.operands
    return form, [placed.get(position) for position in range(max(placed, default=-1) + 1)]


def by_kernel(op, node, opset, operands):
    form, operands = canonical_form(op, node, opset, operands)
    assert is_trusted(op, form.opset, form.attributes)
    frozen = [None if x is None else np.broadcast_to(x, x.shape) for x in operands]  # read-only
    return kernel(op, form.opset, form.attributes, len(node.output))(frozen)


def assert_same(ours, theirs, note="", tolerance=2e-5):
    for actual, expected in zip(ours, theirs, strict=True):
        assert type(actual) is np.ndarray, note
        if isinstance(expected, list):
            assert actual.dtype == object, note
            assert_same(actual, expected, note)
            continue
        margin = tolerance if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, expected, margin, margin, err_msg=note, strict=True)


def outcome(op, node, opset, operands, tolerance=2e-5):
    """Holds the kernel to onnxruntime, in whatever it claims."""
    note = f"opset {opset}, {node}, {[getattr(x, 'shape', None) for x in operands]}"
    try:
        ours = by_kernel(op, node, opset, operands)
    except DeclinedError:
        return "declined"
    except RejectedError as error:
        with contextlib.suppress(Exception):
            by_onnxruntime(node, opset, operands)
            pytest.fail(f"onnxruntime takes {note}, though {error}")
        return "rejected"
    assert_same(ours, by_onnxruntime(node, opset, operands), note, tolerance)
    return "same"


def runs(cases, op):
    return [
        (opset, *written)
        for case in cases
        if case.op == op
        for opset in opsets(op)
        if (written := written_for(case, opset))
    ]


@pytest.mark.parametrize("op", OPS)
def test_every_version_matches_onnxruntime(op):
    for opset, node, operands in (found := runs(CASES, op)):
        note = f"opset {opset}, {helper.printable_node(node)}"
        assert_same(
            by_kernel(op, node, opset, operands), by_onnxruntime(node, opset, operands), note
        )
    assert {opset for opset, *_ in found} == set(opsets(op)) != set()


@pytest.mark.parametrize("op", sorted({case.op for case in REJECTED}))
def test_operands_that_onnxruntime_rejects_raise(op):
    for opset, node, operands in runs(REJECTED, op):
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            by_onnxruntime(node, opset, operands)
        with pytest.raises(RejectedError):
            by_kernel(op, node, opset, operands)


def random_cases(rounds):
    """Sizes and options whose corners are too many to list."""
    cases, pick, number = [], (source := random.Random(0)).choice, source.randint
    for _ in range(rounds):
        x, taps = r(1, 2, number(1, 12), number(1, 8)), (number(1, 4), number(1, 4))
        pads = tuple(number(0, size - 1) for size in taps * 2)
        padding = [{"auto_pad": name} for name in ("VALID", "SAME_UPPER", "SAME_LOWER")]
        padding += [{"pads": pads}, {"pads": pads, "dilations": (number(1, 2), 2)}]
        window = {"strides": (number(1, 3), number(1, 3)), **pick(padding), "into": cases}
        case("Conv ConvTranspose", x, r(2, 2, *taps), **window)
        window |= {"kernel_shape": taps, **pick([{}, {"ceil_mode": 1}])}
        case("MaxPool", x, **window)
        case("AveragePool", x, count_include_pad=number(0, 1), **window)
        scales = f(1, 1, *source.sample([0.3, 1 / 3, 0.5, 0.6, 1, 1.01, 1.5, 2, 2.2, 7], 2))
        target = pick([[scales], [empty, [1, 2, number(1, 40), number(1, 20)]]])
        how = {name: pick(trust.ONLY["Resize"][name]) for name in ("mode", "nearest_mode")}
        how["coordinate_transformation_mode"] = pick(COORDINATES)
        case("Resize", x, empty, *target, since=11, into=cases, **how)
        case("Resize", x, scales, until=10, mode=pick(["nearest", "linear"]), into=cases)
        start, end, step = number(-9, 9), number(-9, 9), pick([-2, -1, 1, 2])
        case("Slice", x, [start], [end], [-1], [step], into=cases)
        pads, mode = [0, 0, 0, number(-3, 5), 0, 0, 1, number(-3, 5)], pick(["edge", "reflect"])
        case("Pad", x, pads, mode=pick(["constant", mode]), since=13, until=18, into=cases)
    return cases


def test_random_sizes_match_onnxruntime_or_are_declined():
    cases, compared = random_cases(100), 0
    for op in {found.op for found in cases}:
        for opset, node, operands in runs(cases, op):
            compared += outcome(op, node, opset, operands) == "same"
    assert compared > 2000


def test_cases_with_one_thing_changed_are_computed_or_refused_as_by_onnxruntime():
    outcomes = Counter()
    for op in OPS:
        changed = [variant for found in CASES if found.op == op for variant in variants(found)]
        count = 200 if "Attention" in op else 15
        for variant in random.Random(0).sample(changed, min(count, len(changed))):
            opset = 24 if op == "Attention" else min(opsets(op)[-1], variant.opsets[-1])
            if written := written_for(variant, opset):
                node, operands = written
                form, _ = canonical_form(op, node, opset, operands)
                spelled = {attribute.name for attribute in node.attribute}
                is_whole = form.operands or spelled <= form.attributes.keys()
                if is_whole and is_trusted(op, form.opset, form.attributes):
                    outcomes[outcome(op, node, opset, operands, tolerance=2e-3)] += 1
    assert min(outcomes["same"], outcomes["rejected"]) > 3 * outcomes["declined"]


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "complaint"),
    [
        ("SkipLayerNormalization", [r(2, 4), r(2, 4), r(1, 1, 4)], {}, "gamma has rank 3"),
        ("MultiHeadAttention", [r(1, 2, 8)] * 3, {"num_heads": 3}, "num_heads is 3"),
        ("MultiHeadAttention", [r(1, 2, 8)] * 3, {}, "attribute num_heads is missing"),
        ("BiasGelu", [r(2, 4), None], {}, "operand bias is missing"),
    ],
)
def test_a_rejection_names_what_is_wrong(op, operands, attributes, complaint):
    with pytest.raises(RejectedError, match=complaint):
        kernel(f"com.microsoft::{op}", 1, attributes, 1)(operands)


def test_a_fault_in_a_kernel_is_no_refusal(monkeypatch):
    monkeypatch.setitem(catalogue.KERNELS, "Relu", lambda x: x.reshape(5))
    with pytest.raises(ValueError, match="reshape"):
        kernel("Relu", 29, {}, 1)([r(4)])


def test_projected_attention_is_attention_after_its_projection():
    for _, node, (x, w, *rest) in runs(CASES, op := "com.microsoft::Attention"):
        attributes = canonical_form(op, node, 1, [x])[0].attributes
        sizes = attributes.get("qkv_hidden_sizes", [8, 8])
        parts = np.split(x @ w + (rest[0] if rest else 0), np.cumsum(sizes[:2]), 2)
        assert is_trusted("com.microsoft::ProjectedAttention", 1, attributes)
        run = kernel("com.microsoft::ProjectedAttention", 1, attributes, len(node.output))
        assert_same(run([*parts, *rest[1:]]), by_onnxruntime(node, 1, [x, w, *rest]))


SPLIT_GELU = "s = Add(a, b) l, r = Split<axis=2, num_outputs=2>(s) g = Gelu(r) y = Mul(l, g)"
GROUPS = "GroupNormalization<num_groups=2, epsilon=0.1>"


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "primitives"),
    [
        ("BiasAdd", [r(2, 3, 4), r(4), -r(2, 3, 4) / 2], {}, "y = Sum(a, b, c)"),
        ("BiasSplitGelu", [r(2, 3, 4), r(4)], {}, SPLIT_GELU),
        (
            "GemmFastGelu",
            [r(2, 3), r(3, 4), r(4)],
            {},
            'p = Gemm(a, b, c) y = Gelu<approximate="tanh">(p)',
        ),
        (
            "GroupNorm",
            [r(2, 4, 3, 3), r(4), -r(4)],
            {"groups": 2, "activation": 0, "channels_last": 0, "epsilon": 0.1},
            f"y = {GROUPS}(a, b, c)",
        ),
        (
            "GroupNorm",
            [r(2, 3, 3, 4), r(4), -r(4)],
            {"groups": 2, "activation": 1, "epsilon": 0.1},
            f"t = Transpose<perm=[0, 3, 1, 2]>(a) n = {GROUPS}(t, b, c) s = Sigmoid(n)"
            " m = Mul(n, s) y = Transpose<perm=[0, 2, 3, 1]>(m)",
        ),
    ],
)
def test_fusions_for_gpus_match_their_primitives(op, operands, attributes, primitives):
    weights = dict(zip("abc", operands, strict=False))
    proto = model(f"() => (float[] y) {{ {primitives} }}", opset=21, **weights)
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), SESSION).run(None, {})
    assert is_trusted(f"com.microsoft::{op}", 1, attributes)
    assert_same(kernel(f"com.microsoft::{op}", 1, attributes, 1)(operands), expected)


@pytest.mark.parametrize("op", OPS)
def test_every_trusted_attribute_has_cases(op):
    seen, given, declared = defaultdict(set), set(), set()
    for opset, node, operands in runs(CASES, op):
        form, _ = canonical_form(op, node, opset, operands)
        given.update(attribute.name for attribute in node.attribute)
        declared.update(signature(op, form.opset).attributes)
        for name, value in form.attributes.items():
            seen[name].add(value)
    choices = {name: only for name, only in trust.ONLY.get(op, {}).items() if name in declared}
    assert declared - choices.keys() <= given
    assert {name: seen[name] for name in choices} == {k: set(v) for k, v in choices.items()}


@pytest.mark.parametrize("op", [op for op in OPS if "::" not in op and schemas.schema(op, NEWEST)])
def test_a_canonical_node_is_valid_at_its_opset(op):
    for opset, node, operands in runs(CASES, op):
        form, operands = canonical_form(op, node, opset, operands)
        inputs = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
        proto = node_proto(op, form.opset, form.attributes, inputs, node.output)
        context = checker.C.CheckerContext()
        context.ir_version, context.opset_imports = 10, {"": form.opset}
        checker.check_node(proto, context)


def test_an_empty_list_takes_its_type_from_the_schema():
    (attribute,) = node_proto("LSTM", 29, {"activation_alpha": ()}, ["x"], ["y"]).attribute
    assert attribute.type == attribute.FLOATS


def test_split_states_its_number_of_outputs_only_without_sizes():
    (attribute,) = node_proto("Split", 29, {}, ["x", ""], ["a", "b"]).attribute
    assert (attribute.name, attribute.i) == ("num_outputs", 2)
    assert not node_proto("Split", 29, {}, ["x", "sizes"], ["a", "b"]).attribute


@pytest.mark.parametrize(
    ("op", "opset", "attributes", "outputs"),
    [
        ("Add", 6, {}, 1),
        ("Gelu", 17, {}, 1),
        ("Relu", 17, {"unheard_of": 1}, 1),
        ("Cast", 17, {"to": 8}, 1),
        ("BatchNormalization", 7, {"spatial": 0}, 1),
        ("GroupNormalization", 18, {"num_groups": 2}, 1),
        ("MaxPool", 12, {"auto_pad": b"SAME_UPPER", "dilations": (2, 2)}, 1),
        ("LSTM", 14, {"layout": 1}, 1),
        ("LeakyRelu", 16, {"alpha": 1}, 1),
        ("com.microsoft::Attention", 1, {"past_present_share_buffer": 1}, 1),
        ("com.microsoft::EmbedLayerNormalization", 1, {}, 2),
        ("com.microsoft::Gelu", 2, {}, 1),
        ("custom::Relu", 29, {}, 1),
    ],
)
def test_what_no_case_covers_is_untrusted(op, opset, attributes, outputs):
    form = canonical(op, opset, attributes, outputs)
    assert not is_trusted(op, form.opset, form.attributes)


def test_a_batch_normalization_that_trains_by_its_number_of_outputs_is_declined():
    form = canonical("BatchNormalization", 9, {}, 5)
    run = kernel("BatchNormalization", form.opset, form.attributes, 5)
    with pytest.raises(DeclinedError, match="more outputs"):
        run([r(3, 4), *[r(4) ** 2] * 4])


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Concat", [r(2, 3), r(5, 0)], {"axis": 1}),
        ("Gemm", [r(3), r(3, 4)], {}),
        ("Expand", [r(3, 1), np.array([[3, 2]])], {}),
    ],
)
def test_operands_that_only_onnxruntime_takes_are_declined_and_not_rejected(
    op, operands, attributes
):
    node = helper.make_node(op, [f"x{i}" for i in range(len(operands))], ["y"], **attributes)
    assert by_onnxruntime(node, 13, operands)
    with pytest.raises(DeclinedError):
        by_kernel(op, node, 13, operands)


def test_a_surplus_operand_is_not_written_to():
    x = np.ones(2, np.float32)
    with pytest.raises(DeclinedError, match="number of operands"):
        kernel("Add", 29, {}, 1)([x, x, x])


def test_kernels_do_not_import_the_reference():
    code = """if True:
        import sys, numpy
        from onnxdiff.evaluate.kernels import is_trusted, kernel, node_proto
        assert is_trusted("LSTM", 29, {}) and node_proto("LSTM", 29, {}, [], [])
        kernel("Erf", 29, {}, 1)([numpy.ones(1)])
        assert "onnx.reference" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_product_too_large_to_hold_is_declined():
    rows = np.broadcast_to(np.float32(0), (64, 100_000, 8))
    with pytest.raises(DeclinedError, match="too large"):
        kernel("com.microsoft::FusedMatMul", 1, {"transB": 1}, 1)([rows, rows])
