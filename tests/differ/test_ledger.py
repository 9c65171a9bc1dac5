"""Every node that came or went is on exactly one line, in words that name the rewrite."""

from pathlib import Path

import pytest
from models import model, normal

import onnxdiff

CASES = Path(__file__).parents[2] / "fixtures/cases"
ROWS = "(float[n, 8] x) => (float[n, 8] y)"


def lines(base, candidate, **weights):
    pair = (model(f"{ROWS} {{ {body} }}", 20, **weights) for body in (base, candidate))
    return [(line.title, line.status) for line in onnxdiff.compare(*pair).graph.rewrites]


@pytest.mark.parametrize("folder", sorted(CASES.iterdir())[::3], ids=lambda folder: folder.name)
def test_the_lines_add_up_to_both_node_counts(folder):
    report = onnxdiff.compare(folder / "base.onnx", folder / "candidate.onnx")
    if graph := report.graph:
        assert graph.kept + sum(line.removed for line in graph.rewrites) == report.base.num_nodes
        assert graph.kept + sum(line.added for line in graph.rewrites) == report.candidate.num_nodes
    else:
        assert report.verdict == "fail"


def test_repeats_share_a_line():
    base = "a = MatMul(x, w) b = Add(a, c) d = MatMul(b, v) y = Add(d, c)"
    found = lines(
        base,
        "b = Gemm(x, w, c) y = Gemm(b, v, c)",
        w=normal(8, 8),
        v=normal(8, 8, seed=1),
        c=normal(8),
    )
    assert found == [("2 x MatMul + Add -> Gemm", "equivalent")]


def test_a_large_rewrite_is_named_by_its_main_operator():
    folder = CASES / "mha-fused"
    (line,) = onnxdiff.compare(folder / "base.onnx", folder / "candidate.onnx").graph.rewrites
    assert line.label.startswith("Softmax and ")
    assert line.label.endswith("more nodes -> com.microsoft::MultiHeadAttention")


def test_nodes_that_leave_no_op_are_counted_by_kind():
    found = lines("a = Identity(x) b = Sin(a) c = Sin(a) y = Add(b, c)", "b = Sin(x) y = Add(b, b)")
    assert sorted(title for title, _ in found) == [
        "1 duplicate node merged",
        "1 no-op node removed",
    ]


def test_a_changed_operand_names_its_reader():
    found = lines("a = Sin(x) b = Cos(a) y = Sub(b, a)", "a = Sin(x) b = Cos(a) y = Sub(b, x)")
    assert [status for _, status in found] == ["different"]
    assert "Sub" in found[0][0]
