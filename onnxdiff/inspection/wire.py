"""Reads a model without its weights.

Walks the protobuf wire format only far enough to find large tensor payloads. Each is replaced by
an external reference that starts with `#`, which onnx's checker and inference accept unread.
"""

import os
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto

from onnxdiff.inspection import limits

LARGE = 1024  # smaller tensors stay inline, where shape inference can read them

_WINDOW = 1 << 14
_LONGEST_HEADER = 20
_FIXED_LENGTH = {1: 8, 5: 4}
_GROUP_STEP = {3: 1, 4: -1}  # the start and the end of a group, which only an unknown field can be
_VARINT, _DELIMITED = 0, 2
_PAYLOADS = {
    field.number
    for field in TensorProto.DESCRIPTOR.fields
    if field.name.endswith("_data") or field.name == "data_location"
}
_NOTHING_TO_LIFT = {
    "TensorProto": {TensorProto.STRING_DATA_FIELD_NUMBER, TensorProto.EXTERNAL_DATA_FIELD_NUMBER},
    "AttributeProto": {
        AttributeProto.FLOATS_FIELD_NUMBER,
        AttributeProto.INTS_FIELD_NUMBER,
        AttributeProto.STRINGS_FIELD_NUMBER,
    },
}
_INDICES = SparseTensorProto.DESCRIPTOR.fields_by_name["indices"]  # the checker must read these
_NODE_KEY = GraphProto.NODE_FIELD_NUMBER << 3 | _DELIMITED


class WireError(ValueError):
    """The bytes are not protobuf."""


class TruncatedError(WireError):
    """A field runs past the end of the file."""


class Span(NamedTuple):
    """Where a payload lies in the file, and the TensorProto field that held it."""

    field: int
    offset: int
    length: int


class Skeleton(NamedTuple):
    content: bytes
    spans: dict[str, Span]  # by the location that stands in for the payload


def read_skeleton(file: BinaryIO, size: int) -> Skeleton:
    walk = _Walk(file, size, LARGE)
    return Skeleton(walk.message(ModelProto.DESCRIPTOR, 0, size, 0), walk.spans)


def require_shallow(file: BinaryIO, size: int) -> None:
    """For a file that protobuf refused, since it may not say that nesting was the cause."""
    with suppress(WireError):
        _Walk(file, size, 1).message(ModelProto.DESCRIPTOR, 0, size, 0)


def encode_varint(value: int) -> bytes:
    groups = [(value >> shift) & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


class _Field(NamedTuple):
    number: int
    header: int
    start: int
    end: int


class _Walk:
    """Steps over every field of under `shortest` bytes."""

    def __init__(self, file: BinaryIO, size: int, shortest: int) -> None:
        self.spans: dict[str, Span] = {}
        self._file, self._size, self._shortest = file, size, shortest
        self._window, self._window_start = b"", 0
        self._kept = self._nodes = 0
        # Random, so that no model can name one of its own payloads as an external file.
        self._stub = f"#{os.urandom(6).hex()}-"

    def message(self, kind: Any, start: int, end: int, depth: int) -> bytes:
        """The message with its payloads lifted out. `kind` is its protobuf descriptor."""
        limits.require_within(limits.MESSAGE_DEPTH, depth, "the nesting depth")
        if kind is TensorProto.DESCRIPTOR:
            return self._tensor(start, end)
        parts, copied = [], start
        for field in self._large_fields(kind, start, end):
            known = kind.fields_by_number.get(field.number)
            if known is not None and known.message_type is not None and known is not _INDICES:
                body = self.message(known.message_type, field.start, field.end, depth + 1)
                header = encode_varint(field.number << 3 | _DELIMITED) + encode_varint(len(body))
                parts += [self._keep(copied, field.header), header, body]
                copied = field.end
        return b"".join([*parts, self._keep(copied, end)])

    def _tensor(self, start: int, end: int) -> bytes:
        fields = self._large_fields(TensorProto.DESCRIPTOR, start, end)
        payloads = [field for field in fields if field.number in _PAYLOADS]
        large = [field for field in payloads if field.end - field.start >= LARGE]
        rest = (field for field in payloads if field not in large[:1])
        if not large or not all(map(self._says_inline, rest)):
            return self._keep(start, end)
        payload, location = large[0], f"{self._stub}{len(self.spans)}"
        self.spans[location] = Span(payload.number, payload.start, payload.end - payload.start)
        stub = TensorProto(data_location=TensorProto.EXTERNAL)
        stub.external_data.add(key="location", value=location)
        around = self._keep(start, payload.header) + self._keep(payload.end, end)
        return around + stub.SerializeToString()

    def _says_inline(self, field: _Field) -> bool:
        is_location = field.number == TensorProto.DATA_LOCATION_FIELD_NUMBER
        return is_location and self._read(field.header + 1, field.end) == b"\0"

    def _large_fields(self, kind: Any, at: int, end: int) -> list[_Field]:
        """Also a tensor's small payloads. There are none in a message with nothing to lift."""
        also = _PAYLOADS if kind is TensorProto.DESCRIPTOR else ()
        give_up = _NOTHING_TO_LIFT.get(kind.name, ())
        node_key = _NODE_KEY if kind is GraphProto.DESCRIPTOR else None
        found: list[_Field] = []
        window, origin, refill, shortest = b"", 0, -1, self._shortest
        groups = 0
        while at < end:
            if at > refill:
                limits.require_within(limits.NODES, self._nodes, "the node count so far")
                if also and len(found) > len(also):
                    return []  # values that are not packed, one field each
                window, origin = self._window_at(at)
                refill = origin + len(window) - _LONGEST_HEADER
            try:
                key, index = window[at - origin], at - origin + 1
                if key > 0x7F:
                    key, index = _varint(window, index - 1)
                number, wire_type = key >> 3, key & 7
                if wire_type == _DELIMITED:
                    length, index = window[index], index + 1
                    if length > 0x7F:
                        length, index = _varint(window, index - 1)
                elif wire_type == _VARINT:
                    length, index = 0, _varint(window, index)[1]
                elif wire_type in _GROUP_STEP:
                    groups, at = groups + _GROUP_STEP[wire_type], origin + index
                    if not 0 <= groups <= limits.MESSAGE_DEPTH:
                        raise WireError
                    continue
                else:
                    length = _FIXED_LENGTH[wire_type]
            except IndexError:
                raise TruncatedError from None
            except KeyError:
                raise WireError from None
            if not number:
                raise WireError
            header, at = at, origin + index + length
            if groups:
                continue
            if number in give_up:
                return []
            if key == node_key:
                self._nodes += 1
            if length >= shortest or number in also:
                found.append(_Field(number, header, at - length, at))
        if at > end or groups:
            raise TruncatedError if end == self._size else WireError
        return found

    def _window_at(self, at: int) -> tuple[bytes, int]:
        if not 0 <= at - self._window_start <= len(self._window) - _LONGEST_HEADER:
            self._file.seek(at)
            self._window, self._window_start = self._file.read(_WINDOW), at
        return self._window, self._window_start

    def _keep(self, start: int, end: int) -> bytes:
        self._kept += end - start
        limits.require_within(limits.PROTOBUF_BYTES, self._kept, "the graph's size in bytes")
        return self._read(start, end)

    def _read(self, start: int, end: int) -> bytes:
        origin = self._window_start
        if origin <= start and end <= origin + len(self._window):
            return self._window[start - origin : end - origin]
        self._file.seek(start)
        content = self._file.read(end - start)
        if len(content) < end - start:
            raise TruncatedError
        return content


def _varint(window: bytes, index: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, index = window[index], index + 1
        value |= (byte & 0x7F) << shift
        if byte <= 0x7F:
            return value, index
    raise WireError
