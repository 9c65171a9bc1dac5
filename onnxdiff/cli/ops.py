"""`onnxdiff ops`"""

from onnxdiff.errors import OnnxdiffError


def ops() -> None:
    raise OnnxdiffError("`ops` is not available yet")
