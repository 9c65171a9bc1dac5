"""Inputs that a model accepts, derived from its graph."""

from onnxdiff.evaluate.feeds import sizes
from onnxdiff.evaluate.feeds.values import HIDDEN, MASK_LEVEL, Feed, Padding, generate

__all__ = ["HIDDEN", "MASK_LEVEL", "Feed", "Padding", "generate", "sizes"]
