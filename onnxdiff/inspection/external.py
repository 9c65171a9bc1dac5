"""Finds external data files, and never outside the model's folder or its Hugging Face cache."""

import os
import posixpath
import re
import stat
from pathlib import Path

import msgspec

_REPOSITORY = re.compile(r"\w+--.+")
_BLOB = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SHARED_BLOB = re.compile(r"[0-9a-f]{2}/[0-9a-f]{64}")


class ExternalFile(msgspec.Struct):
    """A file that the model refers to. `problem` says why its data cannot be used."""

    location: str
    size_bytes: int = 0
    referenced_bytes: int = 0
    problem: str | None = None


def locate(folder: Path, location: str) -> tuple[ExternalFile, Path | None]:
    """`folder` is that of the model path as given, before any link is followed."""
    if (
        not location
        or "\0" in location
        or re.match(r"[/\\]|[A-Za-z]:", location)
        or posixpath.normpath(location.replace("\\", "/")).split("/")[0] == ".."
    ):
        return ExternalFile(location, problem="is not a path inside the model's folder"), None
    base, path = Path(os.path.realpath(folder)), Path(os.path.realpath(folder / location))
    if not (_is_plainly_inside(path, base) or _is_cached_blob(path, base)):
        return ExternalFile(location, problem="is hidden or outside the model's folder"), None
    try:
        status = path.stat()
    except FileNotFoundError:
        return ExternalFile(location, problem="is missing"), None
    except OSError as error:
        return ExternalFile(location, problem=f"cannot be read: {error.strerror}"), None
    if not stat.S_ISREG(status.st_mode):
        return ExternalFile(location, problem="is not a regular file"), None
    return ExternalFile(location, status.st_size), path


def _is_plainly_inside(path: Path, base: Path) -> bool:
    return path.is_relative_to(base) and not any(
        part.startswith(".") for part in path.relative_to(base).parts
    )


def _is_cached_blob(path: Path, base: Path) -> bool:
    for snapshots in base.parents:
        repository = snapshots.parent
        if snapshots.name != "snapshots" or not _REPOSITORY.fullmatch(repository.name):
            continue
        if path.parent == repository / "blobs" and _BLOB.fullmatch(path.name):
            return True
        store = repository.parent / "blobs"
        if path.is_relative_to(store) and (store / ".huggingface-shared-blobs").exists():
            return bool(_SHARED_BLOB.fullmatch(path.relative_to(store).as_posix()))
    return False
