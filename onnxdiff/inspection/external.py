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

_UNREAD = "and for safety it was not read"
_OUTSIDE = f"is not inside the model's folder, {_UNREAD}"
_ASTRAY = f"leaves the model's folder on its way, {_UNREAD}"
_HIDDEN = f"is a hidden file or leads to one, {_UNREAD}"


class ExternalFile(msgspec.Struct):
    """A file that the model refers to. `problem` says why its data cannot be used."""

    location: str
    size_bytes: int = 0
    referenced_bytes: int = 0
    problem: str | None = None
    may_load: bool = False  # onnxdiff alone refuses the location, and onnxruntime does not

    @property
    def is_refused(self) -> bool:
        return self.problem in (_OUTSIDE, _ASTRAY, _HIDDEN)


def locate(model: Path, location: str) -> tuple[ExternalFile, Path | None]:
    """`model` is the path as given. If it is a link, its data may also lie where it leads."""
    if not location or "\0" in location or re.match(r"[/\\]|[A-Za-z]:", location):
        return ExternalFile(location, problem=_OUTSIDE), None
    given, real, path = (
        Path(os.path.realpath(each)) for each in (model.parent, model, model.parent / location)
    )
    leaves = posixpath.normpath(location.replace("\\", "/")).split("/")[0] == ".."
    inside = [path.relative_to(base) for base in (given, real.parent) if path.is_relative_to(base)]
    is_plain = inside and not any(part.startswith(".") for part in inside[0].parts)
    if leaves or not (is_plain or _is_cached_blob(path, given)):
        if not inside or "..\\" in location:
            return ExternalFile(location, problem=_OUTSIDE), None
        return ExternalFile(location, problem=_ASTRAY if leaves else _HIDDEN, may_load=True), None
    try:
        status = path.stat()
    except FileNotFoundError:
        return ExternalFile(location, problem="is missing"), None
    except OSError as error:
        return ExternalFile(location, problem=f"cannot be read: {error.strerror}"), None
    if not stat.S_ISREG(status.st_mode):
        return ExternalFile(location, problem="is not a regular file"), None
    return ExternalFile(location, status.st_size), path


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
