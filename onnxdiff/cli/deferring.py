"""Puts off the imports that libraries make for features which a comparison does not use.

They take a tenth of a small comparison. Only the command does this, in its own process. From Python
3.15, `sys.set_lazy_imports` can do it, but onnxruntime needs 3.14.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

UNUSED = [
    *["_colorize", "bz2", "compression.zstd", "lzma", "platform", "subprocess"],  # from typer
    *["calendar", "google.protobuf.json_format", "google.protobuf.text_format"],
    *["argparse", "ctypes", "email.header", "ipaddress", "tarfile"],  # from onnx and numpy
]


class _StandIn(ModuleType):
    """Imports the real module when one of its names is first asked for, and forwards to it."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            sys.modules.pop(self.__name__, None)
        return getattr(import_module(self.__name__), name)


def defer_unused_imports() -> None:
    for name in UNUSED:
        if name not in sys.modules:
            sys.modules[name] = stand_in = _StandIn(name)
            stand_in.__spec__ = ModuleSpec(name, None)
            package, _, own_name = name.rpartition(".")
            if package:
                setattr(import_module(package), own_name, stand_in)
