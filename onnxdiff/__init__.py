"""Tells whether a quantized, simplified or converted ONNX model can ship."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxdiff.errors import OnnxdiffError
from onnxdiff.version import VERSION

if TYPE_CHECKING:
    from onnxdiff.api import compare, compare_directories, inspect
    from onnxdiff.inspection.profile import Profile
    from onnxdiff.reporter import render
    from onnxdiff.rules.report import DirectoryReport, Finding, Report, Severity, Verdict
    from onnxdiff.runtime.options import RunOptions

__version__ = VERSION
__all__ = [
    "DirectoryReport",
    "Finding",
    "OnnxdiffError",
    "Profile",
    "Report",
    "RunOptions",
    "Severity",
    "Verdict",
    "compare",
    "compare_directories",
    "inspect",
    "render",
]

# Imported on first use, so that `onnxdiff --help` does not wait for onnx.
_HOMES = ["api", "reporter", "rules.report", "runtime.options", "inspection.profile"]


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if found := getattr(import_module(f"onnxdiff.{home}"), name, None):
            return found
    raise AttributeError(f"module 'onnxdiff' has no attribute {name!r}")
