"""Tells whether a quantized, simplified or converted ONNX model can ship."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxdiff.errors import OnnxdiffError
from onnxdiff.version import VERSION

if TYPE_CHECKING:
    from onnxdiff.api import compare, compare_directories, compare_variants, inspect
    from onnxdiff.inspection.profile import Profile
    from onnxdiff.reporter import render
    from onnxdiff.rules.report import (
        DirectoryReport,
        Finding,
        Report,
        Severity,
        VariantsReport,
        Verdict,
    )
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
    "VariantsReport",
    "Verdict",
    "compare",
    "compare_directories",
    "compare_variants",
    "inspect",
    "render",
]

# Imported on first use, so that `onnxdiff --help` does not wait for onnx.
_HOMES = {
    "api": ["compare", "compare_directories", "compare_variants", "inspect"],
    "inspection.profile": ["Profile"],
    "reporter": ["render"],
    "rules.report": [
        "DirectoryReport",
        "Finding",
        "Report",
        "Severity",
        "VariantsReport",
        "Verdict",
    ],
    "runtime.options": ["RunOptions"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"onnxdiff.{home}"), name)
    raise AttributeError(f"module 'onnxdiff' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
