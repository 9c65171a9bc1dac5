"""A temporary folder for a model that is not a file on disk."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxdiff.errors import OnnxdiffError


@contextmanager
def scratch_folder(label: str) -> Iterator[Path]:
    try:
        folder = tempfile.TemporaryDirectory(prefix="onnxdiff-", ignore_cleanup_errors=True)
    except OSError as error:
        cause = f"needs a temporary folder: {error.strerror}. Point TMPDIR at a disk with room."
        raise OnnxdiffError(f"{label}: {cause}") from None
    with folder as name:
        yield Path(name)
