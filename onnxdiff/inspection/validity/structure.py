"""Flaws in how a model is put together, all of them and not only the first."""

from collections.abc import Iterator

import onnx
from msgspec.structs import replace
from onnx import GraphProto

from onnxdiff.inspection import limits, runtimes
from onnxdiff.inspection.graph import Graph, names_read_in, operator_key
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import port
from onnxdiff.inspection.tensors import SparseTensor
from onnxdiff.inspection.validity import dataflow, operators
from onnxdiff.inspection.validity.problem import (
    THE_FILE,
    THE_GRAPH,
    THE_MODEL,
    Flaw,
    Problem,
    repeated,
)


def missed_by_checker(model: Model) -> Iterator[Problem]:
    unused = _unused_weights(model) if model.storage.malformed else set()
    for name, cause in model.storage.malformed:
        yield Problem(Flaw.OFF_SPEC if name in unused else Flaw.BAD_DATA, name, cause)
    for key in sorted(model.storage.unknown_keys):
        yield Problem(Flaw.UNLOADABLE, key, "is an external data key that onnxruntime rejects")
    if model.source.size > limits.PROTOBUF_BYTES:
        message = "is over protobuf's limit of 2 GiB: save it with external data"
        yield Problem(Flaw.UNLOADABLE, THE_FILE, message)
    for graph in model.graphs:
        for name in repeated([node.name for node in graph.nodes if node.op != "Constant"]):
            yield Problem(Flaw.UNLOADABLE, name, "names more than one node")
        if "Constant" in model.operator_histogram:
            for node in graph.nodes:
                if node.op == "Constant" and not node.attributes:
                    yield Problem(Flaw.BAD_DATA, node.label, "is a Constant with no value")
    yield from _functions(model)
    yield from _untyped(model.proto.graph, model.graph)
    yield from operators.wrong_kernel_shapes(model)


def rejected_by_checker(model: Model) -> Iterator[Problem]:
    yield from _header(model)
    yield from _declarations(model)
    yield from _sparse_indices(model)
    yield from dataflow.problems(model.index, set(), is_main=True)
    yield from operators.problems(model.graph, model.opsets, model)
    for key, (body, _, opsets) in model.functions.items():
        found = [*dataflow.problems(model.indexes[body], set())]
        found += operators.problems(body, opsets, model)
        is_called = key in model.called_functions
        yield from (
            problem if is_called else replace(problem, flaw=Flaw.OFF_SPEC) for problem in found
        )


def _header(model: Model) -> Iterator[Problem]:
    proto, version = model.proto, model.proto.ir_version
    if not proto.HasField("ir_version"):
        yield Problem(Flaw.UNLOADABLE, THE_MODEL, "has no IR version")
    if version > max(onnx.IR_VERSION, runtimes.RELEASES[-1].ir):
        yield Problem(Flaw.UNLOADABLE, THE_MODEL, f"has the unknown IR version {version}")
    if version >= 3 and not proto.opset_import:
        yield Problem(Flaw.UNLOADABLE, THE_MODEL, "imports no opset, and may be truncated")


def _functions(model: Model) -> Iterator[Problem]:
    for name in dict.fromkeys(model.recursive_functions):
        yield Problem(Flaw.UNLOADABLE, name, "is a function that calls itself")
    names = [
        f"{operator_key(f.domain, f.name)} {f.overload}".strip() for f in model.proto.functions
    ]
    for name in repeated(names):
        yield Problem(Flaw.UNLOADABLE, name, "names more than one function")


def _declarations(model: Model) -> Iterator[Problem]:
    proto, graph = model.proto.graph, model.graph
    if not proto.name:
        yield Problem(Flaw.OFF_SPEC, THE_GRAPH, "has no name")
    for info in [*proto.input, *proto.output]:
        if info.type.WhichOneof("value") in (None, "tensor_type") and port(info).shape is None:
            yield Problem(Flaw.OFF_SPEC, info.name, "is declared without a shape")
    for name in repeated([tensor.name for tensor in proto.initializer]):
        yield Problem(Flaw.OFF_SPEC, name, "names more than one initializer")
    if 0 < model.proto.ir_version < 4:
        for name in sorted(graph.initializers.keys() - set(graph.inputs)):
            yield Problem(Flaw.OFF_SPEC, name, "is not listed as an input, as IR 3 requires")


def _untyped(proto: GraphProto, graph: Graph) -> Iterator[Problem]:
    """onnxruntime infers a type that is left out, but not an input's, or one that is half there."""
    infos = [*proto.value_info, *proto.input, *proto.output]
    if suspects := [info for info in infos if not info.type.tensor_type.elem_type]:
        used = {name for node in graph.nodes for name in node.inputs + node.outputs}
        typed = {info.name for info in infos if "UNDEFINED" not in port(info).dtype}
        untyped = used.union(graph.inputs, graph.outputs) - typed - graph.weight_names()
        for info in suspects:
            is_needed = info.type.WhichOneof("value") or info.name in graph.inputs
            if is_needed and info.name in untyped:
                yield Problem(Flaw.UNLOADABLE, info.name, "is declared without an element type")


def _sparse_indices(model: Model) -> Iterator[Problem]:
    for graph in model.graphs:
        for name, tensor in graph.initializers.items():
            if isinstance(tensor, SparseTensor) and not tensor.has_valid_indices():
                yield Problem(Flaw.BAD_DATA, name, "is sparse, with indices that do not fit")


def _unused_weights(model: Model) -> set[str]:
    """onnxruntime drops these unread."""
    graphs = model.graphs + model.function_graphs
    used = names_read_in(graphs).union(*(graph.inputs for graph in graphs))
    return {name for graph in graphs for name in graph.weight_names()} - used
