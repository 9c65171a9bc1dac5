import numpy as np
import pytest

from onnxdiff.runtime.timing import first_rounds, is_settled, is_unreliable, is_within_noise


@pytest.mark.parametrize(
    ("ratio", "jitter", "expected"), [(1.02, 0, True), (1.2, 0.02, False), (1.2, 0.8, True)]
)
def test_a_difference_counts_only_beyond_the_jitter(ratio, jitter, expected):
    base, candidate = np.exp(np.random.default_rng(0).normal(0, jitter, (2, 10, 1)))
    assert is_within_noise(base.tolist(), (candidate * ratio).tolist()) is expected


@pytest.mark.parametrize(
    ("ratio", "jitter", "expected"), [(1, 0.01, True), (1.1, 0.1, False), (5, 0.1, True)]
)
def test_rounds_go_on_while_they_could_change_the_answer(ratio, jitter, expected):
    base, candidate = np.exp(np.random.default_rng(0).normal(0, jitter, (2, 10, 1)))
    assert is_settled(base.tolist(), (candidate * ratio).tolist()) is expected


@pytest.mark.parametrize(
    ("load", "turns", "expected"),
    [(0.05, [1, 1, 1, 1, 9], False), (0.6, [1, 1, 1, 1, 1], True), (0, [1, 1, 3, 3, 9], True)],
)
def test_a_busy_machine_or_unsteady_turns_make_timing_unreliable(load, turns, expected):
    assert is_unreliable(load, [[turn] for turn in turns]) == expected


@pytest.mark.parametrize(("before", "after", "rounds"), [(1, 1, 6), (1.1, 1, 0), (1, 0.9, 0)])
def test_earlier_turns_stand_in_only_while_the_machine_keeps_its_pace(before, after, rounds):
    paces = iter([before, after])
    earlier = [[0.99], [1.0], [1.01], [1.0], [1.0]]
    base, candidate = first_rounds(lambda side: [2.0 if side else next(paces)], earlier)
    assert (len(base), candidate) == (rounds, [[2.0]] * rounds)
