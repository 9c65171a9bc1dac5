"""Turns a file into a ModelProto that holds no weights and no invalid text."""

from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection import identify, wire
from onnxdiff.sources.file import ModelFile


def parse(source: ModelFile) -> tuple[ModelProto, wire.Skeleton]:
    try:
        with source.path.open("rb", buffering=wire.LARGE) as file:  # most of it is skipped
            head = file.read(256)
            try:
                skeleton = wire.read_skeleton(file, source.size)
                is_text_valid = _is_text_valid(skeleton.content)  # first, so its memory is reused
                proto = ModelProto.FromString(skeleton.content)
            except (wire.WireError, DecodeError) as error:
                if isinstance(error, DecodeError):
                    wire.require_shallow(file, source.size)
                is_cut = isinstance(error, wire.TruncatedError)
                cause = identify.describe(head, identify.TRUNCATED if is_cut else None)
                raise OnnxdiffError(f"{source.label}: {cause}") from None
    except OSError as error:
        raise OnnxdiffError(f"{source.label}: {error.strerror}") from None
    if not proto.HasField("graph"):
        raise OnnxdiffError(f"{source.label}: {identify.describe(head, identify.NO_GRAPH)}")
    if not is_text_valid:
        _escape_invalid_text(proto)
        skeleton = skeleton._replace(content=proto.SerializeToString())
    return proto, skeleton


def _is_text_valid(content: bytes) -> bool:
    try:
        _utf8_checking_model().FromString(content)
    except DecodeError:
        return False
    return True


@cache
def _utf8_checking_model() -> type[Message]:
    """ModelProto under proto3 rules, where the parser rejects a name that is not UTF-8."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    schema.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def _escape_invalid_text(message: Message) -> None:
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for child in [value] if isinstance(value, Message) else value:
                _escape_invalid_text(child)
        elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, field.name, _escaped(value))
        elif field.type == field.TYPE_STRING:
            value[:] = [_escaped(item) for item in value]


def _escaped(text: str | bytes) -> str:
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
