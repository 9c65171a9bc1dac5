import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import normal

from onnxdiff.differ.weights import stream
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.tensors import extent
from onnxdiff.ir.refusals import DeclinedError
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views.quantized import Codebook, Dequantized, Grid, LookedUp, Quantized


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
    assert max(np.prod(extent(block)) for block in stream.blocks(*pair)) <= 1 << 21
    (found,) = stream.compare_all([pair])
    assert found.unexplained == 1
    assert found.largest_error == pytest.approx(0.5)
    assert found.signal == pytest.approx(np.square(values, dtype=np.float64).sum(), rel=1e-4)


MATRIX, ROW = views.of_array(normal(2, 3)), views.of_array(normal(3))
BYTES, WORDS = views.of_array(np.zeros(4, np.uint8)), views.of_array(np.array([b"a"], object))
ONE = Grid.along(views.of_array(normal(1)), (1,), ())


@pytest.mark.parametrize(
    ("build", "arguments"),
    [
        *((views.transposed, (MATRIX, p)) for p in [(0, 0), (0,), (-1, 0), (1.0, 0.0), 1, b"ab"]),
        *((views.reshaped, (MATRIX, shape)) for shape in [(5,), (-2, -3), (6.0,), (b"6",)]),
        *(
            (views.Sliced, (MATRIX, *span))
            for span in [(2, 0, 1), (0, 1, 3), (0, 2, 1), (0, -1, 1)]
        ),
        *((Grid.along, (ROW, (2, 3), axes)) for axes in [(0,), (2,), (-3,), (1.0,), ((1,),)]),
        *((Grid.along, (ROW, (3,), (0,), block)) for block in [-1, 2, 0.5, b"1"]),
        (Grid.along, (WORDS, (1,), (0,))),
        (MATRIX.reinterpreted, (dtypes.UINT8, (5,))),
        (MATRIX.reinterpreted, (dtypes.FLOAT, (-2, -3))),
        (views.Converted, (WORDS, dtypes.FLOAT)),
        (views.Converted, (ROW, dtypes.dtype(99))),
        (views.Scaled, (MATRIX, normal(1, 2), [])),
        (Dequantized, (WORDS, ONE, None, dtypes.FLOAT)),
        (Quantized, (ROW, ONE, None, dtypes.STRING)),
        (LookedUp, (BYTES, 9, Codebook("any", (0.0,) * 16))),
    ],
)
def test_a_view_that_cannot_be_built_is_declined(build, arguments):
    with pytest.raises(DeclinedError):
        build(*arguments)
