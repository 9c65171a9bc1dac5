import numpy as np
import pytest

from onnxdiff.runtime.timing import is_within_noise


@pytest.mark.parametrize(
    ("ratio", "jitter", "expected"), [(1.02, 0, True), (1.2, 0.02, False), (1.2, 0.8, True)]
)
def test_a_difference_counts_only_beyond_the_jitter(ratio, jitter, expected):
    base, candidate = np.exp(np.random.default_rng(0).normal(0, jitter, (2, 10, 1)))
    assert is_within_noise(base.tolist(), (candidate * ratio).tolist()) is expected
