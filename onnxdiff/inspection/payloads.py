"""The bytes of one tensor, wherever they lie, read a range at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cached_property
from io import FileIO
from pathlib import Path
from typing import Protocol

import numpy as np

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.dtypes import Array

_MOST_OPEN = 8
_WORTH_A_SEEK = 8 << 10  # bytes between two rows: reading fewer takes less time than another call
_MOST_READ_OVER = 4 << 20
_open_files: ContextVar[dict[Path, FileIO] | None] = ContextVar("open_files", default=None)


class UnreadableError(OnnxdiffError):
    """A tensor's data cannot be read. The message names the file."""


class Payload(Protocol):
    def read(self, offsets: Sequence[int], length: int) -> Array:
        """One row of `length` raw bytes for each offset."""


class InMemory:
    __slots__ = ("content",)

    def __init__(self, content: bytes) -> None:
        self.content = content

    def read(self, offsets: Sequence[int], length: int) -> Array:
        rows = b"".join([self.content[offset : offset + length] for offset in offsets])
        return np.frombuffer(rows, np.uint8).reshape(len(offsets), length)


class FileRange:
    """Any thread can read it, and no descriptor is held except within `files_kept_open`."""

    __slots__ = ("label", "offset", "path")

    def __init__(self, path: Path, label: str, offset: int) -> None:
        self.path, self.label, self.offset = path, label, offset

    def read(self, offsets: Sequence[int], length: int) -> Array:
        if len(offsets) > 2:
            first, span = min(offsets), max(offsets) - min(offsets) + length
            if span - len(offsets) * length <= min(len(offsets) * _WORTH_A_SEEK, _MOST_READ_OVER):
                covering = self._rows([first], span)
                windows = np.ndarray((span - length + 1, length), np.uint8, covering, 0, (1, 1))
                return np.asarray(windows[np.subtract(offsets, first)])
        return self._rows(offsets, length)

    def _rows(self, offsets: Sequence[int], length: int) -> Array:
        rows = np.empty(len(offsets) * length, np.uint8)
        content = rows.data
        try:
            with _opened(self.path) as file:
                for row, offset in enumerate(offsets):
                    file.seek(self.offset + offset)
                    rest = content[row * length : (row + 1) * length]
                    while rest:  # one read gives at most 2 GiB
                        if not (count := file.readinto(rest)):
                            raise OSError(0, "the file ends before the tensor's data does")
                        rest = rest[count:]
        except OSError as error:
            raise UnreadableError(f"{self.label}: {error.strerror}") from None
        return rows.reshape(len(offsets), length)


class Varints:
    """A packed integer field such as `int32_data`, read as if it were raw data."""

    _BLOCK = 4096
    _LONGEST = 10

    def __init__(self, source: FileRange, length: int, entry_bytes: int) -> None:
        self._source, self._length = source, length
        self._entry = np.dtype(f"<u{entry_bytes}")

    def read(self, offsets: Sequence[int], length: int) -> Array:
        width = self._entry.itemsize
        rows = [self._entries(offset // width, length // width) for offset in offsets]
        return np.stack(rows).view(np.uint8)

    @property
    def count(self) -> int:
        return int(self._ended_before[-1])

    @cached_property
    def _ended_before(self) -> Array:
        """How many entries end before each block."""
        counts, step = [np.zeros(1, np.int64)], self._BLOCK * 256
        for start in range(0, self._length, step):
            last = self._source.read([start], min(step, self._length - start))[0] < 0x80
            counts.append(np.add.reduceat(last, range(0, last.size, self._BLOCK), dtype=np.int64))
        return np.concatenate(counts).cumsum()

    def _entries(self, first: int, count: int) -> Array:
        ended = self._ended_before
        if first + count > ended[-1]:
            raise UnreadableError(f"{self._source.label}: a tensor has fewer values than its shape")
        low = int(np.searchsorted(ended, first, "right")) - 1
        high = int(np.searchsorted(ended, first + count))
        lead = min(self._LONGEST, low * self._BLOCK)  # the first entry may start a block earlier
        start, end = low * self._BLOCK - lead, min(high * self._BLOCK, self._length)
        raw = self._source.read([start], end - start)[0]
        ends = np.flatnonzero(np.append(True, raw < 0x80))
        skip = np.count_nonzero(raw[:lead] < 0x80) + first - ended[low]
        starts, lengths = ends[skip : skip + count], np.diff(ends[skip : skip + count + 1])
        values = np.zeros(count, self._entry)
        for place, shift in enumerate(range(0, self._entry.itemsize * 8, 7)):
            group = (raw.take(starts + place, mode="clip") & 0x7F) * (lengths > place)
            values |= group.astype(self._entry) << shift
        return values


class Missing:
    """Stands in for data that is absent or malformed."""

    __slots__ = ("cause",)

    def __init__(self, cause: str) -> None:
        self.cause = cause

    def read(self, offsets: Sequence[int], length: int) -> Array:
        raise UnreadableError(self.cause)


@contextmanager
def files_kept_open() -> Iterator[None]:
    """For many small reads on this thread, where opening would cost more than reading."""
    files: dict[Path, FileIO] = {}
    token = _open_files.set(files)
    try:
        yield
    finally:
        _open_files.reset(token)
        for file in files.values():
            file.close()


def _opened(path: Path) -> AbstractContextManager[FileIO]:
    files = _open_files.get()
    if files is None or (path not in files and len(files) >= _MOST_OPEN):
        return FileIO(path, opener=_without_blocking)
    if path not in files:
        files[path] = FileIO(path, opener=_without_blocking)
    return nullcontext(files[path])


def _without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))
