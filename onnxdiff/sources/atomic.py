"""Replaces files whole or not at all."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from onnxdiff.errors import OnnxdiffError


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
