"""Replaces files whole or not at all."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from onnxdiff.errors import OnnxdiffError


def require_writable(outputs: Collection[Path], inputs: Iterable[str | Path]) -> None:
    """`inputs` are the files that are read, which no output may replace."""
    for path in outputs:
        if not os.path.lexists(path.parent):
            raise OnnxdiffError(f"{path}: cannot be written: there is no folder {path.parent}")
        for place in (path.parent, path):
            if os.path.exists(place) and not os.access(place, os.W_OK):  # noqa: PTH110 (never raises)
                raise OnnxdiffError(f"{path}: cannot be written: {place} is read-only")
    existing = [path for path in outputs if os.path.lexists(path)]
    for source in map(Path, inputs) if existing else ():
        for path in existing:
            with suppress(OSError):  # one of them is not on disk
                if path.samefile(source):
                    raise OnnxdiffError(f"{path}: is an input, and will not be overwritten")


def replace_file(path: Path, content: bytes) -> None:
    replace_files({path: content})


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """All are drafted first, so that a full disk does not leave old reports beside new ones."""
    with ExitStack() as cleanup:
        drafts = {}
        for path, content in contents.items():
            with _writing(path):
                target = Path(os.path.realpath(path))
                if target.exists() and not target.is_file():
                    raise OSError(0, "is not a regular file")
                draft = target.with_name(f".onnxdiff-{os.urandom(4).hex()}.tmp")
                cleanup.callback(_discard, draft)
                draft.write_bytes(content)
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                drafts[path] = draft, target
        for path, (draft, target) in drafts.items():
            with _writing(path):
                draft.replace(target)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OnnxdiffError(f"{path}: cannot be written: {error.strerror}") from None


def _discard(draft: Path) -> None:
    with suppress(OSError):  # it has become the file, or was never made
        draft.unlink()
