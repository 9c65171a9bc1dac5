"""Replaces a file whole or not at all."""

import os
from pathlib import Path

from onnxdiff.errors import OnnxdiffError


def replace_file(path: Path, content: bytes) -> None:
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".onnxdiff-{os.urandom(4).hex()}.tmp")
    try:
        if target.exists() and not target.is_file():
            raise OSError(0, "is not a regular file")
        try:
            draft.write_bytes(content)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OnnxdiffError(f"{path}: cannot be written: {error.strerror}") from None
