"""A model file on disk, hashed in the background while it is analysed."""

import hashlib
import os
import stat
import threading
from concurrent.futures import Future
from pathlib import Path

from onnxdiff.errors import OnnxdiffError
from onnxdiff.sources.names import printable

# Large, so that the hashing thread seldom waits for the interpreter lock.
_HASH_CHUNK = 4 << 20


class ModelFile:
    """`path` is never resolved, because external data is relative to the folder as given."""

    def __init__(
        self, path: str | os.PathLike[str], label: str | None = None, has_folder: bool = True
    ) -> None:
        self.path, self.has_folder = Path(path), has_folder
        self.label = printable(label or path)
        self._sha256: Future[str] | None = None
        try:
            status = self.path.stat()
        except OSError as error:
            raise OnnxdiffError(f"{self.label}: {error.strerror}") from None
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise OnnxdiffError(f"{self.label}: is {kind}, not a model file")
        self.size = status.st_size

    def start_hashing(self) -> Future[str]:
        if self._sha256 is None:
            self._sha256 = Future()
            threading.Thread(target=self._hash, args=[self._sha256], daemon=True).start()
        return self._sha256

    def sha256(self) -> str:
        return self.start_hashing().result()

    def _hash(self, result: Future[str]) -> None:
        digest, buffer = hashlib.sha256(), memoryview(bytearray(min(self.size, _HASH_CHUNK)))
        try:
            with self.path.open("rb", buffering=0) as file:
                while count := file.readinto(buffer):
                    digest.update(buffer[:count])
                if file.tell() != self.size:
                    raise OSError(0, "the file changed while it was being read")
        except OSError as error:
            result.set_exception(OnnxdiffError(f"{self.label}: {error.strerror}"))
        else:
            result.set_result(digest.hexdigest())
