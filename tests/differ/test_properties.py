"""On generated graphs: no false fail for a respelling, and no false pass for an edit."""

import random

import numpy as np
import onnxruntime as ort
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from models import normal, notices
from random_graphs import edit, random_steps, spelled

import onnxdiff


def output(proto):
    session = ort.InferenceSession(proto.SerializeToString())
    return session.run(None, {"x": normal(16, 6)})[0]


seeds = st.integers(1, 1 << 32)


@settings(max_examples=150)
@given(seeds, seeds)
def test_a_respelled_graph_passes(graph, spelling):
    steps = random_steps(graph)
    report = onnxdiff.compare(spelled(steps), spelled(steps, spelling))
    assert notices(report) == set()
    assert report.graph.kept + report.graph.added == report.candidate.num_nodes
    assert report.graph.kept + report.graph.removed == report.base.num_nodes


@settings(max_examples=150)
@given(seeds, seeds, seeds)
def test_an_edit_that_changes_the_output_never_passes(graph, spelling, change):
    steps = random_steps(graph)
    base = spelled(steps)
    edit(steps, random.Random(change))
    candidate = spelled(steps, spelling)
    assume(not np.allclose(output(base), output(candidate), rtol=1e-3, atol=1e-3))
    assert onnxdiff.compare(base, candidate).verdict != "pass"
