"""Each flaw is sorted as onnxruntime really treats it."""

import contextlib
import json

import numpy as np
import onnx
import onnxruntime
import pytest
from flaws import FLAWED, sound
from models import model, normal, rules_for, saved

import onnxdiff

ERRORS = {"unloadable", "undefined-tensor", "bad-data", "type-conflict"}
DEPEND_ON_THE_CHECKERS_RELEASE = (
    {"import named ai.onnx", "INT4 at IR 8"} if onnx.IR_VERSION < 14 else set()
)


def runs(source):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    with contextlib.suppress(Exception):
        session = onnxruntime.InferenceSession(source, options)
        feeds = {"x": normal(2, 3), "c": np.array(True)}
        return bool(session.run(None, {i.name: feeds[i.name] for i in session.get_inputs()}))
    return False


def flaws(source):
    return {problem.flaw for problem in onnxdiff.inspect(source).problems}


@pytest.mark.parametrize("name", FLAWED)
def test_a_flaw_is_an_error_exactly_if_onnxruntime_rejects_it(name):
    proto, expected = FLAWED[name]
    unsure = {"off-spec"} if name in DEPEND_ON_THE_CHECKERS_RELEASE else set()
    assert flaws(proto) - unsure == expected - unsure
    if expected != {"shape-conflict"}:
        assert runs(proto.SerializeToString()) == ERRORS.isdisjoint(expected)


def test_onnxruntime_runs_only_some_shape_conflicts():
    assert runs(FLAWED["wrong output shape"][0].SerializeToString())
    assert not runs(FLAWED["operands do not fit"][0].SerializeToString())


@pytest.mark.parametrize(
    "proto",
    [
        sound("y = com.microsoft.Nope(h)", imports={"com.microsoft": 1}),
        sound(opset=99),
        sound("k = Cast <to = 16> (h) s = Sin(k) y = Cast <to = 1> (s)", opset=22),
    ],
    ids=["unknown vendor operator", "opset 99", "no kernel for the type"],
)
def test_what_another_runtime_may_load_is_not_called_invalid(proto):
    assert not runs(proto.SerializeToString())
    assert not flaws(proto)


def test_an_external_reshape_target_does_not_load(tmp_path):
    proto = sound("y = Reshape(h, s)", s=np.array([2, 3]))
    path = saved(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    (problem,) = onnxdiff.inspect(path).problems
    assert (problem.flaw, problem.subject) == ("unloadable", "s")
    assert not runs(path)


def test_a_large_inline_operand_that_inference_reads_is_no_flaw():
    outputs = ", ".join(f"y{i}" for i in range(200))
    text = f"(float[200] x) => (float[1] y0) {{ {outputs} = Split(x, sizes) }}"
    assert not flaws(model(text, sizes=np.ones(200, np.int64)))


def test_every_type_conflict_is_found():
    proto = sound("a = Add(x, v) b = Mul(x, v) y = Relu(h)", v=normal(3).astype(np.float16))
    assert [problem.subject for problem in onnxdiff.inspect(proto).problems] == ["a", "b"]


def test_the_checkers_own_verdict_is_kept():
    profile = onnxdiff.inspect(FLAWED["unsorted"][0])
    assert not profile.onnx_checker_ok
    assert "topologically sorted" in profile.onnx_checker_error
    assert onnxdiff.inspect(sound()).onnx_checker_ok


def test_the_checker_does_not_print_into_json(cli, tmp_path):
    path = saved(sound("y = Scale <scale = 2.0> (h)", opset=9), tmp_path / "m.onnx")
    assert json.loads(cli("inspect", path, "--format", "json").stdout)["num_nodes"] == 2


@pytest.mark.parametrize(
    ("domain", "name"),
    [("", "Relu"), ("com.microsoft", "Gelu"), ("com.microsoft", "Own"), ("local", "Relu")],
)
def test_a_function_is_called_exactly_if_onnxruntime_calls_it(domain, name):
    text = "(float[4] x) => (float[4] y) {{ y = {}(x) }}"
    function = f'<domain: "{domain}", opset_import: ["": 17]> {name} (a) => (b) {{ b = Cos(a) }}'
    call = text.format(f"{domain}.{name}".strip("."))
    proto = model(call, imports={domain: 1} if domain else {}, functions=function)
    (y,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": normal(4)})
    is_called = np.allclose(y, np.cos(normal(4)))
    assert bool(onnxdiff.inspect(proto).functions) == is_called
    assert ("graph.wrong" not in rules_for(model(text.format("Cos")), proto)) == is_called


@pytest.mark.parametrize(
    "name", ["wrong output type", "wrong output shape", "stale shape", "sound"]
)
def test_a_misdeclared_output_is_given_as_it_really_is(name):
    found = onnxdiff.inspect(FLAWED[name][0]).misdeclared_outputs
    assert [port.type_text for port in found] == ["FLOAT [2, 3]"] * ("output" in name)
