"""Weights are paired by their values, and by their names only where the values cannot tell."""

import numpy as np
import pytest
from models import normal

from onnxdiff.differ.weights import likeness
from onnxdiff.ir.views.basic import of_array


def paired(old, new, names, margin=1.0):
    """For each of `new`, the index of its counterpart in `old`, or None."""
    before = [(index, of_array(row, f"w{index}")) for index, row in enumerate(old)]
    after = [(index, of_array(row, names[index])) for index, row in enumerate(new)]
    found = likeness.alike(before, after, lambda item: [item[1]], margin)
    pairs = {second[0]: first[0] for first, second in found}
    return [pairs.get(index) for index in range(len(new))]


@pytest.mark.parametrize(("count", "noise"), [(40, 0.1), (3000, 0.001), (3000, 0.1)])
def test_renamed_reordered_and_changed_weights(count, noise):
    old, order = normal(count, 8, 8), np.random.default_rng(0).permutation(count)
    new = old[order] + noise * normal(count, 8, 8, seed=1)
    assert paired(old, new, [f"other{i}" for i in range(count)], 2.0) == order.tolist()


def test_the_work_grows_with_the_count_and_not_with_its_square(monkeypatch):
    compared, distances = [], likeness._distances

    def counting(old, lengths, new):
        compared.append(len(old) * len(new))
        return distances(old, lengths, new)

    monkeypatch.setattr(likeness, "_distances", counting)
    old = normal(6000, 16)
    assert paired(old, old[::-1] * np.float32(1.001) + 0.001, [""] * 6000) == [*range(6000)][::-1]
    assert sum(compared) < 6000 * 1200


@pytest.mark.parametrize("suffix", ["", "_quantized"])
def test_a_few_misleading_names_among_many_true_ones(suffix):
    old, order = normal(40, 8, 8), [0, 2, 1, *range(3, 40)]
    new = old[order] + 0.01 * normal(40, 8, 8, seed=1)
    assert paired(old, new, [f"w{i}{suffix}" for i in range(40)]) == order


def test_names_decide_between_weights_that_differ_by_less_than_their_rounding():
    old, order = 1 + 1e-4 * normal(20, 32), np.random.default_rng(0).permutation(20)
    new = old[order] + 0.01 * normal(20, 32, seed=1)
    assert paired(old, new, [f"w{i}" for i in order], 2.0) == order.tolist()


def test_a_name_does_not_pair_unrelated_values():
    assert paired(normal(9, 64), normal(9, 64, seed=1), [f"w{i}" for i in range(9)]) == [None] * 9
