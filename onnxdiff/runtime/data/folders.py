"""The files of a folder that are data, and the lines of a text file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from onnxdiff.errors import OnnxdiffError

_HIDDEN = (".", "__MACOSX", "@eaDir")  # where systems keep thumbnails under the images' names


def natural_order(path: Path) -> list[tuple[int, str]]:
    """2 comes before 10."""
    return [(len(p) if p.isdecimal() else 0, p) for p in re.split(r"(\d+)", path.as_posix())]


def files_under(folder: Path) -> list[Path]:
    """Subfolders count too, since data sets often have one for each class."""
    found: list[Path] = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(_HIDDEN)]
        found += (Path(parent, name) for name in files if not name.startswith(_HIDDEN))
    return sorted(found, key=natural_order)


def lines(path: Path) -> Iterator[str]:
    """Each with its line break."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in file:
                if "\0" in line:
                    raise UnicodeError
                yield line
    except UnicodeError:
        raise OnnxdiffError(f"{path}: is not UTF-8 text. Save it with that encoding.") from None
    except OSError as error:
        raise OnnxdiffError(f"{path}: {error.strerror}") from None
