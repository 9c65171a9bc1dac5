"""A fault of onnxdiff's own is never evidence about a model, in either direction."""

from itertools import cycle
from pathlib import Path

import pytest
from models import finding, notices
from onnx import TensorProto, helper

import onnxdiff
from onnxdiff.differ import on_demand
from onnxdiff.differ.alignment.matcher import Matcher
from onnxdiff.differ.regions import witness
from onnxdiff.evaluate import kernels
from onnxdiff.evaluate.kernels.catalogue import KERNELS
from onnxdiff.evaluate.runner import Runner
from onnxdiff.ir import lowerings

CASES = Path(__file__).parents[2] / "fixtures/cases"
ERRORS = [ValueError, TypeError, AttributeError, IndexError, KeyError, ZeroDivisionError]
OPERATORS = sorted({key.partition("-")[0] for key in KERNELS})


@pytest.fixture(autouse=True)
def as_released(monkeypatch):
    monkeypatch.delenv("ONNXDIFF_DEBUG")


def raising(error):
    def step(*arguments, **options):
        raise error("a typo")

    return step


def break_kernel(monkeypatch, broken, error):
    sound = kernels.kernel
    monkeypatch.setattr(
        kernels, "kernel", lambda op, *rest: raising(error) if op == broken else sound(op, *rest)
    )


def compare_case(name):
    return onnxdiff.compare(CASES / name / "base.onnx", CASES / name / "candidate.onnx")


def compare_in_one_region(op, monkeypatch):
    """A node with itself. Alignment matches nothing, so only evaluating it can settle that."""
    monkeypatch.setattr(Matcher, "match", lambda *arguments: False)
    domain, _, op_type = op.rpartition("::")
    node = helper.make_node(op_type, ["x"], ["y"], domain=domain)
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 4])] for name in "xy"]
    imports = [helper.make_opsetid(*entry) for entry in {domain: 1, "": 24}.items()]
    proto = helper.make_model(helper.make_graph([node], "g", *ports), opset_imports=imports)
    return onnxdiff.compare(proto, proto)


def assert_unverified(report):
    assert report.verdict == "warn"
    assert "internal error" in finding(report, "graph.unverified").message
    assert all(line.conditional for line in report.graph.rewrites if line.status == "unverified")


@pytest.mark.parametrize(("op", "error"), list(zip(OPERATORS, cycle(ERRORS))))
def test_a_kernel_that_raises_leaves_its_region_unverified(op, error, monkeypatch):
    monkeypatch.setattr(lowerings, "by_operator", dict)
    monkeypatch.setattr(Runner, "can_run", lambda *arguments: True)
    break_kernel(monkeypatch, op, error)
    assert_unverified(compare_in_one_region(op, monkeypatch))


@pytest.mark.parametrize(("op", "error"), list(zip(lowerings.by_operator(), cycle(ERRORS))))
def test_a_lowering_that_raises_leaves_its_region_unverified(op, error, monkeypatch):
    monkeypatch.setattr(lowerings, "by_operator", lambda: {op: raising(error)})
    assert_unverified(compare_in_one_region(op, monkeypatch))


@pytest.mark.parametrize(
    "op", ["Softmax", "Reshape", "MatMul", "com.microsoft::MultiHeadAttention"]
)
@pytest.mark.parametrize("case", ["mha-fused", "mha-causal-flag-added"])
def test_neither_a_sound_nor_a_wrong_fusion_is_decided_with_a_broken_kernel(case, op, monkeypatch):
    break_kernel(monkeypatch, op, ValueError)
    assert_unverified(compare_case(case))


def test_a_fault_in_alignment_leaves_the_whole_graph_unverified(monkeypatch):
    monkeypatch.setattr(on_demand, "align", raising(KeyError))
    assert_unverified(compare_case("conv-bn-folded"))


def test_a_fault_in_the_search_for_a_witness_proves_nothing(monkeypatch):
    monkeypatch.setattr(witness.Search, "by_values", raising(TypeError))
    report = compare_case("upsample-became-half-pixel")
    assert "graph.wrong" not in notices(report)
    assert "internal error" in finding(report, "graph.different").message


def test_an_internal_error_is_raised_when_debugging(monkeypatch):
    monkeypatch.setenv("ONNXDIFF_DEBUG", "1")
    break_kernel(monkeypatch, "Softmax", AttributeError)
    with pytest.raises(AttributeError, match="a typo"):
        compare_case("mha-fused")


def test_the_dump_shows_both_graphs_the_matches_and_the_cuts(monkeypatch, tmp_path):
    monkeypatch.setenv("ONNXDIFF_DUMP", str(tmp_path / "dump.txt"))
    compare_case("dropout-ratio")
    text = (tmp_path / "dump.txt").read_text(encoding="utf-8")
    for part in ("# base:", "# candidate:", " <-> ", "\ncut ", "the ratio is not valid"):
        assert part in text
