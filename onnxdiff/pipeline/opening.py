"""Turns each kind of source into a file on disk."""

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from onnxdiff.sources.file import ModelFile
from onnxdiff.sources.names import is_on_hub, is_revision
from onnxdiff.sources.scratch import spooled

if TYPE_CHECKING:
    from onnx import ModelProto

    from onnxdiff.inspection.model import Model
    from onnxdiff.inspection.profile import Profile

type Source = str | os.PathLike[str] | ModelProto


@contextmanager
def open_model(source: Source, hashes: bool = False) -> Iterator[ModelFile]:
    """A path, `REV:path`, hub address or ModelProto, as a file with its external data beside it.

    Hashing starts before onnx is imported, which is why the callers import so late.
    """
    with _on_disk(source) as file, _without_collection():
        if hashes:
            file.start_hashing()
        try:
            yield file
        except Exception:  # a change under our hands would be its true cause
            file.require_unchanged()
            raise
        file.require_unchanged()


def read_model(file: ModelFile) -> Model:
    from onnxdiff.inspection.model import Model

    model = Model(file)
    file.watch(model.storage.external_paths)
    return model


def profile_of(model: Model, infer: bool = True) -> Profile:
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
    elif is_on_hub(source) or is_revision(source):
        from onnxdiff.pipeline.fetching import fetched

        with fetched(str(source)) as file:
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
