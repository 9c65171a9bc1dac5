import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import normal

from onnxdiff.differ.weights import errors, stream
from onnxdiff.inspection import dtypes
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views.quantized import Dequantized, Grid


def stack_views(draw, view, array, step):
    for _ in range(draw(st.integers(0, 4))):
        axis = draw(st.integers(0, array.ndim - 1))
        match draw(st.sampled_from(["transpose", "slice", "reshape"])):
            case "transpose":
                perm = draw(st.permutations(range(array.ndim)))
                view = views.transposed(view, perm)
                array, step = array.transpose(perm), step.transpose(perm)
            case "slice":
                start = draw(st.integers(0, array.shape[axis] - 1))
                view = views.Sliced(view, axis, start, array.shape[axis])
                array, step = (a.take(range(start, a.shape[axis]), axis) for a in (array, step))
            case "reshape":
                array, step = (a.reshape(-1, 1, a.shape[axis]) for a in (array, step))
                view = views.reshaped(view, array.shape)
    return view, array, step


@given(st.data())
def test_any_box_of_stacked_views_matches_numpy(data):
    codes = (normal(6, 10, 4) * 30).astype(np.int8)
    scale = np.abs(normal(6, 3, 4))
    grid = Grid.along(views.of_array(scale), codes.shape, (1,), 4)
    step = scale.repeat(4, 1)[:, :10]
    decoded = Dequantized(views.of_array(codes), grid, None, dtypes.FLOAT)
    view, array, step = stack_views(data.draw, decoded, codes * step, step)
    starts = [data.draw(st.integers(0, size - 1)) for size in array.shape]
    stops = [data.draw(st.integers(a + 1, b)) for a, b in zip(starts, array.shape, strict=True)]
    box = tuple(map(slice, starts, stops))
    np.testing.assert_array_equal(view.read(box), array[box])
    np.testing.assert_array_equal(np.broadcast_to(view.slack(box), step[box].shape), step[box])


@pytest.mark.parametrize("shape", [(3, 700_000), (1500, 1100), (700_001, 2)])
def test_a_transposed_pair_is_compared_in_bounded_tiles(shape):
    values = normal(*shape)
    stored = values.T.copy()
    stored[-1, -1] += 0.5
    pair = views.of_array(values), views.transposed(views.of_array(stored), (1, 0))
    assert np.prod(errors.tile_for(*pair)) <= 1 << 20
    (found,) = stream.compare_all([pair])
    assert found.unexplained == 1
    assert found.largest_error == pytest.approx(0.5)
    assert found.signal == pytest.approx(np.square(values, dtype=np.float64).sum(), rel=1e-4)
