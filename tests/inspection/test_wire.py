"""Our reader against protobuf's parser, on mutated files: the same model, or a clean refusal."""

import contextlib
import io
import os
import random

import numpy as np
import pytest
from flaws import FLAWED
from google.protobuf.message import DecodeError, Message
from models import model, normal, typed
from onnx import ModelProto, TensorProto, helper, numpy_helper

import onnxdiff
from onnxdiff.inspection import wire
from onnxdiff.inspection.model import Model
from onnxdiff.sources.file import ModelFile

ROUNDS = int(os.environ.get("ONNXDIFF_FUZZ_ROUNDS", "1500"))


def field(number, content):
    return wire.encode_varint(number << 3 | 2) + wire.encode_varint(len(content)) + content


@pytest.fixture(scope="module")
def seeds(fixtures):
    """Our fixtures, and small models with a large tensor in each place that can hold one."""
    found = [(fixtures / name).read_bytes() for name in ("base.onnx", "quantized.onnx")]
    tensors = numpy_helper.from_array(normal(260)), typed(normal(260)), typed(np.arange(-110, 0))
    for name in "branches", "function", "sparse operand":
        for tensor in tensors:
            proto = ModelProto.FromString(FLAWED[name][0].SerializeToString())
            proto.graph.initializer.add(name="large").MergeFrom(tensor)
            bodies = [a.g for node in proto.graph.node for a in node.attribute] + proto.functions[:]
            for body in bodies or [proto.graph]:
                body.node.append(helper.make_node("Constant", [], ["k"], value=tensor))
            found.append(proto.SerializeToString())
    return found


def mutants(seeds, rounds, seed):
    source = random.Random(seed)
    headers = [[(s.offset, s.length) for s in skeleton_of(c).spans.values()] for c in seeds]
    for _ in range(rounds):
        index = source.randrange(len(seeds))
        content = bytearray(seeds[index])
        for _ in range(source.choice([1, 1, 1, 2, 4])):
            offset, length = source.choice(headers[index])
            near = source.choice([offset, offset + length]) + source.randint(-40, 40)
            at = source.choice([near, source.randrange(len(content) + 1)]) % (len(content) + 1)
            noise = source.choice([source.randbytes(1), bytes([source.randrange(20)]), b"\xff" * 9])
            match source.randrange(10):
                case 0:
                    del content[at + 1 :]
                case 1:
                    content[at : at + source.randrange(3)] = noise
                case 2:
                    content += source.choice(seeds)  # protobuf merges the two
                case _:
                    content[at : at + len(noise)] = noise
        yield bytes(content)


def skeleton_of(content):
    return wire.read_skeleton(io.BytesIO(content), len(content))


def restore(message, spans, content):
    """Puts each payload back."""
    for _, value in message.ListFields():
        if isinstance(value, Message):
            restore(value, spans, content)
        elif not isinstance(value, str | bytes | int | float):
            for child in value:
                if isinstance(child, Message):
                    restore(child, spans, content)
    if isinstance(message, TensorProto):
        if message.external_data and (span := spans.get(message.external_data[-1].value)):
            del message.external_data[-1]
            message.data_location = TensorProto.DEFAULT
            message.MergeFromString(field(span.field, content[span.offset :][: span.length]))
        if not message.data_location:
            message.ClearField("data_location")


def test_the_skeleton_and_its_payloads_are_the_model_that_protobuf_reads(seeds):
    same = 0
    for content in mutants(seeds, ROUNDS, seed=1):
        try:
            skeleton = skeleton_of(content)
            ours = ModelProto.FromString(skeleton.content)
            restore(ours, skeleton.spans, content)
        except wire.WireError, DecodeError:
            continue
        theirs = ModelProto.FromString(content)
        restore(theirs, {}, content)
        assert ours.SerializeToString() == theirs.SerializeToString()
        same += 1
    assert ROUNDS / 4 < same < ROUNDS


def test_a_mutated_file_is_inspected_and_read_or_cleanly_refused(seeds, tmp_path):
    path, inspected = tmp_path / "m.onnx", 0
    for content in mutants(seeds, ROUNDS // 3, seed=2):
        path.write_bytes(content)
        with contextlib.suppress(onnxdiff.OnnxdiffError):
            profile = onnxdiff.inspect(path)
            assert profile.graph_bytes >= 0
            inspected += 1
            for tensor in Model(ModelFile(path)).storage.tensors:
                assert tensor.values().shape == tensor.shape
    assert inspected > ROUNDS / 12


def with_tensors(*encodings):
    """A Constant whose value is written once for each encoding."""
    value = field(1, b"value") + b"\xa0\x01\x04" + b"".join(field(5, e) for e in encodings)
    node = field(2, b"y") + field(4, b"Constant") + field(5, value)
    return model("() => (float[400] y) {}").SerializeToString() + field(7, field(1, node))


def test_values_that_are_not_packed_are_read(tmp_path):
    values = b"".join(b"\x25" + value.tobytes() for value in normal(9000))
    header = TensorProto(dims=[9000], data_type=1).SerializeToString()
    (path := tmp_path / "m.onnx").write_bytes(with_tensors(header + values))
    assert (Model(ModelFile(path)).storage.tensors[0].values() == normal(9000)).all()


def test_a_tensor_that_protobuf_would_merge_from_two_is_refused(tmp_path):
    first = numpy_helper.from_array(normal(400)).SerializeToString()
    (path := tmp_path / "m.onnx").write_bytes(with_tensors(first, field(9, b"last")))
    with pytest.raises(onnxdiff.OnnxdiffError, match="y is written twice"):
        onnxdiff.inspect(path)


def test_a_group_in_an_unknown_field_is_stepped_over(tmp_path):
    """What it holds is not the model's, even where its numbers are those of the model's fields."""
    start, end = (wire.encode_varint(999 << 3 | kind) for kind in (3, 4))
    group = start + field(9, bytes(2000)) + start + end + field(7, b"\xff" * 2000) + end
    tensor = numpy_helper.from_array(normal(400)).SerializeToString()
    content = with_tensors(group + tensor) + group
    ModelProto.FromString(content)
    (path := tmp_path / "m.onnx").write_bytes(content)
    assert (Model(ModelFile(path)).storage.tensors[0].values() == normal(400)).all()
    path.write_bytes(content.removesuffix(end))
    with pytest.raises(onnxdiff.OnnxdiffError, match="is truncated"):
        onnxdiff.inspect(path)
