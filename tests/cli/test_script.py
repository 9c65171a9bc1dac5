import ast
import runpy
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from models import model, normal, saved
from onnx import TensorProto, helper, numpy_helper

import onnxdiff
from onnxdiff.inspection.model import Model
from onnxdiff.repair import plan_script
from onnxdiff.reporter.script import render
from onnxdiff.sources.file import ModelFile

ONE = "(float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }"
TWO = """(float[n, 4] a, float[n, 4] b) => (float[n, 4] s, float[n, 4] d) {
    s = Add(a, b) d = Sub(a, b)
}"""
BRANCHES = """(bool c, float[4] x) => (float[4] y) {
    y = If(c) <then_branch = t () => (float[4] a) { a = Mul(x, w) },
               else_branch = e () => (float[4] b) { b = Add(x, w) }>
}"""


@pytest.fixture
def run_script(tmp_path):
    """Writes and runs the script. Gives its text and the path of the model that it saved."""

    def run(candidate, base=None, edit=str, **options):
        paths = [saved(candidate, tmp_path / "candidate.onnx", **options)]
        paths += [saved(base, tmp_path / "base.onnx")] if base else []
        text = render(plan_script(*(Model(ModelFile(path)) for path in paths)))
        (tmp_path / "fix.py").write_text(edit(text), encoding="utf-8")
        runpy.run_path(tmp_path / "fix.py")
        return text, tmp_path / "candidate_updated.onnx"

    return run


def content(message):
    """A message as plain values, in which a field that is set to its default is absent."""
    fields = {}
    for field, value in message.ListFields():
        if field.message_type is None:
            fields[field.name] = value
        elif hasattr(value, "ListFields"):
            fields[field.name] = content(value)
        elif field.name in ("attribute", "initializer"):
            fields[field.name] = {entry.name: content(entry) for entry in value}
        elif field.name != "value_info":
            fields[field.name] = [content(entry) for entry in value]
    return {name: value for name, value in fields.items() if value != ""}


def with_metadata(proto, **entries):
    helper.set_model_props(proto, entries)
    return proto


def annotated():
    proto = with_metadata(model(ONE, ir_version=10), stride="32")
    proto.doc_string, proto.domain, proto.model_version = "doc", "org.example", 3
    proto.graph.metadata_props.add(key="graph", value="note")
    proto.graph.node[0].doc_string = "line 7"
    proto.graph.node[0].metadata_props.add(key="stack", value="trace")
    proto.graph.input[0].type.denotation = "IMAGE"
    return proto


def odd_attributes():
    proto = model("(float[4] x) => (float[4] y) { y = custom.Op(x) }", imports={"custom": 1})
    values, indices = numpy_helper.from_array(normal(1)), numpy_helper.from_array(np.array([2]))
    attributes = {
        "blob": b"\xff\x00",
        "type": helper.make_tensor_type_proto(TensorProto.FLOAT, [2]),
        "tensors": [values, indices],
        "sparse": helper.make_sparse_tensor(values, indices, [4]),
        "graphs": [model(ONE).graph],
        "plain": 3,
    }
    proto.graph.node[0].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
    proto.graph.node[0].attribute.add(name="empty", type=onnx.AttributeProto.INTS)
    return proto


def shadowed_weight():
    proto = model(BRANCHES, w=normal(4))
    inner = numpy_helper.from_array(normal(4, seed=1), "w")
    proto.graph.node[0].attribute[0].g.initializer.append(inner)
    return proto


def stale_value_info():
    proto = model(ONE)
    proto.graph.value_info.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 4]))
    return proto


DEFAULT = "(float[4] w, float[4] x) => (float[4] y) { y = Mul(x, w) }"
ROUND_TRIPS = {
    "annotated": annotated(),
    "odd attributes": odd_attributes(),
    "stale value_info": stale_value_info(),
    "shadowed weight": shadowed_weight(),
    "outer weight": model(BRANCHES, w=normal(4)),
    "unused weight": model(ONE, spare=normal(2)),
    "default input": model(DEFAULT, w=normal(4)),
    "IR 3": model(DEFAULT, opset=8, ir_version=3, w=normal(4)),
    "no ports": model("() => () { }"),
    "other types": model(
        "(seq(float[n]) s, map(int64, float) m, optional(float[2]) o) => (seq(float[n]) t) "
        "{ t = Identity(s) }"
    ),
    "function": model(
        "(float[4] x) => (float[4] y) { y = local.Twice:v2(x) }",
        imports={"local": 1},
        functions='<domain: "local", overload: "v2", opset_import: ["": 17]> '
        "Twice (a) => (b) { b = Add(a, a) }",
    ),
}


@pytest.mark.parametrize("case", ROUND_TRIPS)
def test_an_unedited_script_changes_nothing(run_script, case):
    _, updated = run_script(ROUND_TRIPS[case])
    assert content(onnx.load(updated)) == content(ROUND_TRIPS[case])


def test_external_data_is_shared_and_left_alone(run_script, tmp_path):
    proto = model("(float[512] x) => (float[512] y) { y = Mul(x, w) }", w=normal(512))
    _, updated = run_script(proto, save_as_external_data=True, location="weights.bin")
    assert onnxdiff.inspect(updated).external_files_in_dir == ["weights.bin"]
    assert (tmp_path / "weights.bin").read_bytes() == normal(512).tobytes()
    assert onnx.load(updated).graph.initializer[0].raw_data == normal(512).tobytes()


def test_a_plain_model_gets_a_short_script_whose_examples_run(run_script):
    text, updated = run_script(model(ONE), edit=lambda text: text.replace("\n#     ", "\n"))
    assert len(text.splitlines()) < 45
    assert "tensors['x'],  # FLOAT ['n', 4]" in text
    (port,) = onnxdiff.inspect(updated).inputs
    assert (port.name, port.dtype, port.shape) == ("new_name", "FLOAT16", ("batch", 8))


def half(text):
    return text.replace("float[", "float16[")


def swapped(proto):
    proto.graph.input.reverse()
    proto.graph.output.reverse()
    return proto


IDS = "(int64[n] x) => (int64[n] y) { y = Abs(x) }"
UNUSED = "(int64[n] spare, float[n, 4] x) => (float[n, 4] y) { dead = Neg(spare) y = Relu(x) }"
EXTRA = "(float[n, 4] x) => (float[n, 4] debug, float[n, 4] y) { debug = Neg(x) y = Relu(x) }"
REPAIRS = {
    "renamed": (model(ONE), model(ONE.replace("x", "i").replace("y", "o"))),
    "reordered": (model(TWO), swapped(model(TWO))),
    "float16": (model(TWO), model(half(TWO))),
    "int32": (model(IDS), model(IDS.replace("int64", "int32"))),
    "renamed and cast": (model(ONE), model(half(ONE).replace("x", "x_float16"))),
    "cast around a subgraph": (
        model(BRANCHES, w=normal(4)),
        model(half(BRANCHES), w=normal(4).astype(np.float16)),
    ),
    "unused input": (model(UNUSED), model(ONE)),
    "added output": (model(ONE), model(EXTRA)),
    "metadata": (annotated(), model(ONE)),
    "unused import": (model(ONE), model(ONE, imports={"ai.onnx.ml": 5})),
    "raised import": (model(ONE, imports={"ai.onnx.ml": 2}), model(ONE, imports={"ai.onnx.ml": 5})),
}


def outputs(path):
    session = onnxruntime.InferenceSession(path)
    feeds = {"c": np.array(True), "spare": np.arange(3)}
    for seed, port in enumerate(session.get_inputs()):
        values = normal(*(3 if dim == "n" else dim for dim in port.shape), seed=seed) * 4
        feeds.setdefault(port.name, values.astype(np.int64) if "int" in port.type else values)
    return session.run(None, {port.name: feeds[port.name] for port in session.get_inputs()})


@pytest.mark.parametrize("case", REPAIRS)
def test_a_repair_restores_the_contract_and_the_outputs(run_script, tmp_path, case):
    base, candidate = REPAIRS[case]
    text, updated = run_script(candidate, base)
    assert "Not repaired" not in text and "nothing to repair" not in text
    report = onnxdiff.compare(base, updated, quick=True)
    groups = {finding.rule.partition(".")[0] for finding in report.findings}
    assert not groups & {"contract", "metadata", "validity", "portability"}
    assert (report.candidate.inputs, report.candidate.outputs, report.candidate.opset) == (
        report.base.inputs,
        report.base.outputs,
        report.base.opset,
    )
    for expected, found in zip(outputs(tmp_path / "base.onnx"), outputs(updated), strict=True):
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, rtol=5e-3, atol=1e-2)


COMMON = ["renamed", "reordered", "float16", "unused input", "metadata"]


@pytest.mark.parametrize("case", COMMON)
def test_a_repaired_model_passes_a_run(run_script, case):
    base, candidate = REPAIRS[case]
    _, updated = run_script(candidate, base)
    report = onnxdiff.compare(base, updated, run=onnxdiff.RunOptions(timing=False))
    assert (report.verdict, report.evidence.outputs) == ("pass", "checked")


@pytest.mark.parametrize("case", COMMON)
def test_a_finding_that_the_script_repairs_says_so(case):
    findings = onnxdiff.compare(*REPAIRS[case], quick=True).findings
    fixes = [f.fix for f in findings if f.rule.startswith(("contract.", "metadata.lost"))]
    assert fixes and all("`onnxdiff script BASE CANDIDATE`" in fix for fix in fixes)


SOFTMAX = "(float[n, 4] x) => (float[n, 4] p) { y = Relu(x) p = Softmax(y) }"
SUM = "(float[n, 4] x, float[n, 4] k) => (float[n, 4] y) { y = Add(x, k) }"
ONLY_D = "(float[n, 4] a, float[n, 4] b) => (float[n, 4] e) { e = Sub(a, b) }"
THROUGH = "(float[4] x) => (float[4] x) { }"
REFUSALS = {
    "An axis was frozen": (model(ONE), model(ONE.replace("[n,", "[1,"))),
    "Its rank changed": (model(ONE), model(ONE.replace("[n,", "[n, 1,"))),
    "though the base reads it": (model(SUM), model(ONE)),
    "It is a new input": (model(ONE), model(SUM)),
    "holds no default": (model(SUM, k=normal(1, 4)), model(SUM)),
    "may stand for one that is gone": (model(ONE), model(EXTRA.replace("y", "z"))),
    "would change what the values mean": (model(ONE), model(ONE.replace("float", "int8"))),
    "belongs to another tensor": (model(ONE), model(SOFTMAX)),
    "Other ports came or went": (model(TWO), model(ONLY_D)),
    "cannot safely rename": (model(THROUGH), model(half(THROUGH))),
    "The opset was raised": (model(ONE), model(ONE, opset=21)),
    "changed on purpose": (with_metadata(model(ONE), k="1"), with_metadata(model(ONE), k="2")),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_what_is_unsafe_is_a_comment_and_no_edit(run_script, reason):
    base, candidate = REFUSALS[reason]
    text, updated = run_script(candidate, base)
    comments = " ".join(line[2:] for line in text.splitlines() if line.startswith("# "))
    assert "Not repaired" in comments and reason in comments
    assert content(onnx.load(updated)) == content(candidate)


def test_an_intact_contract_needs_no_repair(run_script):
    text, _ = run_script(model(ONE), model(ONE))
    assert "nothing to repair" in text


ODD_NAME = '\'"""\\\r\nmarker()\u2028# {{ 1 }} é'


def test_text_from_a_model_is_only_ever_a_literal(run_script):
    base, candidate = model(UNUSED), model(half(ONE).replace("[n,", "[1,"))
    base.graph.input[0].name = base.graph.node[0].input[0] = ODD_NAME + "in"
    base.graph.output[0].name = base.graph.node[1].output[0] = ODD_NAME
    for port in base.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = ODD_NAME
    base.doc_string = ODD_NAME
    with_metadata(base, **{ODD_NAME: ODD_NAME, "changed": ODD_NAME})
    text, updated = run_script(with_metadata(candidate, changed="x"), base)
    assert "marker" not in {n.id for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Name)}
    profile = onnxdiff.inspect(updated)
    assert (profile.outputs[0].name, profile.metadata[ODD_NAME]) == (ODD_NAME, ODD_NAME)


def test_a_name_that_is_not_utf8_is_refused(tmp_path):
    content = model(ONE.replace("x", "QQQQ")).SerializeToString()
    (path := tmp_path / "m.onnx").write_bytes(content.replace(b"QQQQ", rb"\xff"))
    assert plan_script(Model(ModelFile(path))).profile.inputs[0].name == r"\xff"
    path.write_bytes(content.replace(b"QQQQ", b"abc\xff"))
    with pytest.raises(onnxdiff.OnnxdiffError, match="is not UTF-8"):
        plan_script(Model(ModelFile(path)))


def test_the_script_never_saves_over_the_base(tmp_path):
    paths = [saved(model(ONE), tmp_path / name) for name in ("m.onnx", "m_updated.onnx")]
    plan = plan_script(*(Model(ModelFile(path)) for path in paths))
    assert plan.updated.name == "m_updated_updated.onnx"


def test_the_command_keeps_an_existing_script_unless_forced(cli, tmp_path):
    saved(model(ONE), tmp_path / "base.onnx")
    saved(model(half(ONE)), tmp_path / "new.onnx")
    (script := tmp_path / "fix.py").write_text("mine")
    done = cli("script", "base.onnx", "new.onnx", "-o", "fix.py")
    assert (done.returncode, script.read_text()) == (2, "mine") and "--force" in done.stderr
    assert cli("script", "base.onnx", "new.onnx", "-o", "fix.py", "--force").returncode == 0
    subprocess.run([sys.executable, script], check=True, cwd=tmp_path.parent)
    assert onnxdiff.inspect(tmp_path / "new_updated.onnx").inputs[0].dtype == "FLOAT"


def test_writing_a_script_does_not_need_graphsurgeon(fixtures):
    code = "import sys; sys.modules['onnx_graphsurgeon'] = None; import onnxdiff.cli as c; c.main()"
    command = [sys.executable, "-c", code, "script", fixtures / "base.onnx"]
    assert b"base_updated.onnx" in subprocess.run(command, capture_output=True, check=True).stdout
