"""Works out where each TensorProto keeps its values: raw, in a typed field, or in another file."""

import posixpath
from collections import defaultdict
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection import dtypes, external, limits, wire
from onnxdiff.inspection.external import ExternalFile
from onnxdiff.inspection.payloads import FileRange, InMemory, Missing, Payload, Varints
from onnxdiff.inspection.tensors import Shape, SparseTensor, StringTensor, Tensor
from onnxdiff.sources.file import ModelFile

_FLOAT_FIELDS = {"float_data": "<f4", "double_data": "<f8"}
_VARINT_STEPS = np.array([1 << bits for bits in range(7, 64, 7)], np.uint64)
_LFS_POINTER = b"version https://git-lfs"


class _MalformedError(Exception):
    pass


class Storage:
    """Collects a model's tensors as its graph is indexed."""

    def __init__(self, source: ModelFile, spans: dict[str, wire.Span]) -> None:
        self.tensors: list[Tensor] = []
        self.malformed: list[tuple[str, str]] = []  # a tensor's name, and what is wrong with it
        self.unknown_keys: set[str] = set()  # in external references
        self.external_protos: list[TensorProto] = []
        self.external_names: set[str] = set()
        self.external_paths: dict[str, Path] = {}
        self._source, self._spans = source, spans
        self._files: dict[str, ExternalFile] = {}
        self._ranges: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def add(self, proto: TensorProto, name: str) -> Tensor:
        kind, shape = dtypes.dtype(proto.data_type), tuple(proto.dims[:])
        if len(shape) > limits.TENSOR_RANK:  # before the sizes are multiplied
            _require_within_limits(name, shape, limits.TENSOR_ELEMENTS)
        tensor = Tensor(name, kind, shape, InMemory(raw := proto.raw_data))
        is_plain = raw and len(raw) == tensor.nbytes and min(shape, default=1) > 0
        if not is_plain or proto.data_location:
            tensor = self._uncommon(proto, tensor)
        self.tensors.append(tensor)
        return tensor

    def add_sparse(self, proto: SparseTensorProto, name: str) -> Tensor:
        shape = tuple(max(size, 0) for size in proto.dims)
        _require_within_limits(name, shape, limits.SPARSE_ELEMENTS)
        entries, indices = self.add(proto.values, name), self.add(proto.indices, f"{name} indices")
        return SparseTensor(name, shape, entries, indices)

    def add_array(self, array: dtypes.Array, name: str) -> Tensor:
        """Registers the `value_floats` and similar attributes of a Constant node."""
        self.tensors.append(tensor := Tensor.of(name, array))
        if tensor.dtype is dtypes.INT64:
            tensor.stored_bytes = _varint_bytes(array)
        return tensor

    def add_file(self, location: str) -> Tensor | None:
        """The bytes of a whole file that is part of the model, if they can be read."""
        file = self._file(location)
        if file.problem:
            return None
        self._ranges[file.location].append((0, file.size_bytes))
        payload = FileRange(self.external_paths[file.location], file.location, 0)
        return Tensor(file.location, dtypes.UINT8, (file.size_bytes,), payload)

    @cached_property
    def external_files(self) -> list[ExternalFile]:
        for location, ranges in self._ranges.items():
            covered = reached = 0
            for start, end in sorted(ranges):
                covered += max(0, end - max(start, reached))
                reached = max(reached, end)
            self._files[location].referenced_bytes = covered
        return sorted(self._files.values(), key=lambda file: file.location)

    def _uncommon(self, proto: TensorProto, tensor: Tensor) -> Tensor:
        _require_within_limits(tensor.name, tensor.shape, limits.TENSOR_ELEMENTS)
        try:
            if min(tensor.shape, default=0) < 0:
                tensor = Tensor(tensor.name, tensor.dtype, (1,), tensor.payload)
                raise _MalformedError("has a negative dimension")
            if tensor.dtype is dtypes.STRING:
                _require_count(len(proto.string_data), tensor.size, "strings")
                return StringTensor(tensor.name, tensor.shape, list(proto.string_data))
            if not tensor.dtype.bits:
                raise _MalformedError(f"has the element type {tensor.dtype.name}")
            tensor.payload = self._payload(proto, tensor)
        except _MalformedError as error:
            self.malformed.append((tensor.name, str(error)))
            tensor.payload = Missing(f"{self._source.label}: {tensor.name} {error}")
            tensor.stored_bytes = 0
        return tensor

    def _payload(self, proto: TensorProto, tensor: Tensor) -> Payload:
        field = helper.tensor_dtype_to_field(proto.data_type)
        entries = getattr(proto, field)[:]
        place = {entry.key: entry.value for entry in proto.external_data}
        if span := self._spans.get(place.get("location", "")):
            if entries or proto.raw_data or proto.external_data[1:] or not proto.data_location:
                cause = f"is corrupt: {tensor.name} is written twice. Save the model again."
                raise OnnxdiffError(f"{self._source.label}: {cause}")
            return self._lifted(span, tensor)
        if proto.data_location == TensorProto.EXTERNAL:
            self.external_protos.append(proto)
            self.external_names.update([tensor.name, proto.name or tensor.name])
            return self._external(place, tensor)
        if proto.HasField("raw_data"):
            _require_count(len(proto.raw_data), tensor.nbytes, "bytes")
            return tensor.payload
        if field in _FLOAT_FIELDS:
            raw = np.array(entries, _FLOAT_FIELDS[field]).tobytes()
        else:
            wide = np.array(entries, np.uint64 if field == "uint64_data" else np.int64)
            raw = _repacked(wide.astype(f"<u{_entry_bytes(tensor)}"), tensor)
            tensor.stored_bytes = _varint_bytes(wide)
        _require_count(len(raw), tensor.nbytes, "bytes")
        return InMemory(raw)

    def _lifted(self, span: wire.Span, tensor: Tensor) -> Payload:
        field = TensorProto.DESCRIPTOR.fields_by_number[span.field].name
        if field not in ("raw_data", helper.tensor_dtype_to_field(tensor.dtype.code)):
            raise _MalformedError(f"keeps {tensor.dtype.name} values in {field}")
        tensor.stored_bytes = span.length
        source = FileRange(self._source.path, self._source.label, span.offset)
        if field == "raw_data" or field in _FLOAT_FIELDS:
            _require_count(span.length, tensor.nbytes, "bytes")
            return source
        varints = Varints(source, span.length, _entry_bytes(tensor))
        if tensor.dtype.bits == 6:
            _require_count(varints.count, tensor.size, "values")
            return InMemory(_repacked(varints.read([0], tensor.size)[0], tensor))
        _require_count(varints.count * _entry_bytes(tensor), tensor.nbytes, "bytes")
        return varints

    def _file(self, location: str) -> ExternalFile:
        if not self._source.has_folder:
            cause = "refers to external data that is not loaded. Pass the model's path instead."
            raise OnnxdiffError(f"{self._source.label}: {cause}")
        if ".." not in location.split("/") and location:
            location = posixpath.normpath(location)
        if location not in self._files:
            self._files[location], path = external.locate(self._source.path, location)
            if path:
                self.external_paths[location] = path
        return self._files[location]

    def _external(self, place: dict[str, str], tensor: Tensor) -> Payload:
        file = self._file(place.get("location", ""))
        location, tensor.stored_bytes = file.location, 0
        offset, length = (_number(place.get(key), key) for key in ("offset", "length"))
        if length:
            _require_count(length, tensor.nbytes, "bytes")
        ranges = [(offset, offset + tensor.nbytes)]
        for key in place.keys() - {"location", "offset", "length", "checksum"}:
            if key.startswith("prepacked"):
                ranges += _prepacked_ranges(place[key])
            else:
                self.unknown_keys.add(key)
        self._ranges[location] += ranges
        if location not in self.external_paths:
            return Missing(f"{location} {file.problem}")
        payload = FileRange(self.external_paths[location], location, offset)
        if max(end for _, end in ranges) <= file.size_bytes:
            return payload
        file.problem = file.problem or _why_short(payload.path, file, tensor)
        return Missing(f"{location} {file.problem}")


def _require_within_limits(name: str, shape: Shape, elements: int) -> None:
    limits.require_within(limits.TENSOR_RANK, len(shape), f"the rank of {name}")
    limits.require_within(elements, prod(filter(None, shape)), f"the element count of {name}")


def _require_count(found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise _MalformedError(f"has {found:,} {unit} of data, but its shape needs {needed:,}")


def _prepacked_ranges(entry: str) -> list[tuple[int, int]]:
    """onnxruntime's copies of a weight in its kernels' layouts: `key|offset;length;checksum|...`"""
    blobs = [blob.split(";") for blob in entry.split("|")[1:] if blob.count(";") == 2]
    places = [(_number(start, "offset"), _number(size, "length")) for start, size, _ in blobs]
    return [(start, start + size) for start, size in places]


def _number(text: str | None, key: str) -> int:
    text = text or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise _MalformedError(f"has an external {key} that is not a byte count")
    return int(text)


def _entry_bytes(tensor: Tensor) -> int:
    return max(1, tensor.dtype.bits // 8)


def _varint_bytes(entries: dtypes.Array) -> int:
    return entries.size + int(np.sum(_VARINT_STEPS.searchsorted(entries.view(np.uint64), "right")))


def _repacked(entries: dtypes.Array, tensor: Tensor) -> bytes:
    """Typed entries as raw data. Only 6-bit types have one value per entry and not one byte."""
    if tensor.dtype.bits == 6:
        stream = np.unpackbits(entries[:, None], axis=1, count=6, bitorder="little")
        entries = np.packbits(stream, bitorder="little")
    return entries.tobytes()


def _why_short(path: Path, file: ExternalFile, tensor: Tensor) -> str:
    head = FileRange(path, file.location, 0).read([0], min(file.size_bytes, len(_LFS_POINTER)))
    if head.tobytes() == _LFS_POINTER:
        return "is a Git LFS pointer: run `git lfs pull`"
    return f"is too short: it has {file.size_bytes:,} bytes and ends before {tensor.name} does"
