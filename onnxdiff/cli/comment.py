"""`onnxdiff comment`"""

from onnxdiff.errors import OnnxdiffError


def comment() -> None:
    raise OnnxdiffError("`comment` is not available yet")
