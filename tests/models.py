"""Builds small models for tests."""

from contextlib import contextmanager

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

import onnxdiff
from onnxdiff.inspection.model import Model
from onnxdiff.pipeline.opening import open_model


def model(text, opset=17, ir_version=10, imports=None, functions="", **weights):
    """A model from ONNX text such as "(float[n, 4] x) => (float[n, 4] y) { y = Mul(x, w) }"."""
    opsets = ", ".join(f'"{d}": {v}' for d, v in {"": opset, **(imports or {})}.items())
    header = f"<ir_version: {ir_version}, opset_import: [{opsets}]>"
    proto = parser.parse_model(f"{header} graph {text} {functions}")
    for name, value in weights.items():
        is_proto = isinstance(value, onnx.TensorProto)
        tensor = proto.graph.initializer.add()
        tensor.CopyFrom(value if is_proto else numpy_helper.from_array(np.asarray(value)))
        tensor.name = name
    return proto


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def typed(array):
    """`array` as a tensor that uses a typed field, not raw data."""
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor("", kind, array.shape, array.flatten())


def saved(proto, path, **options):
    onnx.save(onnx.ModelProto.FromString(proto.SerializeToString()), path, **options)
    return path


@contextmanager
def opened(source):
    """A path or a ModelProto, as the `Model` that the core works on."""
    with open_model(source, False) as file:
        yield Model(file)


def notices(report):
    """The ids of the rules that gave an error or a warning."""
    return {finding.rule for finding in report.findings if finding.severity != "info"}


def rules_for(base, candidate, **options):
    return notices(onnxdiff.compare(base, candidate, **options))


def finding(report, rule):
    (found,) = [finding for finding in report.findings if finding.rule == rule]
    return found
