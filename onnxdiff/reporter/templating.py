"""Loads the templates in the top-level templates/ folder."""

import sys
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from onnxdiff.version import VERSION


class _Cache(jinja2.FileSystemBytecodeCache):
    """Compiling takes longer than rendering. The result is kept where and when Python's own is."""

    def __init__(self) -> None:
        folder = Path(cache_from_source(__file__)).parent
        super().__init__(str(folder), f"%s.{VERSION}.jinja-{jinja2.__version__}")

    def dump_bytecode(self, bucket: Bucket) -> None:
        if not sys.dont_write_bytecode:
            with suppress(OSError):
                super().dump_bytecode(bucket)


def environment(*, autoescape: bool) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("onnxdiff.templates", ""),
        bytecode_cache=_Cache(),
        optimized=False,  # or what a filter makes of a constant would be cached too
        autoescape=autoescape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
