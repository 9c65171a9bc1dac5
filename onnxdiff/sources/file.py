"""A model file on disk, hashed in the background while it is analysed."""

import mmap
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxdiff.errors import OnnxdiffError
from onnxdiff.sources.names import printable

# Large, so that the hashing thread seldom waits for the interpreter lock.
_HASH_CHUNK = 16 << 20
_SPARE_CORES = threading.Semaphore(max(1, (os.cpu_count() or 1) - 1))


class ChangedError(OnnxdiffError):
    """A result would be about no one version of the file."""


class ModelFile:
    """`path` is never resolved, because external data is relative to the folder as given."""

    def __init__(
        self, path: str | os.PathLike[str], label: str | None = None, has_folder: bool = True
    ) -> None:
        self.path, self.has_folder = Path(path), has_folder
        self.label = printable(label or path)
        self._sha256: str | None = ""  # None while it is awaited
        self._hashing = threading.Lock()
        try:
            status = self.path.stat()
        except OSError as error:
            raise OnnxdiffError(f"{self.label}: {error.strerror}") from None
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise OnnxdiffError(f"{self.label}: is {kind}, not a model file")
        self.size = status.st_size
        self._watched = {self.path: status}

    def watch(self, locations: Iterable[str]) -> None:
        """Makes these files of its folder a part of the model, for `require_unchanged`."""
        for path in (self.path.parent / location for location in locations):
            with self._while_there(path):
                self._watched.setdefault(path, path.stat())

    def require_unchanged(self) -> None:
        for path, before in list(self._watched.items()):  # the hashing thread asks too
            with self._while_there(path):
                if not _is_untouched(before, path.stat()):
                    raise OSError

    @contextmanager
    def _while_there(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError:
            what = "" if path == self.path else f" its data in {printable(path.name)}"
            cause = "changed while it was being read. Try again when it is written."
            raise ChangedError(f"{self.label}:{what} {cause}") from None

    def start_hashing(self) -> None:
        self._sha256 = None
        threading.Thread(target=self._hash_on_a_spare_core, daemon=True).start()

    def sha256(self) -> str:
        """Empty without `start_hashing`. Does that thread's work if it has not had a core yet."""
        with self._hashing:
            if self._sha256 is None:
                self._sha256 = self._hash()
            return self._sha256

    def _hash_on_a_spare_core(self) -> None:
        with _SPARE_CORES, suppress(OnnxdiffError):  # the caller of `sha256` meets the error again
            self.sha256()

    def _hash(self) -> str:
        import hashlib

        # Unlike a bytearray, fresh pages are not zeroed while the interpreter lock is held.
        digest, buffer = hashlib.sha256(), memoryview(mmap.mmap(-1, _HASH_CHUNK))
        try:
            with self.path.open("rb", buffering=0) as file:
                while count := file.readinto(buffer):
                    digest.update(buffer[:count])
        except OSError as error:
            raise OnnxdiffError(f"{self.label}: {error.strerror}") from None
        self.require_unchanged()
        return digest.hexdigest()


def _is_untouched(before: os.stat_result, now: os.stat_result) -> bool:
    """Only the time of the last status change shows a file that was moved away and back, or
    rewritten with its old date. Other hard links come and go, which changes that time too."""
    return (
        os.path.samestat(before, now)
        and (before.st_size, before.st_mtime_ns) == (now.st_size, now.st_mtime_ns)
        and (before.st_ctime_ns == now.st_ctime_ns or max(before.st_nlink, now.st_nlink) > 1)
    )
