"""`onnxdiff script`"""

from onnxdiff.errors import OnnxdiffError


def script() -> None:
    raise OnnxdiffError("`script` is not available yet")
