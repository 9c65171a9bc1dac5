"""Files that are no model, are badly encoded, change while being read, or are past a limit."""

import gzip
import os
import pickle
import re
import subprocess
import sys

import pytest
from models import model, normal, saved, typed
from onnx import ModelProto, TensorProto, helper, numpy_helper

import onnxdiff
from onnxdiff import OnnxdiffError
from onnxdiff.inspection import limits
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.wire import encode_varint
from onnxdiff.sources.file import ModelFile

ADD = "(float[9000] x) => (float[9000] y) { y = Add(x, w) }"
GOOD = model(ADD, w=normal(9000)).SerializeToString()


def field(number, content):
    return encode_varint(number << 3 | 2) + encode_varint(len(content)) + content


@pytest.mark.parametrize(
    ("cause", "content"),
    [
        ("is empty", b""),
        ("is truncated", GOOD[: len(GOOD) // 2]),
        ("is truncated", GOOD[:-1]),
        ("holds no graph", numpy_helper.from_array(normal(3)).SerializeToString()),
        (
            "is a Git LFS pointer",
            b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
        ),
        ("is an HTML page", b"\xef\xbb\xbf\r\n<!DOCTYPE html><html></html>"),
        ("is a safetensors file", (20).to_bytes(8, "little") + b'{"w":{"dtype":"F32"}}'),
        ("is a zip archive", b"PK\x03\x04" + bytes(30)),
        ("is gzip-compressed", gzip.compress(GOOD, mtime=0)),
        ("is a GGUF file", b"GGUF\x03" + bytes(30)),
        ("is in onnxruntime's .ort format", b"\x14\0\0\0ORTM" + bytes(30)),
        ("is a TensorFlow Lite model", b"\x1c\0\0\0TFL3" + bytes(30)),
        ("is an HDF5 file", b"\x89HDF\r\n\x1a\n"),
        ("is a Python pickle", pickle.dumps({"w": 1})),
        ("is text", b'{"irVersion": "10", "graph": {}}'),
        ("is not an ONNX model", bytes(4000)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(cause, content, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(OnnxdiffError, match=re.escape(f"{path}: {cause}")):
        onnxdiff.inspect(path)


def test_names_that_are_not_utf8_are_escaped(tmp_path):
    proto = model(
        "(float[400] AAAA) => (float[400] y) { [BBBB] y = Add(AAAA, CCCC) }", CCCC=normal(400)
    )
    helper.set_model_props(proto, {"DDDD": "EEEE"})
    (path := tmp_path / "m.onnx").write_bytes(
        re.sub(rb"([A-E])\1{3}", lambda m: m[1] + "é".encode() + b"\xff", proto.SerializeToString())
    )
    profile = onnxdiff.inspect(path)
    assert (profile.inputs[0].name, profile.metadata) == ("Aé\\xff", {"Dé\\xff": "Eé\\xff"})
    assert not profile.problems
    assert (Model(ModelFile(path)).graph.initializers["Cé\\xff"].values() == normal(400)).all()


def test_the_last_of_a_repeated_metadata_key_wins():
    proto = ModelProto.FromString(GOOD)
    for value in "ba":
        proto.metadata_props.add(key="k", value=value)
    assert onnxdiff.inspect(proto).metadata == {"k": "a"}


@pytest.mark.parametrize("form", ["raw", "typed", "external"])
def test_a_file_that_shrinks_before_its_weights_are_read(form, tmp_path):
    weight = typed((normal(9000) * 99).astype("i4")) if form == "typed" else normal(9000)
    options = {"save_as_external_data": form == "external", "location": "w.bin"}
    path = saved(model(ADD, w=weight), tmp_path / "m.onnx", **options)
    tensor = Model(ModelFile(path)).graph.initializers["w"]
    os.truncate(victim := tmp_path / "w.bin" if form == "external" else path, 5000)
    with pytest.raises(OnnxdiffError, match=f"{victim.name}: the file ends before"):
        tensor.values()
    victim.unlink()
    with pytest.raises(OnnxdiffError, match=victim.name):
        tensor.values()


def test_a_file_that_shrinks_before_it_is_parsed_or_hashed(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(GOOD)
    source, found = ModelFile(path), Model(ModelFile(path))
    os.truncate(path, 5000)
    with pytest.raises(OnnxdiffError, match="is truncated"):
        Model(source)
    with pytest.raises(OnnxdiffError, match="changed while it was being read"):
        found.source.require_unchanged()


def nested(depth, padding):
    graph = field(2, b"g" * padding)
    for _ in range(depth):
        graph = field(1, field(5, b"\xa0\x01\x05" + field(6, graph)))
    return b"\x08\x0a" + field(7, graph)


def calling(depth, width):
    def function(level):
        call = f"local.F{level + 1}" if level < depth else "Neg"
        body = " ".join(f"t{i + 1} = {call}(t{i})" for i in range(width))
        header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
        return f"{header} F{level} (t0) => (t{width}) {{ {body} }}"

    functions = " ".join(map(function, range(depth + 1)))
    text = "(float x) => (float y) { y = local.F0(x) }"
    return model(text, imports={"local": 1}, functions=functions).SerializeToString()


def declaring(dims, is_sparse=False):
    proto = ModelProto.FromString(GOOD)
    if is_sparse:
        proto.graph.sparse_initializer.add(dims=dims)
    else:
        proto.graph.initializer.append(TensorProto(name="t", data_type=1, dims=dims))
    return proto.SerializeToString()


PAST_A_LIMIT = {
    "the nesting depth (101)": lambda: nested(40, 1),
    "the nesting depth": lambda: nested(5000, 2000),
    "the nesting of functions": lambda: calling(500, 1),
    "the node count, with functions expanded": lambda: calling(40, 2),
    "the node count so far": lambda: b"\x08\x0a" + field(7, b"\x0a\0" * limits.NODES * 10),
    "the element count of t": lambda: declaring([2**31, 2**31]),
    "the element count of ": lambda: declaring([2**20, 2**20], is_sparse=True),
    "the rank of t": lambda: declaring([2**62] * 500_000),
}
CAPPED = """
import resource, sys, onnxdiff, onnxdiff.inspection.profile
resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sys.argv[1:]:
    try:
        print(onnxdiff.inspect(path).problems[0])
    except onnxdiff.OnnxdiffError as error:
        print(error)
"""


def test_input_past_a_limit_is_refused_under_a_cap_on_memory(tmp_path):
    pytest.importorskip("resource")
    makers = {**PAST_A_LIMIT, "`t` has 0 bytes of data": lambda: declaring([2**20, 2**19])}
    paths = [tmp_path / f"{number}.onnx" for number in range(len(makers))]
    for path, make in zip(paths, makers.values(), strict=True):
        path.write_bytes(make())
    one_thread = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output(
        [sys.executable, "-c", CAPPED, *paths], env=one_thread, text=True
    )
    for cause, line in zip(makers, output.splitlines(), strict=True):
        assert cause in line


def test_input_just_within_the_limits_is_read(tmp_path):
    for content, nodes in (nested(32, 2000), 32), (calling(60, 1), 1):
        (path := tmp_path / "m.onnx").write_bytes(content)
        assert onnxdiff.inspect(path).num_nodes == nodes
