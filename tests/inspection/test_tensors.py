"""Every element type, in every form that it can be stored in, reads back as it was written."""

import random

import numpy as np
import onnx
import pytest
from models import model, normal, saved, typed
from onnx import TensorProto, helper, numpy_helper

import onnxdiff
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import tile_shape, tiles, whole
from onnxdiff.sources.file import ModelFile

CODES = sorted(helper.get_all_tensor_dtypes() - {TensorProto.STRING})
EMPTY = "(float x) => (float y) { y = Relu(x) }"
SIZES = {"scalar": (), "empty": (3, 0), "small": (3, 5, 3), "large": (7, 41, 33)}


def opened(proto, folder, **options):
    return Model(ModelFile(saved(proto, folder / "m.onnx", **options)))


def any_values(kind, shape):
    """Random bit patterns, so that negative numbers, infinities and subnormals occur."""
    size = int(np.prod(shape)) * kind.numpy.itemsize
    top = 2 if kind is dtypes.BOOL else 1 << min(kind.bits, 8)
    codes = np.random.default_rng(kind.code).integers(0, top, size, np.uint8)
    return codes.view(kind.numpy).reshape(shape)


def in_typed_field(array):
    """As `typed`, but bit for bit: onnx's helper saturates and rounds narrow floats."""
    kind = dtypes.of_array(array)
    tensor = TensorProto(data_type=kind.code, dims=array.shape)
    field = helper.tensor_dtype_to_field(kind.code)
    if kind.bits in (2, 4):
        entries = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)
    elif kind.is_float and kind.bits < 32:
        entries = array.reshape(-1).view(f"u{array.itemsize}")
    elif "COMPLEX" in kind.name:
        entries = array.reshape(-1).view(array.real.dtype)
    else:
        entries = array.reshape(-1).view(np.uint8) if kind is dtypes.BOOL else array.reshape(-1)
    getattr(tensor, field).extend(entries.tolist())
    return tensor


def boxes(shape):
    source = random.Random(0)
    yield whole(shape)
    for _ in range(12):
        spans = [sorted([source.randint(0, size), source.randint(0, size)]) for size in shape]
        yield tuple(
            slice(*source.choice([span, (0, n)])) for span, n in zip(spans, shape, strict=True)
        )


def assert_reads_as(tensor, expected):
    assert tensor.shape == expected.shape
    with np.errstate(invalid="ignore"):
        expected = expected.astype(tensor.dtype.computed_as)
    for box in boxes(expected.shape):
        np.testing.assert_array_equal(tensor.read(box), expected[(*box, ...)], strict=True)


def assert_adds_up(profile, most_graph_bytes=2000):
    parts = profile.weight_bytes + profile.graph_bytes + profile.other_bytes
    assert parts == profile.total_size_bytes == sum(path.stat().st_size for path in profile.files)
    assert 0 < profile.graph_bytes < most_graph_bytes


@pytest.mark.parametrize("form", ["raw", "typed", "external"])
@pytest.mark.parametrize("code", CODES, ids=TensorProto.DataType.Name)
def test_each_type_in_each_form(code, form, tmp_path):
    kind = dtypes.dtype(code)
    encode = in_typed_field if form == "typed" else numpy_helper.from_array
    protos = {name: encode(any_values(kind, shape)) for name, shape in SIZES.items()}
    external = {"save_as_external_data": form == "external", "size_threshold": 0}
    found = opened(model(EMPTY, ir_version=onnx.IR_VERSION, **protos), tmp_path, **external)
    for name, shape in SIZES.items():
        assert_reads_as(found.graph.initializers[name], any_values(kind, shape))
    assert len(found.skeleton) < 2000
    profile = onnxdiff.inspect(found.source.path)
    raw = sum(len(numpy_helper.from_array(any_values(kind, s)).raw_data) for s in SIZES.values())
    assert profile.initializer_bytes_by_dtype == {kind.name: raw}
    assert profile.initializer_dtype_histogram == {kind.name: 4}
    assert not profile.problems
    assert_adds_up(profile, 150 if form != "external" else 600)


def test_every_float16_is_widened_exactly():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    for values in every, every[np.isfinite(every)]:
        decoded = dtypes.decode(values.view(np.uint8), dtypes.FLOAT16)
        np.testing.assert_array_equal(decoded, values.astype(np.float32), strict=True)


def test_integers_of_mixed_lengths_across_many_blocks(tmp_path):
    source = np.random.default_rng(0)
    values = source.integers(-(2**63), 2**63, (500, 500)) >> source.integers(0, 64, (500, 500))
    assert_reads_as(opened(model(EMPTY, w=typed(values)), tmp_path).graph.initializers["w"], values)


@pytest.mark.parametrize("count", [3, 3000])
def test_strings(count, tmp_path):
    words = np.array([f"wörd {i}".encode() for i in range(count * 2)], object).reshape(count, 2)
    found = opened(model(EMPTY, w=words), tmp_path)
    assert_reads_as(found.graph.initializers["w"], words)
    profile = onnxdiff.inspect(found.source.path)
    assert profile.initializer_bytes_by_dtype == {"STRING": sum(map(len, words.flat))}
    assert_adds_up(profile, count * 4 + 100)


@pytest.mark.parametrize("count", [5, 500])
@pytest.mark.parametrize("is_flat", [True, False])
def test_sparse_initializers_and_constants(count, is_flat, tmp_path):
    dense = np.zeros((40, 30), np.float32)
    dense.flat[np.random.default_rng(0).choice(dense.size, count, replace=False)] = normal(count)
    indices = np.flatnonzero(dense) if is_flat else np.argwhere(dense)
    parts = numpy_helper.from_array(dense[dense != 0], "w"), numpy_helper.from_array(indices)
    proto, sparse = model(EMPTY), helper.make_sparse_tensor(*parts, dense.shape)
    proto.graph.sparse_initializer.append(sparse)
    proto.graph.node.append(helper.make_node("Constant", [], ["k"], sparse_value=sparse))
    found = opened(proto, tmp_path)
    assert_reads_as(found.graph.initializers["w"], dense)
    assert_reads_as(found.graph.nodes[1].attributes["value"], dense)
    profile = onnxdiff.inspect(found.source.path)
    assert profile.initializer_bytes_by_dtype == {"FLOAT": count * 8, "INT64": indices.size * 16}
    assert not profile.problems
    assert_adds_up(profile)


@pytest.mark.parametrize(
    ("name", "value", "expected", "size"),
    [
        ("value", numpy_helper.from_array(normal(40, 40)), normal(40, 40), 6400),
        ("value", typed(normal(40, 40)), normal(40, 40), 6400),
        ("value_float", 1.5, np.array(1.5, np.float32), 4),
        ("value_floats", [1.5, 2.0], np.array([1.5, 2], np.float32), 8),
        ("value_int", -3, np.array(-3), 8),
        ("value_ints", [1] * 900, np.ones(900, np.int64), 7200),
        ("value_string", b"abc", np.array(b"abc", object), 3),
        ("value_strings", [b"a", b"bc"], np.array([b"a", b"bc"], object), 3),
    ],
)
def test_each_form_of_constant(name, value, expected, size, tmp_path):
    proto = model(EMPTY)
    proto.graph.node.append(helper.make_node("Constant", [], ["k"], **{name: value}))
    found = opened(proto, tmp_path)
    tensor = found.graph.nodes[1].attributes["value"]
    assert tensor.name == "k"
    assert_reads_as(tensor, expected)
    profile = onnxdiff.inspect(found.source.path)
    assert (profile.weight_bytes, profile.num_initializers) == (size, 0)
    assert_adds_up(profile)


@pytest.mark.parametrize("name", ["value_strings", "value_string", "value_floats"])
def test_a_constant_of_the_wrong_type_is_a_problem_and_no_crash(name):
    proto = model(EMPTY)
    proto.graph.node.append(helper.make_node("Constant", [], ["k"], **{name: [1, 2]}))
    assert {problem.subject for problem in onnxdiff.inspect(proto).problems} == {"k"}


def test_tensors_in_subgraphs_functions_and_training_info(tmp_path):
    proto = model(
        """(bool c) => (float[400] y) { y = If (c) <
            then_branch = a () => (float[400] p) { p = Neg(w) },
            else_branch = b () => (float[400] q) { q = local.F() }> }""",
        imports={"local": 1},
        functions='<domain: "local", opset_import: ["": 17]> F () => (r) { r = Neg(k) }',
    )
    weights = [numpy_helper.from_array(normal(400, seed=seed), "w") for seed in range(4)]
    proto.graph.node[0].attribute[0].g.initializer.append(weights[0])
    proto.functions[0].node.insert(0, helper.make_node("Constant", [], ["k"], value=weights[1]))
    proto.functions[0].attribute_proto.append(helper.make_attribute("default", weights[2]))
    proto.training_info.add().algorithm.initializer.append(weights[3])
    found = opened(proto, tmp_path)
    for tensor, weight in zip(found.storage.tensors, weights, strict=True):
        assert_reads_as(tensor, numpy_helper.to_array(weight))
    profile = onnxdiff.inspect(found.source.path)
    assert (profile.num_nodes, profile.num_initializers, profile.weight_bytes) == (3, 1, 6400)
    assert profile.operator_histogram == {"If": 1, "Neg": 1, "local::F": 1}
    assert (profile.functions, profile.function_operators) == (["local::F"], ["Constant", "Neg"])
    assert_adds_up(profile)


@pytest.mark.parametrize("count", [4, 4000])
@pytest.mark.parametrize(
    "code", sorted({1, 3, 7, 22, 27}.intersection(CODES)), ids=TensorProto.DataType.Name
)
@pytest.mark.parametrize("change", [-4, 4])
def test_a_typed_field_of_the_wrong_length_is_bad_data(code, count, change):
    tensor = in_typed_field(any_values(dtypes.dtype(code), (count + 4,)))
    tensor.dims[0] += change
    profile = onnxdiff.inspect(model("() => (int64 y) { y = Size(w) }", w=tensor))
    assert ("bad-data", "w") in [(problem.flaw, problem.subject) for problem in profile.problems]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_tiles_cover_each_element_once(order):
    seen = np.zeros((5, 7, 9), int)
    for box in tiles(seen.shape, tile_shape(seen.shape, order, 20)):
        assert seen[box].size <= 20
        seen[box] += 1
    assert (seen == 1).all()
