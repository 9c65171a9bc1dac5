"""What becomes of a fault in onnxdiff itself. It is never evidence about a model."""

import os
from pathlib import Path


def is_debugging() -> bool:
    return bool(os.environ.get("ONNXDIFF_DEBUG"))


def dump_path() -> Path | None:
    """Where to write both flat graphs, the matches, the cuts and what declined."""
    return Path(name) if (name := os.environ.get("ONNXDIFF_DUMP")) else None


def internal_error(error: Exception) -> str:
    """The reason to give for what could not be checked. When debugging, it raises instead."""
    if is_debugging():
        raise error
    return f"internal error {type(error).__name__}; set ONNXDIFF_DEBUG=1 for details, and report it"
