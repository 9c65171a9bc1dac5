"""The type and shape of each tensor, as far as onnx can infer them."""

from contextlib import suppress

from onnx import (
    GraphProto,
    ModelProto,
    ValueInfoProto,
    checker,
    shape_inference,
    version_converter,
)

from onnxdiff.inspection import runtimes
from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.index import GraphIndex, declarations
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import port
from onnxdiff.inspection.queries.records import Operand

_TRACING_OPSET = 14  # the first whose Reshape follows a shape that the graph computes
_FAILURES = (
    shape_inference.InferenceError,
    checker.ValidationError,
    version_converter.ConvertError,
    ValueError,
    RuntimeError,
)


class Shapes:
    """Where inference fails or is not wanted, the types that the model declares remain."""

    def __init__(self, model: Model, infer: bool = True) -> None:
        self._types: dict[Graph, dict[str, ValueInfoProto]] = {}
        self._order: dict[Graph, list[Node]] = {}
        if infer and not model.recursive_functions:
            copy = ModelProto.FromString(model.skeleton)
            self._sort(copy.graph, model.graph)
            with suppress(*_FAILURES):
                copy = shape_inference.infer_shapes(copy, data_prop=True)
            self._collect(copy.graph, model.graph)
            # The checker that tracing needs prints to stdout for onnxruntime's own operators.
            is_standard = runtimes.ONNXRUNTIME_ONLY.isdisjoint(model.operators_everywhere)
            if is_standard and model.opsets.get("", _TRACING_OPSET) < _TRACING_OPSET:
                self._trace_reshapes(copy, self._types[model.graph])

    def operand(self, index: GraphIndex, name: str) -> Operand:
        home = index.home_of(name)
        if (tensor := home.graph.initializers.get(name)) is not None:
            return Operand(name, tensor.dtype.name, tensor.shape, True)
        if name not in (types := self._types.get(home.graph) or home.declarations):
            return Operand(name, None, None, False)
        found = port(types[name])
        return Operand(
            name, None if found.dtype == "UNDEFINED" else found.dtype, found.shape, False
        )

    def _trace_reshapes(self, copy: ModelProto, types: dict[str, ValueInfoProto]) -> None:
        """Older opsets lose the shape at a computed Reshape. An upgraded copy keeps it."""
        reshaped = [name for n in copy.graph.node if n.op_type == "Reshape" for name in n.output]
        unranked = {name for name, info in types.items() if port(info).shape is None}
        if unranked.isdisjoint(reshaped):
            return
        with suppress(*_FAILURES):
            checker.check_model(copy)  # the converter trusts its input
            newer = version_converter.convert_version(copy, _TRACING_OPSET)
            traced = declarations(shape_inference.infer_shapes(newer, data_prop=True).graph)
            types.update({name: traced[name] for name in unranked.intersection(traced)})

    def _sort(self, copy: GraphProto, graph: Graph) -> None:
        """Inference needs producers first, and does not know the domain `ai.onnx`."""
        self._order[graph] = graph.sorted_nodes()
        if self._order[graph] != graph.nodes:
            del copy.node[:]
            copy.node.extend(node.proto for node in self._order[graph])
        for proto in copy.node:
            if proto.domain == "ai.onnx":
                proto.domain = ""
        for inner in self._subgraphs(copy, graph):
            self._sort(*inner)

    def _collect(self, inferred: GraphProto, graph: Graph) -> None:
        self._types[graph] = declarations(inferred)
        for inner in self._subgraphs(inferred, graph):
            self._collect(*inner)

    def _subgraphs(self, copy: GraphProto, graph: Graph) -> list[tuple[GraphProto, Graph]]:
        return [
            (attribute.g, inner)
            for index, node in enumerate(self._order[graph])
            if node.attributes and node.subgraphs()
            for name, attribute in {a.name: a for a in copy.node[index].attribute}.items()
            if isinstance(inner := node.attributes.get(name), Graph)
        ]
