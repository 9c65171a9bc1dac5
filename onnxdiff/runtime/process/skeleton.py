"""A model without its weights, which onnxruntime reads from where they lie in the original."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    SparseTensorProto,
    TensorProto,
)

from onnxdiff.inspection import wire
from onnxdiff.inspection.graph import Attributes, Graph, operator_key
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import FileRange, Varints
from onnxdiff.inspection.tensors import SparseTensor, Tensor
from onnxdiff.runtime.process.requests import Skeleton

_MOST_DECODED = 1 << 20  # bytes: enough for the zero points of a quantized model

type _Stored = Iterator[tuple[TensorProto, Tensor]]


def is_light(model: Model) -> bool:
    """False if it has weights in a packed integer field, which `relocated` has to decode."""
    packed = (tensor for tensor in model.storage.tensors if isinstance(tensor.payload, Varints))
    return sum(tensor.nbytes for tensor in packed) <= _MOST_DECODED


def relocated(model: Model) -> Skeleton:
    files = [Path(os.path.realpath(model.source.path)), *model.storage.external_paths.values()]
    folder = Path(os.path.commonpath([file.parent for file in files]))
    places = zip([model.source.path, *files[1:]], files, strict=True)
    locations = {path: real.relative_to(folder).as_posix() for path, real in places}
    copy = ModelProto.FromString(model.skeleton)
    stored = list(_in_graph(copy.graph, model.graph))
    for proto in copy.functions:
        function = model.functions[operator_key(proto.domain, proto.name), proto.overload]
        stored += _in_graph(proto, function.body)
        stored += _in_attributes(proto.attribute_proto, function.defaults)
    for stub, tensor in stored:
        if stub.data_location == TensorProto.EXTERNAL:
            _point_at_data(stub, tensor, locations)
    return Skeleton(copy.SerializeToString(), str(folder))


def _in_graph(proto: GraphProto | FunctionProto, graph: Graph) -> _Stored:
    for copy, node in zip(proto.node, graph.nodes, strict=True):
        if node.attributes:
            yield from _in_attributes(copy.attribute, node.attributes)
    if isinstance(proto, GraphProto):
        yield from ((dense, graph.initializers[dense.name]) for dense in proto.initializer)
        for sparse in proto.sparse_initializer:
            yield from _in_sparse(sparse, graph.initializers[sparse.values.name])


def _in_attributes(protos: Iterable[AttributeProto], values: Attributes) -> _Stored:
    for proto in protos:
        value = values.get(proto.name, values.get("value"))  # as a Constant's is indexed
        if isinstance(value, Graph):
            yield from _in_graph(proto.g, value)
        elif isinstance(value, Tensor):
            yield from _in_sparse(proto.sparse_tensor, value)
            yield from [(proto.t, value)] if proto.HasField("t") else []
        elif isinstance(value, tuple) and (proto.tensors or proto.graphs):
            yield from zip(proto.tensors, value, strict=False)
            for inner, graph in zip(proto.graphs, value, strict=False):
                yield from _in_graph(inner, graph)


def _in_sparse(proto: SparseTensorProto, tensor: Tensor) -> _Stored:
    if isinstance(tensor, SparseTensor):
        yield from ((proto.values, tensor.entries), (proto.indices, tensor.indices))


def _point_at_data(proto: TensorProto, tensor: Tensor, locations: dict[Path, str]) -> None:
    del proto.external_data[:]
    if isinstance(payload := tensor.payload, FileRange) and tensor.nbytes >= wire.LARGE:
        location = locations[payload.path]
        place = {"location": location, "offset": payload.offset, "length": tensor.nbytes}
        for key, value in place.items():
            proto.external_data.add(key=key, value=str(value))
    else:
        proto.data_location = TensorProto.DEFAULT
        proto.raw_data = payload.read([0], tensor.nbytes).tobytes()
