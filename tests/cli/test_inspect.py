import json
import subprocess

import ml_dtypes
import msgspec
import numpy as np
import onnx
import pytest
from models import model, normal, saved, typed
from onnx import TensorProto, helper, numpy_helper

import onnxdiff
from onnxdiff.inspection import queries
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import FileRange
from onnxdiff.reporter.answers import render
from onnxdiff.sources.file import ModelFile

RELU = "(float[2] x) => (float[2] y) { y = Relu(x) }"
BRANCHES = """(bool c, float[n, 4] x) => (float[n, 2] y) {
    [choose] y = If(c) <then_branch = t () => (float[n, 2] o) { t = Neg(h) [n1] o = Abs(t) },
                        else_branch = e () => (float[n, 2] o) { t = Exp(h) [n2] o = Abs(t) }>
    [project] h = MatMul(x, w)
}"""


@pytest.fixture
def opened(tmp_path):
    return lambda proto, **options: Model(ModelFile(saved(proto, tmp_path / "m.onnx", **options)))


@pytest.fixture
def branches(opened):
    return opened(model(BRANCHES, w=normal(4, 2)))


def words(answer, **options):
    return " ".join(render(answer, "text", **options).split())


def test_the_profile_shows_what_the_model_holds(opened):
    proto = model(
        "(float[n, 512] x, float[512] w) => (float[n, 512] y) { y = local.Scale(x, w) }",
        imports={"local": 1},
        functions='<domain: "local", opset_import: ["": 17]> Scale (a, b) => (c) { c = Mul(a, b) }',
        w=normal(512),
    )
    helper.set_model_props(proto, {"stride": "32"})
    path = opened(proto, save_as_external_data=True, location="w.bin").source.path
    profile = onnxdiff.inspect(path)
    text = words(profile)
    for expected in [
        "IR 10, opset ai.onnx 17, local 1",
        "loads on onnxruntime 1.18+",
        "input x FLOAT [n, 512] input with default w FLOAT [512] output y FLOAT [n, 512]",
        "FLOAT 1 2,048 2.0 kB",
        f"graph {path.stat().st_size} ",
        f"total 1 {path.stat().st_size + 2048:,}",
        "w FLOAT [512] 2.0 kB",
        "w.bin 2.0 kB 2.0 kB",
        "functions local::Scale They use Mul",
        "stride 32",
        "Passes onnx's checker",
    ]:
        assert expected in text
    path.with_name("w.bin").unlink()
    assert "1 problem w.bin is missing" in words(onnxdiff.inspect(path))


def test_long_lists_are_cut_unless_verbose():
    names = [f"w{index}" for index in range(25)]
    ports = ", ".join(f"float[1] {name}" for name in names)
    proto = model(f"({ports}) => (float[1] w0) {{ }}", **dict.fromkeys(names, normal(1)))
    profile = onnxdiff.inspect(proto)
    assert "and 5 more" in words(profile)
    assert "default w24" in words(profile, verbose=True)


def test_every_attribute_type_is_decoded(opened):
    values = numpy_helper.from_array(np.array([1.5], np.float16))
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([1])), [3])
    kind, graph = helper.make_tensor_type_proto(TensorProto.INT8, ["n"]), model(RELU).graph
    pairs = {
        "FLOAT": (0.1, 0.1),
        "INT": (-(2**62), -(2**62)),
        "STRING": ("é".encode() + b"\xff", "é\\xff"),
        "TENSOR": (values, {"dtype": "FLOAT16", "shape": [1], "first_values": [1.5]}),
        "SPARSE_TENSOR": (sparse, {"dtype": "FLOAT16", "shape": [3], "first_values": [0, 1.5, 0]}),
        "GRAPH": (graph, {"name": "graph", "num_nodes": 1, "inputs": ["x"], "outputs": ["y"]}),
        "TYPE_PROTO": (kind, "INT8 [n]"),
    }
    pairs |= {f"{name}S": ([given] * 2, [shown] * 2) for name, (given, shown) in pairs.items()}
    pairs["FLOATS"] = ([np.nan, -np.inf], ["NaN", "-Infinity"])
    proto = model("(float[2] x) => (float[2] y) { y = acme.Op(x) }", imports={"acme": 1})
    proto.graph.node[0].attribute.extend(helper.make_attribute(k, v) for k, (v, _) in pairs.items())
    custom = opened(proto)
    (node,) = json.loads(render(queries.list_nodes(custom, ["acme"]), "json"))["nodes"]
    assert node["attributes"] == [{"name": k, "type": k, "value": v} for k, (_, v) in pairs.items()]
    text = words(onnxdiff.inspect(proto), custom_nodes=queries.custom_nodes(custom))
    assert "node acme::Op input x: FLOAT [2] output y: FLOAT [2] attr FLOAT = 0.1 " in text
    assert "SPARSE_TENSOR = FLOAT16 [3] [0.0, 1.5, 0.0]" in text
    assert "GRAPH = (x) => (y), 1 node" in text


def test_a_constant_keeps_its_own_attribute(opened):
    constant = opened(model("() => (int64[2] y) { y = Constant<value_ints = [3, 4]>() }"))
    (attribute,) = queries.list_nodes(constant).nodes[0].attributes
    assert (attribute.name, attribute.value) == ("value_ints", [3, 4])
    (tensor,) = queries.find_tensor(constant, "y").tensors
    assert (tensor.storage.kind, tensor.first_values) == ("Constant node", [3, 4])


def test_nodes_come_in_file_or_dataflow_order_with_subgraphs(branches):
    def ops(**options):
        return " ".join(node.op_type for node in queries.list_nodes(branches, **options).nodes)

    assert ops() == "If Neg Abs Exp Abs MatMul"
    assert ops(by_dataflow=True) == "MatMul If Neg Abs Exp Abs"
    assert ops(ops=["Exp", "ai.onnx::MatMul"]) == "Exp MatMul"


def test_shapes_are_inferred_in_subgraphs_of_an_unsorted_model(branches):
    (node,) = queries.list_nodes(branches, ["Exp"]).nodes
    assert node.scope == ("choose.else_branch",)
    assert [(o.dtype, o.shape) for o in node.inputs + node.outputs] == [("FLOAT", ("n", 2))] * 2


def test_a_computed_reshape_is_followed_at_an_old_opset(opened):
    text = """(float[6] x, float[2, 3] t) => (float[a, b] y) {
        s = Shape(t) r = Reshape(x, s) y = Neg(r)
    }"""
    (node,) = queries.list_nodes(opened(model(text, opset=11)), ["Reshape"]).nodes
    assert node.outputs[0].shape == (2, 3)


def test_an_invalid_graph_is_still_listed(opened):
    text = "(float[2] x) => (float[2] y) { a = Add(y, gone) y = Add(a, x) z = Neg(x) }"
    cyclic = opened(model(text))
    listed = queries.list_nodes(cyclic, by_dataflow=True).nodes
    assert [node.outputs[0].name for node in listed] == ["z", "a", "y"]
    assert "from nothing: it is undefined to Add at a" in words(queries.find_uses(cyclic, "gone"))


def test_function_bodies_are_listed_on_request(opened):
    body = "Leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
    local = opened(
        model(
            "(float[2] x) => (float[2] y) { y = local.Leak<slope = 0.5>(x) }",
            imports={"local": 1},
            functions=f'<domain: "local", opset_import: ["": 17]> {body}',
        )
    )
    assert len(queries.list_nodes(local).nodes) == 1
    text = words(queries.list_nodes(local, functions=True))
    assert "LeakyRelu, in local::Leak input a output b attr alpha = @slope" in text


def test_a_node_is_shown_with_its_neighbours(branches):
    (project,) = queries.find_node(branches, "project").nodes
    assert [(link.op, link.scope) for link in project.consumers] == [
        ("Neg", ("choose.then_branch",)),
        ("Exp", ("choose.else_branch",)),
    ]
    assert "from MatMul at project, via h" in words(queries.find_node(branches, "choose"))
    assert [link.op for link in queries.find_node(branches, "n2").nodes[0].producers] == ["Exp"]
    assert [node.op_type for node in queries.find_node(branches, "t").nodes] == ["Neg", "Exp"]


def test_uses_keeps_tensors_of_one_name_apart(branches):
    found = queries.find_uses(branches, "t").tensors
    assert [(t.producer.op, [c.node for c in t.consumers]) for t in found] == [
        ("Neg", ["n1"]),
        ("Exp", ["n2"]),
    ]
    expected = "tensor w: FLOAT [4, 2], stored role initializer to MatMul at project"
    assert words(queries.find_uses(branches, "w")) == expected


@pytest.mark.parametrize(
    ("ask", "name", "message"),
    [
        (queries.find_node, "projekt", "has no node `projekt`. Did you mean `project`?"),
        (queries.find_node, "OOS", "Did you mean `choose`?"),
        (queries.find_uses, "hh", "has no tensor `hh`. Did you mean `h`?"),
        (queries.find_tensor, "W", "has no stored tensor `W`. Did you mean `w`?"),
        (queries.find_tensor, "h", "`h` has no stored values"),
        (queries.list_nodes, ["Matmul"], "has no operator `Matmul`. Did you mean `MatMul`"),
    ],
)
def test_an_unknown_name_suggests_the_nearest(branches, ask, name, message):
    with pytest.raises(onnxdiff.OnnxdiffError) as caught:
        ask(branches, name)
    assert message in str(caught.value)


def stored(opened, value, **options):
    return queries.find_tensor(opened(model(RELU, w=value), **options), "w").tensors[0]


@pytest.mark.parametrize(
    "array",
    [
        normal(700, 3, 150) + np.arange(700, dtype=np.float32)[:, None, None] + 1e4,
        normal(40, 40).astype(np.float16),
        normal(5, 7).astype(ml_dtypes.bfloat16),
        (normal(9, 3) * 2).astype(ml_dtypes.int4),
        (normal(2000) * 20).astype(np.int8),
        normal(30) > 0,
        np.array(2**62 + 1),
    ],
    ids=lambda array: str(array.dtype),
)
def test_statistics_agree_with_numpy(opened, array):
    tensor, wide = stored(opened, array), array.astype(np.float64)
    stats = tensor.statistics
    assert (tensor.shape, stats.zeros) == (array.shape, np.sum(wide == 0))
    assert [stats.mean, stats.std] == pytest.approx([wide.mean(), wide.std()], rel=1e-9)
    assert np.array([stats.min, stats.max], array.dtype).tolist() == [array.min(), array.max()]
    assert np.array_equal(np.array(tensor.first_values, array.dtype), array.ravel()[:16])


def test_values_that_are_not_finite_are_counted_apart(opened):
    tensor = stored(opened, np.array([np.nan, 1, np.inf, 3, -np.inf], np.float32))
    assert msgspec.structs.astuple(tensor.statistics) == (1, 3, 2, 1, 0, 1, 2)
    assert tensor.first_values == ["NaN", 1, "Infinity", 3, "-Infinity"]
    assert stored(opened, np.float32([np.nan])).statistics.min is None


def test_uncommon_tensors(opened):
    huge = stored(opened, np.array([1e308, 1e308, 0, 0])).statistics
    assert [huge.mean, huge.std] == pytest.approx([5e307, 5e307])
    assert stored(opened, np.zeros((0, 3), np.float32)).first_values == []
    assert stored(opened, np.array(["a", "é"], object)).first_values == ["a", "é"]
    assert stored(opened, np.complex64([1 + 2j])).first_values == ["(1+2j)"]
    assert stored(opened, typed(np.arange(3000, dtype=np.int32))).statistics.max == 2999


def test_a_sparse_tensor_is_never_made_dense(opened):
    proto, entries = model(RELU), numpy_helper.from_array(np.float32([8]), "w")
    indices = numpy_helper.from_array(np.array([1]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(entries, indices, [2**31]))
    (tensor,) = queries.find_tensor(opened(proto), "w").tensors
    assert (tensor.storage.kind, tensor.first_values[:3]) == ("sparse initializer", [0, 8, 0])
    assert (tensor.statistics.zeros, tensor.statistics.mean) == (2**31 - 1, pytest.approx(2**-28))


def test_only_that_tensor_is_read(opened, tmp_path, monkeypatch):
    proto = model(RELU, other=normal(1000), w=normal(500))
    external = opened(proto, save_as_external_data=True, location="w.bin")
    starts, read = set(), FileRange.read
    monkeypatch.setattr(FileRange, "read", lambda s, *args: starts.add(s.offset) or read(s, *args))
    monkeypatch.delattr(ModelFile, "start_hashing")
    assert "initializer, 2.0 kB in w.bin at byte 4,000" in words(queries.find_tensor(external, "w"))
    assert starts == {4000}
    (tmp_path / "w.bin").unlink()
    (tensor,) = queries.find_tensor(Model(external.source), "w").tensors
    assert (tensor.shape, tensor.problem) == ((500,), "w.bin is missing")


def test_plain_json_is_exactly_the_profile(cli, tmp_path):
    path = saved(model("(float[2] x) => (float[2] y) { y = acme.Op<k = 7>(x) }"), tmp_path / "m")
    done = cli("inspect", path, "-o", "m.json", "-o", "m.md")
    assert (tmp_path / "m.json").read_text() == onnxdiff.render(onnxdiff.inspect(path), "json")
    assert "k = 7" in done.stdout
    assert "`k` = `7`" in (tmp_path / "m.md").read_text()


@pytest.mark.parametrize(
    ("flags", "key", "names"),
    [
        ("--op Abs --op MatMul --order dataflow", "nodes", ["project", "n1", "n2"]),
        ("--node n1", "nodes", ["n1"]),
        ("--uses h", "tensors", ["h"]),
        ("--tensor w", "tensors", ["w"]),
    ],
)
def test_each_view_has_a_json_form(cli, branches, flags, key, names):
    done = cli("inspect", "m.onnx", "--format", "json", *flags.split())
    assert [entry["name"] for entry in json.loads(done.stdout)[key]] == names


def test_a_legacy_operator_does_not_spoil_json(cli, tmp_path):
    text = "(float[2] x, int64[n] s) => (float[2] y) { r = Reshape(x, s) y = Scale(r) }"
    onnx.save(model(text, opset=9), tmp_path / "m.onnx")
    assert (
        len(json.loads(cli("inspect", "m.onnx", "--nodes", "--format=json").stdout)["nodes"]) == 2
    )


@pytest.mark.parametrize("flags", ["--nodes --tensor w", "--format html", "-o report.html"])
def test_options_that_do_not_apply_are_refused(cli, branches, flags):
    done = cli("inspect", "m.onnx", *flags.split())
    assert (done.returncode, done.stdout) == (2, "")


def test_a_snapshot_has_a_profile_and_no_nodes(cli, branches, tmp_path):
    profile = onnxdiff.inspect(branches.source.path)
    (tmp_path / "m.json").write_text(onnxdiff.render(profile, "json"))
    assert "6 nodes" in cli("inspect", "m.json").stdout
    assert "a snapshot holds no nodes" in cli("inspect", "m.json", "--nodes").stderr


def test_a_git_revision_is_read_with_its_external_data(cli, opened, tmp_path):
    opened(model(RELU, w=np.arange(500)), save_as_external_data=True, location="w.bin")
    for command in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    (tmp_path / "w.bin").unlink()
    assert "0 to 499" in cli("inspect", ":m.onnx", "--tensor", "w").stdout
    assert "nothing to repair" in cli("script", ":m.onnx", "m.onnx").stdout
    assert "is not a file on disk" in cli("script", ":m.onnx").stderr
