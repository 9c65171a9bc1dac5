"""Pairs with one fault each: onnxruntime must show it, and the report must name its cause."""

from typing import NamedTuple

import numpy as np
import onnxruntime as ort
from models import finding, model, normal, notices

import onnxdiff

F, INT = np.float32, np.int64
ROWS = "(float[n, 8] x) => (float[?, ?] y)"
TOKENS = "(float[n, t, 8] x) => (float[?, ?, ?] y)"
IDS = "(int64[n, t] x) => (float[?, ?, ?] y)"
IMAGES = "(float[n, 4, 6, 6] x) => (float[?, ?, ?, ?] y)"
TABLE, W, B, K = normal(1000, 8), normal(8, 8), normal(8), normal(4, 4, 3, 3)


def pair(ports, base, candidate, feed, /, opset=18, changed=None, **weights):
    """Each side gets the weights that it names. `changed` holds the candidate's own values."""

    def side(body, values):
        words = set("".join(c if c.isalnum() else " " for c in body).split())
        used = {name: value for name, value in values.items() if name in words}
        imports = {"com.microsoft": 1} if "microsoft" in words else {}
        return model(f"{ports} {{ {body} }}", opset, imports=imports, **used)

    feed = feed if isinstance(feed, dict) else {"x": feed}
    return side(base, weights), side(candidate, weights | (changed or {})), feed


class Fault(NamedTuple):
    rule: str
    cause: str  # a part of the finding's message
    pair: tuple = ()  # the base, the candidate, and a feed that shows the fault

    def between(self, *spelling, **weights):
        return self.of(*pair(*spelling, **weights))

    def of(self, base, candidate, feed):
        return self._replace(pair=(base, candidate, feed))

    def check(self, **options):
        assert harm(*self.pair)
        report = onnxdiff.compare(*self.pair[:2], **options)
        assert self.rule in notices(report)
        assert self.cause in finding(report, self.rule).message


def outputs(proto, feed):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return ort.InferenceSession(proto.SerializeToString(), options).run(None, feed)[0]


def harm(base, candidate, feed):
    """What onnxruntime shows on this feed, or None if both models agree."""
    old = outputs(base, feed)
    try:
        new = outputs(candidate, feed)
    except Exception as error:
        return f"fails: {str(error)[-90:]}"
    if old.shape != new.shape:
        return "another shape"
    is_float = old.dtype.kind == "f"
    same = np.allclose(old, new, 1e-2, 1e-3, equal_nan=True) if is_float else (old == new).all()
    return None if same else "other values"
