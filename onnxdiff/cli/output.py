"""Writes results to stdout and to files, each file whole or not at all."""

import errno
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from onnxdiff.errors import OnnxdiffError
from onnxdiff.reporter.formats import BY_EXTENSION, Format
from onnxdiff.sources.atomic import replace_files, require_writable

_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL)  # Windows gives the second


def format_of(path: Path, allowed: Iterable[Format] = Format) -> Format:
    extensions = {ext: kind for ext, kind in BY_EXTENSION.items() if kind in allowed}
    if path.suffix.lower() not in extensions:
        raise OnnxdiffError(f"{path}: the extension must be one of {', '.join(extensions)}")
    return extensions[path.suffix.lower()]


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


def remark(message: str) -> None:
    """One line on stderr, which may be closed."""
    from onnxdiff.reporter.document import one_line

    with suppress(OSError):
        os.write(2, f"onnxdiff: {one_line(message)}\n".encode(errors="backslashreplace"))


def wants_color(in_pager: bool = False) -> bool:
    is_terminal = bool(sys.stdout and sys.stdout.isatty())
    if sys.platform == "win32" and is_terminal:  # a console shows escape codes until it is told
        from colorama import just_fix_windows_console

        just_fix_windows_console()
    return (in_pager or is_terminal) and not os.environ.get("NO_COLOR")
