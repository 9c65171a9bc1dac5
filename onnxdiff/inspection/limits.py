"""What onnxdiff refuses to read. Each limit is far above what real models have."""

from onnxdiff.errors import OnnxdiffError

MESSAGE_DEPTH = 100  # protobuf's own limit: 32 levels of subgraphs
CALL_DEPTH = 64
NODES = 2_000_000  # also after local functions are expanded
TENSOR_ELEMENTS = 1 << 40
SPARSE_ELEMENTS = 1 << 32
TENSOR_RANK = 32
PROTOBUF_BYTES = (1 << 31) - 1


class LimitError(OnnxdiffError):
    """The model is past a limit. `Model` adds the name of the file."""


def require_within(limit: int, amount: int, what: str) -> None:
    if amount > limit:
        raise LimitError(f"{what} ({amount:,}) is over the limit of {limit:,}")
