"""Brings a model to disk from git or the Hub, with the files that go with it."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxdiff.errors import OnnxdiffError
from onnxdiff.sources import git
from onnxdiff.sources.file import ModelFile
from onnxdiff.sources.hub import HubPath
from onnxdiff.sources.names import is_on_hub, is_preprocessing, is_revision, is_snapshot
from onnxdiff.sources.scratch import scratch_folder


@contextmanager
def fetched(source: str) -> Iterator[ModelFile]:
    """With its external data beside it."""
    if is_on_hub(source):
        address = HubPath.parse(source)
        file = ModelFile(address.download(), source)
        address.download_beside(file.path, absent_data(file))
        yield file
    else:
        with from_git(source) as file:
            _extract_beside(git.GitPath.parse(source), absent_data(file), file.path.parent, source)
            yield file


@contextmanager
def from_git(source: str) -> Iterator[ModelFile]:
    """One file of a revision, alone in a temporary folder."""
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

    files = [] if is_snapshot(file.label) else Model(file).storage.external_files
    return [external.location for external in files if external.problem == "is missing"]


def fetch_preprocessing(file: ModelFile) -> None:
    """A model from git or the Hub gets the tokenizer and the like of its folder and the parent."""
    if is_on_hub(file.label):
        address, paths = HubPath.parse(file.label), []
        with suppress(OnnxdiffError):  # with no network, the cache has to do, as for the model
            paths = [posixpath.split(path) for path in address._replace(path="").files_below()]
        for step, folder in _folders_near(address.path).items():
            names = [name for home, name in paths if home == folder and is_preprocessing(name)]
            address.download_beside(file.path, [step + name for name in names])
    elif is_revision(file.label):
        place = git.GitPath.parse(file.label)
        for step, folder in _folders_near(place.path).items():
            names = [*filter(is_preprocessing, git.GitPath(place.revision, folder).names())]
            sibling = git.GitPath(place.revision, posixpath.join(folder, "model"))
            _extract_beside(sibling, names, file.path.parent / step, file.label)


def _folders_near(path: str) -> dict[str, str]:
    home = posixpath.dirname(path)
    return {"": home, "../": posixpath.dirname(home)} if home else {"": home}


def _extract_beside(place: git.GitPath, locations: list[str], folder: Path, label: str) -> None:
    """What the revision lacks stays absent, and is reported as it would be on disk."""
    blobs = place.beside(locations) if locations else []
    for location, blob in zip(locations, blobs, strict=True):
        destination = Path(os.path.normpath(folder / location))
        if blob and not destination.exists():
            git.extract(blob, destination, f"{label}: {location}")
