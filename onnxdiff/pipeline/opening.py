"""Turns each kind of source into a file on disk."""

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from onnxdiff.errors import OnnxdiffError
from onnxdiff.sources.file import ModelFile
from onnxdiff.sources.names import is_revision, is_snapshot
from onnxdiff.sources.scratch import scratch_folder, spooled

if TYPE_CHECKING:
    from onnx import ModelProto

Source: TypeAlias = "str | os.PathLike[str] | ModelProto"


@contextmanager
def open_model(source: Source) -> Iterator[ModelFile]:
    """A path, git's `REV:path` or a ModelProto, as a file with its external data beside it."""
    if not isinstance(source, str | os.PathLike):
        with spooled(source) as file:
            yield file
    elif is_revision(source):
        with from_git(str(source)) as file:
            if not is_snapshot(source):
                _fetch_external_data(file, str(source))
            yield file
    else:
        yield ModelFile(source)


@contextmanager
def open_hashing(*sources: Source, hashes: bool = True) -> Iterator[list[ModelFile]]:
    """Starts hashing before onnx is imported, which is why the callers import so late."""
    with ExitStack() as stack:
        if gc.isenabled():  # a large graph is millions of objects, and none of them is garbage
            gc.disable()
            stack.callback(gc.enable)
        files = [stack.enter_context(open_model(source)) for source in sources]
        for file in files:
            if hashes:
                file.start_hashing()
            else:
                file.skip_hashing()
        yield files


@contextmanager
def from_git(source: str) -> Iterator[ModelFile]:
    """One file of a revision, alone in a temporary folder."""
    from onnxdiff.sources import git

    place = git.GitPath.parse(source)
    if (blob := place.require()).kind != "blob":
        raise OnnxdiffError(f"{source}: is a directory, not a model file")
    with scratch_folder(source) as folder:
        path = folder / Path(place.path).name
        git.extract(blob, path, source)
        yield ModelFile(path, source)


def absent_data(file: ModelFile) -> list[str]:
    """The external files that the model may read, and that are not beside it."""
    from onnxdiff.inspection.model import Model

    files = Model(file).storage.external_files
    return [external.location for external in files if external.problem == "is missing"]


def _fetch_external_data(file: ModelFile, source: str) -> None:
    """What the revision lacks stays absent, and is reported as it would be on disk."""
    from onnxdiff.sources import git

    locations = absent_data(file)
    blobs = git.GitPath.parse(source).beside(locations) if locations else []
    for location, blob in zip(locations, blobs, strict=True):
        destination = Path(os.path.normpath(file.path.parent / location))
        if blob and not destination.exists():
            git.extract(blob, destination, f"{source}: {location}")
