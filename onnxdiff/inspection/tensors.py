"""Stored tensors: a dtype and a shape, with values that are read only when asked for."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from math import prod

import numpy as np

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array, DType
from onnxdiff.inspection.payloads import InMemory, Missing, Payload, UnreadableError

type Shape = tuple[int, ...]
type Box = tuple[slice, ...]  # one slice per axis, each with a start, a stop and no step

TILE = 1 << 17  # elements read at a time: a few tiles of float32 fit a core's cache
_DECODED_WHOLE = 1024  # elements, which take less time than finding a part of them


def whole(shape: Shape) -> Box:
    return tuple(slice(0, size) for size in shape)


def extent(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def moved(box: Box, offsets: Sequence[int]) -> Box:
    return tuple(slice(s.start + by, s.stop + by) for s, by in zip(box, offsets, strict=True))


def tile_shape(shape: Shape, order: Sequence[int], elements: int = TILE) -> Shape:
    """A block of about `elements` that is contiguous when axes are stored in `order`."""
    tile = [1] * len(shape)
    for axis in reversed(order):
        tile[axis] = max(1, min(shape[axis], elements))
        elements //= tile[axis]
    return tuple(tile)


def tiles(shape: Shape, tile: Shape | None = None) -> Iterator[Box]:
    steps = tile or tile_shape(shape, range(len(shape)))
    spans = [
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, steps, strict=True)
    ]
    return product(*spans) if all(shape) else iter(())


class Tensor:
    """`nbytes` is the size as raw data; `stored_bytes` is what it takes in the model file."""

    __slots__ = ("dtype", "name", "nbytes", "payload", "shape", "size", "stored_bytes")

    def __init__(self, name: str, kind: DType, shape: Shape, payload: Payload) -> None:
        self.name, self.dtype, self.shape, self.payload = name, kind, shape, payload
        self.size = prod(shape)
        self.nbytes = self.stored_bytes = (self.size * kind.bits + 7) // 8

    @staticmethod
    def of(name: str, array: Array) -> Tensor:
        if array.dtype == object:
            return StringTensor(name, array.shape, list(array.flat))
        return Tensor(name, dtypes.of_array(array), array.shape, InMemory(array.tobytes()))

    @property
    def content(self) -> bytes | None:
        """The bytes of a tensor that is small enough to be in memory already."""
        return self.payload.content if isinstance(self.payload, InMemory) else None

    def values(self) -> Array:
        """Every value, as `dtype.computed_as`."""
        return self.read(whole(self.shape))

    def read(self, box: Box) -> Array:
        if self.size <= _DECODED_WHOLE and self.dtype.bits >= 8 and (content := self.content):
            values = dtypes.decode(np.frombuffer(content, np.uint8), self.dtype)
            return np.asarray(values.reshape(self.shape)[box])
        shape, bits = extent(box), self.dtype.bits
        if not all(shape):
            return np.empty(shape, self.dtype.computed_as)
        starts, run = self._runs(box)
        if bits >= 8:
            raw = self.payload.read([start * bits // 8 for start in starts], run * bits // 8)
            return dtypes.decode(raw.reshape(-1), self.dtype).reshape(shape)
        return np.concatenate([self._packed_run(start, run) for start in starts]).reshape(shape)

    def _runs(self, box: Box) -> tuple[list[int], int]:
        """The flat start of each contiguous run in `box`, and their common length."""
        starts, run, stride = [0], 1, 1
        for span, size in zip(reversed(box), reversed(self.shape), strict=True):
            if run == stride:
                starts, run = [span.start * stride], run * (span.stop - span.start)
            else:
                starts = [i * stride + s for i in range(span.start, span.stop) for s in starts]
            stride *= size
        return starts, run

    def _packed_run(self, start: int, count: int) -> Array:
        skip = start % 4  # four elements of any type fill whole bytes
        offset, length = self.dtype.byte_count(start - skip), self.dtype.byte_count(skip + count)
        raw = self.payload.read([offset], length)[0]
        return dtypes.decode(raw, self.dtype)[skip : skip + count]


class StringTensor(Tensor):
    __slots__ = ("_strings",)

    def __init__(self, name: str, shape: Shape, strings: list[bytes]) -> None:
        super().__init__(name, dtypes.STRING, shape, InMemory(repr(strings).encode()))
        self._strings = np.array(strings, object).reshape(shape)
        self.nbytes = self.stored_bytes = sum(map(len, strings))

    def read(self, box: Box) -> Array:
        return np.asarray(self._strings[box], object)


class SparseTensor(Tensor):
    def __init__(self, name: str, shape: Shape, entries: Tensor, indices: Tensor) -> None:
        super().__init__(name, entries.dtype, shape, Missing("a sparse tensor has no raw data"))
        self.entries, self.indices = entries, indices
        self.nbytes = self.stored_bytes = 0  # its two parts are tensors, and counted as such

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        indices, entries = self.indices.values(), self.entries.values()
        try:
            if entries.shape != indices.shape[:1]:
                raise ValueError
            places = indices.T if indices.ndim == 2 else np.unravel_index(indices, self.shape)
            flat = np.asarray(np.ravel_multi_index(tuple(places), self.shape))
            order = np.argsort(flat)
            return flat[order], entries[order]
        except ValueError, IndexError, TypeError:
            raise UnreadableError(f"sparse tensor {self.name} has invalid indices") from None

    def has_valid_indices(self) -> bool:
        try:
            return bool(self._sorted)
        except UnreadableError:
            return False

    def read(self, box: Box) -> Array:
        flat, entries = self._sorted
        starts, run = self._runs(box)
        dense = np.zeros((len(starts), run), self.dtype.computed_as)
        for row, start in zip(dense, starts, strict=True):
            inside = slice(*np.searchsorted(flat, [start, start + run]))
            row[flat[inside] - start] = entries[inside]
        return dense.reshape(extent(box))
