from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import normal
from msgspec.structs import astuple
from onnx import TensorProto

from onnxdiff.differ.weights import errors, stream
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.tensors import extent, whole
from onnxdiff.ir.refusals import DeclinedError
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views import quantized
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
    box = tuple(map(slice, starts, stops, strict=True))
    np.testing.assert_array_equal(view.read(box), array[box])
    np.testing.assert_array_equal(np.broadcast_to(view.slack(box), step[box].shape), step[box])


@pytest.mark.parametrize("shape", [(3, 700_000), (1500, 1100), (700_001, 2)])
def test_a_transposed_pair_is_compared_in_bounded_tiles(shape):
    values = normal(*shape)
    stored = values.T.copy()
    stored[-1, -1] += 0.5
    pair = views.of_array(values), views.transposed(views.of_array(stored), (1, 0))
    assert max(np.prod(extent(block)) for block in stream.blocks(*pair)) <= 1 << 22
    (found,) = stream.compare_all([pair])
    assert found.unexplained == 1
    assert found.largest_error == pytest.approx(0.5)
    assert found.signal == pytest.approx(np.square(values, dtype=np.float64).sum(), rel=1e-4)


def packed_weight(draw, rows, length):
    """A view of [rows, length] in one of the stored layouts."""
    rng, layout = np.random.default_rng(0), draw(st.sampled_from(["codebook", "blocks", "blocks"]))
    block, scale_type = draw(st.sampled_from([4, 8, 16])), draw(st.sampled_from("fe"))

    def grid(shape, axis, values):
        counts = [-(-n // block) if a == axis else n for a, n in enumerate(shape)]
        return Grid.along(views.of_array(values(counts)), shape, (axis,), block)

    def scales(counts):
        return normal(*counts).astype(scale_type)

    def stored(count):
        return views.of_array(rng.integers(0, 256, count, np.uint8))

    if layout == "codebook":
        book = Codebook("any", tuple(normal(16).tolist()))
        codes = LookedUp(stored((rows * length + 1) // 2), rows * length, book)
        flat = Dequantized(codes, grid(codes.shape, 0, scales), None, dtypes.FLOAT)
        return views.reshaped(flat, (rows, length))
    kind = draw(st.sampled_from(["INT2", "UINT2", "INT4", "UINT4", "FLOAT4E2M1", "UINT8", "INT8"]))
    kind, axis = dtypes.dtype(TensorProto.DataType.Value(kind)), draw(st.integers(0, 1))
    codes = stored(kind.byte_count(rows * length)).reinterpreted(kind, (rows, length))
    top = draw(st.sampled_from([0, 4, 128]))
    zero = grid(codes.shape, axis, lambda n: rng.integers(0, top, n, np.uint8)) if top else None
    return Dequantized(codes, grid(codes.shape, axis, scales), zero, dtypes.FLOAT)


@settings(max_examples=300)
@given(st.data())
def test_streaming_a_packed_weight_finds_what_reading_it_whole_does(data):
    sizes = st.sampled_from([7, 16, 30, 48])
    view = packed_weight(data.draw, data.draw(sizes), data.draw(sizes))
    view, _, _ = stack_views(data.draw, view, np.empty(view.shape), np.empty(view.shape))
    view = views.Converted(view, dtypes.FLOAT16) if data.draw(st.booleans()) else view
    slack = np.broadcast_to(view.slack(whole(view.shape)), view.shape)
    values = (view.values() + 0.9 * slack * np.sign(normal(*view.shape))).astype(np.float32)
    values.flat[data.draw(st.integers(0, view.size - 1))] += data.draw(st.sampled_from([0, 1e4]))
    pair = views.of_array(values), view
    limits = {"_SMALL": 0, "_TILE": 128, "_BLOCK": 512, "_HELD_BYTES": 256}
    with patch.multiple(stream, **limits), patch.object(quantized, "_KEPT_IN_MEMORY", 8):
        (streamed,) = stream.compare_all([pair])
    expected = errors.measure(*pair, whole(view.shape))
    assert expected.unexplained <= 1
    assert astuple(streamed) == pytest.approx(astuple(expected), rel=1e-4)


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
