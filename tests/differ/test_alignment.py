"""The correspondence: what the induction rests on, and that it leaves both graphs as they were."""

import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import model, normal, opened
from random_graphs import edit, random_steps, spelled

from onnxdiff.differ import contract
from onnxdiff.differ.alignment.correspondence import Cut, Why
from onnxdiff.differ.on_demand import Aligned
from onnxdiff.differ.weights.pairs import is_parameter
from onnxdiff.inspection.profile import characterize
from onnxdiff.ir.flatten import MalformedError, flatten
from onnxdiff.ir.traits import OUTPUT

FIXTURES = Path(__file__).parents[2] / "fixtures"


def aligned(base, candidate):
    ports = contract.compare(characterize(base, False), characterize(candidate, False))
    return Aligned(flatten(base), flatten(candidate), ports)


def assert_induction_holds(match, cuts):
    """Each output rests on a chain of claims that ends at inputs, weights and cuts."""
    weights = {(pair.base.value, pair.candidate.value) for pair in match.weights}
    inputs, waiting, seen = (
        set(match.base.inputs.values()),
        list(match.base.outputs.values()),
        set(),
    )
    while waiting:
        if (op := waiting.pop()) in seen:
            continue
        seen.add(op)
        other = match.ops[op]
        assert match.ops[other] is op
        assert op.kind is other.kind
        for old, new in zip(op.inputs, other.inputs, strict=True):
            if Cut(old, new) in cuts or (old, new) in weights or old is new is None:
                continue
            if old.constant:
                assert is_parameter(old.constant)
                assert (old.constant.values() == new.constant.values()).all()
            else:
                assert match.values[old] is new
                if old not in inputs:
                    producer = match.producers[old]
                    assert match.ops[producer].outputs[producer.outputs.index(old)] is new
                    waiting.append(producer)
    assert all(op.op == OUTPUT or op in match.base.members for op in seen)


def assert_holds_before_and_after_growth(base, candidate):
    found = aligned(base, candidate)
    assert_induction_holds(found.match, set(found.match.cuts))
    if found.match.cuts:
        regions = found.verifier.regions(lambda *progress: None)
        assert_induction_holds(found.match, {cut for region in regions for cut in region.cuts})


@settings(max_examples=100)
@given(st.integers(1, 1 << 32), st.integers(1, 1 << 32))
def test_the_induction_holds_on_edited_graphs(graph, change):
    steps = random_steps(graph)
    base = spelled(steps)
    edit(steps, random.Random(change))
    with opened(base) as old, opened(spelled(steps, change)) as new:
        assert_holds_before_and_after_growth(old, new)


def test_the_induction_holds_on_every_case():
    checked = 0
    for folder in sorted((FIXTURES / "cases").iterdir()):
        with opened(folder / "base.onnx") as old, opened(folder / "candidate.onnx") as new:
            try:
                assert_holds_before_and_after_growth(old, new)
                checked += 1
            except MalformedError:
                pass
    assert checked > 100


def test_folds_and_bypassed_clamps_are_edits_that_leave_the_graph_alone():
    with opened(FIXTURES / "base.onnx") as base, opened(FIXTURES / "quantized.onnx") as candidate:
        before = [(op, op.kind, [*op.inputs], [*op.outputs]) for op in flatten(base).ops]
        match = aligned(base, candidate).match
        assert {edit.why for edit in match.edits} == {Why.FOLD, Why.CLAMP}
        assert "BatchNormalization" not in {op.op for op in match.base.ops}
        assert before == [(op, op.kind, [*op.inputs], [*op.outputs]) for op in flatten(base).ops]
        with pytest.raises(AttributeError):
            before[0][0].inputs = []


def test_one_base_serves_many_candidates_alike():
    def summary(base, name):
        with opened(FIXTURES / f"{name}.onnx") as candidate:
            match = aligned(base, candidate).match
            return len(match.ops), len(match.cuts), len(match.weights), len(match.edits)

    names = ["quantized", "sound", "broken", "quantized"]
    with opened(FIXTURES / "base.onnx") as shared:
        together = [summary(shared, name) for name in names]
    for name, found in zip(names, together, strict=True):
        with opened(FIXTURES / "base.onnx") as fresh:
            assert summary(fresh, name) == found


def test_a_guess_of_another_shape_is_taken_back():
    ports, weights = "(float[n, t, 8] x) => (float[n, t, 8] y)", {"w": normal(8, 8)}
    flat = "r = Reshape(x, rows) m = MatMul(r, w) s = Shape(x) b = Reshape(m, s) y = Sin(b)"
    base = model(f"{ports} {{ {flat} }}", rows=[-1, 8], **weights)
    candidate = model(f"{ports} {{ m = MatMul(x, w) y = Sin(m) }}", **weights)
    with opened(base) as old, opened(candidate) as new:
        match = aligned(old, new).match
    assert [(cut.base.name, cut.candidate.name) for cut in match.cuts] == [("b", "m")]
