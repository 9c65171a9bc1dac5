"""Real optimizers. Each is imported when it is first used, since that takes a second."""

import tempfile
from functools import partial
from pathlib import Path

import onnx
from onnxruntime import GraphOptimizationLevel

from differential.truth import session


def _onnxruntime(level, model):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "optimized.onnx"
        session(model, graph_optimization_level=level, optimized_model_filepath=str(path))
        return onnx.load(path)


def _onnxslim(model):
    import onnxslim

    return onnxslim.slim(model)


def _onnxscript(model):
    from onnxscript import optimizer

    return optimizer.optimize(model)


def _onnxoptimizer(model):
    import onnxoptimizer

    return onnxoptimizer.optimize(model)


OPTIMIZERS = {
    "onnxruntime basic": partial(_onnxruntime, GraphOptimizationLevel.ORT_ENABLE_BASIC),
    "onnxruntime extended": partial(_onnxruntime, GraphOptimizationLevel.ORT_ENABLE_EXTENDED),
    "onnxslim": _onnxslim,
    "onnxscript": _onnxscript,
    "onnxoptimizer": _onnxoptimizer,
}
