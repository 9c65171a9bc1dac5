"""Tells what kind of data `--inputs` names, and hands it to the reader for that kind."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.model import Model
from onnxdiff.runtime.data import arrays, audio, functions, images, table, text
from onnxdiff.runtime.data.folders import files_under
from onnxdiff.runtime.data.functions import UserFunction
from onnxdiff.runtime.data.intake import Intake
from onnxdiff.runtime.data.sample import Sample
from onnxdiff.runtime.options import Feeds
from onnxdiff.sources.names import printable

type Source = Path | Feeds

_FILES = text.SUFFIXES | table.SUFFIXES | images.SUFFIXES | audio.SUFFIXES


def require_valid(source: Source) -> None:
    """Refuses what cannot work, without the base and without reading any data."""
    if callable(source) or functions.file_of(source):
        UserFunction(source)
    elif not source.exists():
        raise OnnxdiffError(f"{source}: there is no such file or folder of inputs")
    elif arrays.files_in(source):
        return
    elif source.is_dir() and not _media(source):
        raise OnnxdiffError(
            f"{source}: holds no image, no audio, no .npz or .npy file, and no test_data_set_* "
            "folder. For text or a table, name the file itself."
        )
    elif not source.is_dir() and source.suffix.lower() not in _FILES:
        raise OnnxdiffError(
            f"{source}: is no kind of input that onnxdiff reads. It takes .txt, .jsonl, .csv, "
            ".npz, .npy, images, audio, and FILE.py:FUNCTION."
        )


def files(source: Source) -> list[Path]:
    if callable(source):
        return []
    found = arrays.files_in(source) or list(_media(source).values())
    return found or [functions.file_of(source) or source]


def texts(source: Source) -> Iterator[text.Text] | None:
    if callable(source) or source.suffix.lower() not in text.SUFFIXES or source.is_dir():
        return None
    return text.read(source)


def samples(
    source: Source,
    base: Model,
    processor: Path | None = None,
    frozen: Mapping[str, int] = MappingProxyType({}),
    carried: Collection[str] = (),
) -> Iterator[Sample]:
    """A stream, which may be long. Call again to read it again.

    `frozen` has the sizes that the candidate fixes, by INPUT:AXIS, and files are fitted to them.
    `carried` names the inputs that the caller feeds back from the outputs, which feeds may lack.
    """
    require_valid(source)
    if callable(source) or functions.file_of(source):
        return functions.samples(UserFunction(source), base, carried)
    if ready := arrays.files_in(source):
        return arrays.samples(ready, base, carried)
    intake = Intake(base, frozen, carried)
    if media := _media(source):
        is_image = next(iter(media.values())).suffix.lower() in images.SUFFIXES
        return (images.samples if is_image else audio.samples)(media, intake, processor)
    if source.suffix.lower() in table.SUFFIXES:
        return table.samples(source, intake)
    return text.samples(source, intake, processor)


def _media(path: Path) -> dict[str, Path]:
    """The audio files or the images, whichever are more, by the names that a report shows."""
    folder, found = (path, files_under(path)) if path.is_dir() else (path.parent, [path])
    kinds = ([f for f in found if f.suffix.lower() in kind.SUFFIXES] for kind in (audio, images))
    return {printable(file.relative_to(folder).as_posix()): file for file in max(kinds, key=len)}
