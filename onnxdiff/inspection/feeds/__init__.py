"""Inputs that a model accepts, derived from its graph."""

from onnxdiff.inspection.feeds import sizes
from onnxdiff.inspection.feeds.values import Feed, generate

__all__ = ["Feed", "generate", "sizes"]
