"""A model without its weights, edited for a measurement. Only the worker imports this."""

import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, helper

from onnxdiff.inspection import wire
from onnxdiff.inspection.graph import Graph
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import FileRange
from onnxdiff.inspection.tensors import SparseTensor, Tensor
from onnxdiff.runtime.operators import RANDOM, computes_tensors
from onnxdiff.runtime.process.requests import Edit, Tap
from onnxdiff.sources.file import ModelFile


def rewritten(path: str, edit: Edit) -> tuple[bytes, str]:
    """The model, and the folder that its references to the original files start from."""
    model = Model(ModelFile(path))
    files = [Path(os.path.realpath(path)), *model.storage.external_paths.values()]
    folder = os.path.commonpath([file.parent for file in files])
    graphs = model.graphs + model.function_graphs
    for proto, tensor in _stored(model, graphs):
        if proto.data_location == TensorProto.EXTERNAL:
            _point_at_data(proto, tensor, folder)
    if edit.seeded:
        _seed(graphs)
    if edit.rounded:
        fresh = (f"onnxdiff/unrounded/{number}" for number in count())
        for graph in graphs:
            _round_every_result(graph, fresh)
    _insert_taps(model, edit.taps)
    for name in dict.fromkeys(edit.exposed):
        if name not in model.graph.outputs:
            model.proto.graph.output.add(name=name)
    return model.proto.SerializeToString(), folder


def _stored(model: Model, graphs: list[Graph]) -> Iterator[tuple[TensorProto, Tensor]]:
    attributes = [(n.proto.attribute, n.attributes) for graph in graphs for n in graph.nodes]
    for function in model.functions.values():
        if isinstance(function.body.proto, FunctionProto):
            attributes.append((function.body.proto.attribute_proto, function.defaults))
    for protos, values in attributes:
        for proto in protos:
            value = values.get(proto.name, values.get("value"))
            if isinstance(value, SparseTensor):
                yield proto.sparse_tensor.values, value.entries
                yield proto.sparse_tensor.indices, value.indices
            elif isinstance(value, Tensor) and proto.type == AttributeProto.TENSOR:
                yield proto.t, value
            elif proto.type == AttributeProto.TENSORS and isinstance(value, tuple):
                yield from zip(proto.tensors, value, strict=True)
    for graph in graphs:
        if isinstance(graph.proto, GraphProto):
            yield from (
                (dense, graph.initializers[dense.name]) for dense in graph.proto.initializer
            )
            for sparse in graph.proto.sparse_initializer:
                if isinstance(tensor := graph.initializers[sparse.values.name], SparseTensor):
                    yield from ((sparse.values, tensor.entries), (sparse.indices, tensor.indices))


def _point_at_data(proto: TensorProto, tensor: Tensor, folder: str) -> None:
    del proto.external_data[:]
    if isinstance(payload := tensor.payload, FileRange) and tensor.nbytes >= wire.LARGE:
        location = Path(os.path.realpath(payload.path)).relative_to(folder).as_posix()
        place = {"location": location, "offset": payload.offset, "length": tensor.nbytes}
        for key, value in place.items():
            proto.external_data.add(key=key, value=str(value))
    else:
        proto.data_location = TensorProto.DEFAULT
        proto.raw_data = payload.read([0], tensor.nbytes).tobytes()


def _seed(graphs: list[Graph]) -> None:
    """onnxruntime's own seeds depend on a node's place, which any optimizer changes."""
    for node in (node for graph in graphs for node in graph.nodes):
        if node.op in RANDOM and "seed" not in node.attributes:
            node.proto.attribute.append(helper.make_attribute("seed", 1.0))


def _insert_taps(model: Model, taps: tuple[Tap, ...]) -> None:
    graph = model.proto.graph
    producers = {name: node for node in model.graph.nodes for name in node.outputs}
    for tap in taps:
        node, kept = producers[tap.tensor], f"{tap.keep}/product"
        node.proto.output[node.outputs.index(tap.tensor)] = tap.computed
        graph.node.append(helper.make_node("Mul", [tap.computed, tap.keep], [kept]))
        graph.node.append(helper.make_node("Add", [kept, tap.offset], [tap.tensor]))
        for name in (tap.keep, tap.offset):
            graph.input.append(helper.make_tensor_value_info(name, tap.element_type, None))
        graph.output.add(name=tap.computed)


def _round_every_result(graph: Graph, fresh: Iterator[str]) -> None:
    """The CPU provider computes float16 in float32, and skips the casts between such nodes.

    It does have a float16 Identity, so a value that goes through one is rounded. It takes two,
    because a lone float16 node between float32 ones is widened as well.
    """
    barriers: list[NodeProto] = []
    for node in filter(computes_tensors, graph.nodes):
        for position, name in enumerate(node.outputs):
            if name:
                node.proto.output[position], middle = (unrounded := next(fresh)), next(fresh)
                barriers.append(helper.make_node("Identity", [unrounded], [middle]))
                barriers.append(helper.make_node("Identity", [middle], [name]))
    graph.proto.node.extend(barriers)  # onnxruntime sorts the nodes
