"""Opens what git hands to a diff driver: copies of two files, without their external data."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.profile import Profile
from onnxdiff.pipeline import pair
from onnxdiff.pipeline.opening import open_model, profile_of
from onnxdiff.pipeline.plan import plan
from onnxdiff.rules.report import Report
from onnxdiff.sources import git
from onnxdiff.sources.file import ModelFile

_LINK = "120000"


class Side(NamedTuple):
    label: str
    path: str  # in the repository
    file: str
    blob: str
    mode: str

    @property
    def is_absent(self) -> bool:
        return self.mode == "."

    @property
    def is_working_tree(self) -> bool:
        return not self.blob.strip("0")


def describe(old: Side, new: Side, quick: bool, policy: Path | None) -> Report | Profile:
    with _opened(new) as candidate:
        if old.is_absent:
            candidate.start_hashing()
            return profile_of(Model(candidate))
        with _opened(old) as base:
            report = pair.compare_files(base, candidate, plan(quick=quick, policy=policy))
            return replace(report, has_paths=False)


@contextmanager
def _opened(side: Side) -> Iterator[ModelFile]:
    if side.mode == _LINK:
        raise OnnxdiffError(f"{side.label}: is a symbolic link")
    copy = ModelFile(side.file, side.label)
    if not (locations := [file.location for file in Model(copy).storage.external_files]):
        yield copy
    elif side.is_working_tree:
        yield ModelFile(side.path, side.label)
    else:
        with open_model(str(_home(side, locations))) as file:
            yield ModelFile(file.path, side.label)


def _home(side: Side, locations: list[str]) -> git.GitPath:
    """Git does not say which revision it is showing. Any will do, if all have the same data."""
    folder = posixpath.dirname(side.path)
    inside = [name for name in locations if not posixpath.normpath(name).startswith(("../", "/"))]
    paths = [side.path, *(posixpath.join(folder, name) for name in inside)]
    log = git.git("--literal-pathspecs", "rev-list", "--all", "--full-history", "--", *paths)
    places = [git.GitPath(revision, side.path) for revision in ["", *log.decode().split()]]
    homes = {
        tuple(place.beside(locations)): place
        for place, found in zip(places, git.look_up(map(str, places)), strict=True)
        if found and found.id == side.blob
    }
    if len(homes) != 1:
        raise OnnxdiffError(
            f"{side.label}: git does not say which version of the external data goes with it. "
            f"Name the revisions: onnxdiff REV:{side.path} {side.path}"
        )
    return next(iter(homes.values()))
