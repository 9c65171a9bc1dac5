"""What onnxruntime says of a pair, on inputs of many sizes and magnitudes."""

from itertools import chain

import numpy as np
import onnxruntime
from onnx import ModelProto, helper, numpy_helper

from differential.builder import VOCABULARY

WRONG, SOUND = 1e-2, 1e-4  # relative errors, between which nothing is claimed
_FLIPPED_CODES = 0.1  # what a tie that rounds the other way may cost a small quantized tensor
_ONE_ROUNDING = 2.0**-23
_FLOOR = 1e-3  # smaller values are zero up to rounding

_FLOATS = {
    "normal": lambda x: x,
    "small": lambda x: x / 30,
    "large": lambda x: x * 8,
    "huge": lambda x: x * 100,
    "halves": lambda x: np.round(x * 4) / 2,
    "whole": lambda x: np.round(x * 6),
    "negative": lambda x: -abs(x),
    "offset": lambda x: x + 5,
    "zero": lambda x: x * 0,
}
_SIZES = [  # the batch, every other axis, and a cache
    (2, 5, 3),
    (1, 1, 0),
    (3, 2, 1),
    (1, 12, 0),
    (35, 3, 2),
    (1, 37, 9),
]


def session(model, **settings):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for name, value in settings.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _feeds(model):
    source = np.random.default_rng(0)
    for batch, length, past in _SIZES:
        sizes = {"batch": batch, "past_length": past, "width": length + 1}
        for style, restyled in _FLOATS.items():
            feed = {}
            for port in model.graph.input:
                tensor = port.type.tensor_type
                shape = [d.dim_value or sizes.get(d.dim_param, length) for d in tensor.shape.dim]
                if port.name == "mask":
                    values = np.arange(shape[1]) < source.integers(1, shape[1] + 1, (shape[0], 1))
                elif port.name in ("ids", "flag"):
                    values = source.integers(0, VOCABULARY if port.name == "ids" else 2, shape)
                else:
                    values = restyled(source.standard_normal(shape))
                feed[port.name] = np.asarray(
                    values, helper.tensor_dtype_to_np_dtype(tensor.elem_type)
                )
            yield f"{style} values of shape {feed['x'].shape}", feed


def _results(runner, feed):
    try:
        return runner.run(None, feed)
    except Exception:
        return None


def _error(expected, actual):
    if actual is None or [(x.shape, x.dtype) for x in expected] != [
        (x.shape, x.dtype) for x in actual
    ]:
        return np.inf
    errors = [0]
    for a, b in zip(expected, actual, strict=True):
        a, b = a.astype(float), b.astype(float)
        size = max(np.linalg.norm(a), _FLOOR * max(a.size, 1) ** 0.5)
        errors.append(np.nan_to_num(np.linalg.norm(a - b) / size, nan=np.inf))
    return max(errors)


def _is_chaotic(base, feed, expected, error):
    """Whether rounding alone moves the base's result by nearly as much.

    Its weights are shaken too, as a quantizer or a saturated Tanh swallows a change of the inputs.
    """
    source = np.random.default_rng(0)

    def shaken(x):
        noise = source.standard_normal(x.shape) * 3e-6 * (abs(x) + 1)
        return (x + noise).astype(x.dtype) if x.dtype.kind == "f" else x

    def with_shaken_weights():
        copy = ModelProto.FromString(base.SerializeToString())
        for tensor in copy.graph.initializer:
            if (x := numpy_helper.to_array(tensor)).dtype == np.float32:
                moved = x * (1 + _ONE_ROUNDING * source.integers(-2, 3, x.shape))
                tensor.CopyFrom(numpy_helper.from_array(moved.astype(x.dtype), tensor.name))
        return copy

    runner = session(base)
    trials = chain(
        (_results(runner, {name: shaken(x) for name, x in feed.items()}) for _ in range(24)),
        filter(None, (_results(session(with_shaken_weights()), feed) for _ in range(24))),
    )
    return any(30 * _error(expected, trial) >= error for trial in trials)


def judge(base, candidate, rounds_alike):
    """ "wrong" with the evidence, "same" or "unknown". Unless the pair `rounds_alike`, an input on
    which the base is chaotic shows nothing."""
    reference, worst, compared = session(base), 0, 0
    is_quantized = any("Quantize" in node.op_type for node in base.graph.node)
    try:
        runner = session(candidate)
    except Exception:
        return "wrong", "does not load"
    for label, feed in _feeds(base):
        expected = _results(reference, feed)
        if expected is None or not all(np.isfinite(x).all() for x in expected):
            continue
        if (actual := _results(runner, feed)) is None:
            return "wrong", f"fails on {label}"
        error, compared = _error(expected, actual), compared + 1
        if error > SOUND and (rounds_alike or not _is_chaotic(base, feed, expected, error)):
            if error > (WRONG if rounds_alike or not is_quantized else _FLIPPED_CODES):
                return "wrong", f"is off by {error:.2g} on {label}"
            worst = max(worst, error)
    return ("unknown", f"is off by {worst:.2g}") if worst or not compared else ("same", "")


def is_shown_by(base, candidate, feed):
    """Whether the base takes these inputs, and the candidate's results on them differ."""
    expected = _results(session(base), feed)
    try:
        actual = session(candidate).run(None, feed)
    except Exception:
        actual = None
    return expected is not None and bool(_error(expected, actual) > SOUND)
