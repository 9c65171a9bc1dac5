"""Writes results to stdout and to files, each file whole or not at all."""

import errno
import os
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from onnxdiff.errors import OnnxdiffError
from onnxdiff.reporter.formats import BY_EXTENSION, Format
from onnxdiff.sources.atomic import replace_files

_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL)  # Windows gives the second


def format_of(path: Path, allowed: Iterable[Format] = Format) -> Format:
    extensions = {ext: kind for ext, kind in BY_EXTENSION.items() if kind in allowed}
    if path.suffix.lower() not in extensions:
        raise OnnxdiffError(f"{path}: the extension must be one of {', '.join(extensions)}")
    return extensions[path.suffix.lower()]


def require_writable(outputs: Collection[Path], inputs: Iterable[str | Path]) -> None:
    """`inputs` are the files that are read, which no output may replace."""
    for path in outputs:
        if not os.path.lexists(path.parent):
            raise OnnxdiffError(f"{path}: cannot be written: there is no folder {path.parent}")
        for place in (path.parent, path):
            if os.path.exists(place) and not os.access(place, os.W_OK):  # noqa: PTH110 (never raises)
                raise OnnxdiffError(f"{path}: cannot be written: {place} is read-only")
    existing = [path for path in outputs if os.path.lexists(path)]
    for source in map(Path, inputs) if existing else ():
        for path in existing:
            with suppress(OSError):  # one of them is not on disk
                if path.samefile(source):
                    raise OnnxdiffError(f"{path}: is an input, and will not be overwritten")


def write_files(contents: Mapping[Path, str], inputs: Iterable[str | Path]) -> None:
    require_writable(contents, inputs)
    replace_files({path: text.encode() for path, text in contents.items()})


def write_stdout(text: str) -> None:
    if not sys.stdout:  # closed, as by `>&-`
        return
    try:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again
        if error.errno not in _CLOSED_PIPE:  # `| head` must not change the exit status
            raise OnnxdiffError(f"standard output: {error.strerror}") from None


def wants_color(in_pager: bool = False) -> bool:
    return (in_pager or bool(sys.stdout and sys.stdout.isatty())) and not os.environ.get("NO_COLOR")
