"""A model file on disk, hashed in the background while it is analysed."""

import hashlib
import mmap
import os
import stat
import threading
from contextlib import suppress
from pathlib import Path

from onnxdiff.errors import OnnxdiffError
from onnxdiff.sources.names import printable

# Large, so that the hashing thread seldom waits for the interpreter lock.
_HASH_CHUNK = 16 << 20
_SPARE_CORES = threading.Semaphore(max(1, (os.cpu_count() or 1) - 1))


class ModelFile:
    """`path` is never resolved, because external data is relative to the folder as given."""

    def __init__(
        self, path: str | os.PathLike[str], label: str | None = None, has_folder: bool = True
    ) -> None:
        self.path, self.has_folder = Path(path), has_folder
        self.label = printable(label or path)
        self._sha256: str | None = None
        self._hashing, self._is_started = threading.Lock(), False
        try:
            status = self.path.stat()
        except OSError as error:
            raise OnnxdiffError(f"{self.label}: {error.strerror}") from None
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise OnnxdiffError(f"{self.label}: is {kind}, not a model file")
        self.size = status.st_size

    def start_hashing(self) -> None:
        if not self._is_started:
            self._is_started = True
            threading.Thread(target=self._hash_on_a_spare_core, daemon=True).start()

    def skip_hashing(self) -> None:
        self._sha256, self._is_started = "", True

    def sha256(self) -> str:
        """Waits for the background thread, or does its work if it has not had a core yet."""
        with self._hashing:
            if self._sha256 is None:
                self._sha256 = self._hash()
            return self._sha256

    def _hash_on_a_spare_core(self) -> None:
        with _SPARE_CORES, suppress(OnnxdiffError):  # the caller of `sha256` meets the error again
            self.sha256()

    def _hash(self) -> str:
        # Unlike a bytearray, fresh pages are not zeroed while the interpreter lock is held.
        digest, buffer = hashlib.sha256(), memoryview(mmap.mmap(-1, _HASH_CHUNK))
        try:
            with self.path.open("rb", buffering=0) as file:
                while count := file.readinto(buffer):
                    digest.update(buffer[:count])
                if file.tell() != self.size:
                    raise OSError(0, "the file changed while it was being read")
        except OSError as error:
            raise OnnxdiffError(f"{self.label}: {error.strerror}") from None
        return digest.hexdigest()
