"""RelativePositionBias runs only on CUDA, so it is held to the graph that it is fused from."""

import numpy as np
import pytest
from faults import INT, F, outputs
from models import finding, model, normal, notices

import onnxdiff
from onnxdiff.evaluate.kernels import kernel
from onnxdiff.ir.refusals import RejectedError
from onnxdiff.ir.traits import POSITION_BIAS

TABLE = normal(32, 2)
ON_A_GPU = {"portability.vendor-operator", "loading.needs-gpu"}
SCORES = """(float[n, 2, t, 8] x) => (float[n, 2, t, 8] y) {{
    s = Shape(x) t = Gather(s, two) {} keys = Transpose<perm=[0, 1, 3, 2]>(x)
    scores = MatMul(x, keys) biased = Add(scores, bias) p = Softmax(biased) y = MatMul(p, x) }}"""
# As transformers' T5 is exported
WRITTEN_OUT = """
    key = Range(zero, t, one) query = Unsqueeze(key, second) ahead = Sub(key, query) {}
    is_near = Less(distance, exact) f = Cast<to=1>(distance) ratio = Div(f, width) log = Log(ratio)
    share = Div(log, span) steps = Mul(share, width) whole = Cast<to=7>(steps)
    far = Add(whole, exact) capped = Min(far, last) own = Where(is_near, distance, capped)
    bucket = Add(own, offset) rows = Gather(table, bucket) heads = Transpose<perm=[2, 0, 1]>(rows)
    bias = Unsqueeze(heads, first)"""
DISTANCES = (
    "behind = Min(ahead, zero) distance = Neg(behind) offset = Identity(zero)",
    "distance = Abs(ahead) later = Greater(ahead, zero) flag = Cast<to=7>(later) "
    "offset = Mul(flag, half)",
)


def written_out(is_bidirectional, text=SCORES):
    exact = 8 if is_bidirectional else 16
    whole = {"zero": 0, "one": 1, "two": 2, "half": 16, "exact": exact, "last": 2 * exact - 1}
    return model(
        text.format(WRITTEN_OUT.format(DISTANCES[is_bidirectional])),
        **{name: INT(number) for name, number in whole.items()},
        first=[0],
        second=[1],
        width=F(exact),
        span=F(np.log(128 / exact)),
        table=TABLE,
    )


def fused(is_bidirectional, max_distance=128, table=TABLE.T.reshape(TABLE.shape)):  # noqa: B008
    attributes = f"is_bidirectional={is_bidirectional}, max_distance={max_distance}"
    node = f"bias = com.microsoft.RelativePositionBias<{attributes}>(table, t, t)"
    return model(SCORES.format(node), imports={"com.microsoft": 1}, two=INT(2), table=table)


@pytest.mark.parametrize("is_bidirectional", [0, 1])
def test_the_kernel_gives_what_onnxruntime_does_for_the_unfused_graph(is_bidirectional):
    unfused = written_out(is_bidirectional, "(int64 t) => (float[1, 2, ?, ?] bias) {{ {} }}")
    run = kernel(POSITION_BIAS, 1, {"is_bidirectional": is_bidirectional, "max_distance": 128}, 1)
    for tokens in map(np.array, (1, 5, 300)):
        (bias,) = run([TABLE, tokens, tokens])
        np.testing.assert_array_equal(bias, outputs(unfused, {"t": tokens}), strict=True)
    with pytest.raises(RejectedError, match="query_length is 1, and key_length 5"):
        run([TABLE, np.array(1), np.array(5)])


@pytest.mark.parametrize("is_bidirectional", [0, 1])
def test_a_sound_fusion_is_verified(is_bidirectional):
    report = onnxdiff.compare(written_out(is_bidirectional), fused(is_bidirectional))
    assert notices(report) == ON_A_GPU


@pytest.mark.parametrize("is_bidirectional", [0, 1])
@pytest.mark.parametrize("wrong", [{"max_distance": 64}, {"max_distance": 256}, {"table": TABLE}])
def test_a_wrong_distance_or_a_table_stored_by_rows_fails(is_bidirectional, wrong):
    report = onnxdiff.compare(written_out(is_bidirectional), fused(is_bidirectional, **wrong))
    cause = "`max_distance` is {max_distance}, and the base computes what 128 would"
    cause = "RelativePositionBias" if "table" in wrong else cause.format(**wrong)
    assert cause in finding(report, "graph.wrong").message


@pytest.mark.parametrize("is_bidirectional", [0, 1])
def test_the_wrong_direction_fails(is_bidirectional):
    report = onnxdiff.compare(written_out(1 - is_bidirectional), fused(is_bidirectional))
    assert f"`is_bidirectional` is {is_bidirectional}" in finding(report, "graph.wrong").message
