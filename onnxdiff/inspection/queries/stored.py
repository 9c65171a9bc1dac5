"""Describes one stored tensor, and reads no other."""

from collections.abc import Iterator

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.graph import Graph
from onnxdiff.inspection.index import GraphIndex
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import FileRange, UnreadableError
from onnxdiff.inspection.queries import values
from onnxdiff.inspection.queries.nodes import unknown
from onnxdiff.inspection.queries.records import Place, TensorAnswer, TensorInfo
from onnxdiff.inspection.tensors import SparseTensor, Tensor
from onnxdiff.words import code


def find_tensor(model: Model, name: str) -> TensorAnswer:
    indexes = [index for root in model.indexes.values() for index in root.walk()]
    stored = [(index, kind, tensor) for index in indexes for kind, tensor in _stored(index.graph)]
    if found := [entry for entry in stored if entry[2].name == name]:
        return TensorAnswer([_info(model, *entry) for entry in found], path=model.source.label)
    if any(index.defines(name) for index in indexes):
        cause = (
            "has no stored values: it is fed or computed. `--uses` shows its type and its nodes."
        )
        raise OnnxdiffError(f"{model.source.label}: {code(name)} {cause}")
    raise unknown(model, "stored tensor", name, (tensor.name for _, _, tensor in stored))


def _stored(graph: Graph) -> Iterator[tuple[str, Tensor]]:
    """A tensor in an attribute goes by the name of its node's output."""
    for tensor in graph.initializers.values():
        yield "initializer", tensor
    for node in graph.nodes:
        for value in node.attributes.values():
            for entry in value if isinstance(value, tuple) else [value]:
                if not isinstance(entry, Tensor):
                    break
                yield "Constant node" if node.op == "Constant" else "attribute", entry


def _info(model: Model, index: GraphIndex, kind: str, tensor: Tensor) -> TensorInfo:
    place = _place(model, kind, tensor)
    info = TensorInfo(tensor.name, index.path, tensor.dtype.name, tensor.shape, tensor.size, place)
    try:
        info.first_values, info.statistics = values.first_values(tensor), values.statistics(tensor)
    except UnreadableError as error:
        info.problem = str(error)
    return info


def _place(model: Model, kind: str, tensor: Tensor) -> Place:
    if isinstance(tensor, SparseTensor):
        place = _place(model, f"sparse {kind}", tensor.entries)
        place.size_bytes += tensor.indices.nbytes
        return place
    if isinstance(payload := tensor.payload, FileRange):
        file = None if payload.path == model.source.path else payload.label
        return Place(kind, tensor.nbytes, file, payload.offset)
    return Place(kind, tensor.stored_bytes or tensor.nbytes, None, None)
