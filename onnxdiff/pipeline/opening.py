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

    from onnxdiff.inspection.model import Model
    from onnxdiff.inspection.profile import Profile

Source: TypeAlias = "str | os.PathLike[str] | ModelProto"


@contextmanager
def open_model(source: Source, hashes: bool = False) -> Iterator[ModelFile]:
    """A path, git's `REV:path` or a ModelProto, as a file with its external data beside it.

    Hashing starts before onnx is imported, which is why the callers import so late.
    """
    with _on_disk(source) as file, _without_collection():
        if hashes:
            file.start_hashing()
        else:
            file.skip_hashing()
        try:
            yield file
        except Exception:  # a change under our hands would be its true cause
            file.require_unchanged()
            raise
        file.require_unchanged()


def read_model(file: ModelFile) -> "Model":
    from onnxdiff.inspection.model import Model

    model = Model(file)
    file.watch(model.storage.external_paths)
    return model


def profile_of(model: "Model", infer: bool = True) -> "Profile":
    """With its hash, if the file was opened for one."""
    from onnxdiff.inspection.profile import characterize

    profile = characterize(model, infer)
    profile.sha256 = model.source.sha256()
    return profile


@contextmanager
def _on_disk(source: Source) -> Iterator[ModelFile]:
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
def _without_collection() -> Iterator[None]:
    """A large graph is millions of objects, and none of them is garbage."""
    with ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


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
