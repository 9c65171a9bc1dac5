"""Type and shape conflicts, from onnx's strict inference.

Inference ends at its first type conflict and goes silent after a node that it does not know. So it
runs on a copy without such nodes, and again without each node that stopped it.
"""

import re
from collections.abc import Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, checker, shape_inference

from onnxdiff.inspection import schemas
from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.validity.problem import Flaw, Problem

_MOST_ROUNDS = 16
_COMPLAINT = re.compile(r"\(op_type:([^,)]*)(?:, node name: #(\d+))?\): (.*)")
_TAG = re.compile(r"\[\w+InferenceError\] |Inference error\(s\): |\(op_type:[^)]*\): |#\d+")
_TYPE_CONFLICT = re.compile(
    r"inconsistent type|unsupported type|elem type differs|type case mismatch|"
    r"Mismatched (tensor element )?type|but \d+ were provided"
)
_UNREAD_STUB = re.compile(r"Cannot parse data from external tensors.*tensor: (.*)")
_KNOCK_ON = re.compile(r"expected to have .*type|[Tt]ype .*(is|was) (null|unknown)|is null")


def conflicts(model: Model, is_well_formed: bool) -> Iterator[Problem]:
    unknown = {op for op in model.operators_everywhere if not _is_known(op, model)}
    if is_well_formed and not unknown and not _complaints(model.skeleton):
        return
    copy = _Copy(model, unknown)
    for _ in range(_MOST_ROUNDS):
        text = _complaints(copy.serialized())
        found = [(copy.culprit(match[0]), match) for match in _COMPLAINT.finditer(text)]
        for node, match in found:
            yield from _problem(model, node, _TAG.sub("", match[3]).strip())
        stopped_at = [node for node, _ in found if node and "Inference error(s)" not in text]
        if not stopped_at:
            return
        copy.left_out.update(stopped_at)


def _is_known(op: str, model: Model) -> bool:
    opset = model.opsets.get(op.rpartition("::")[0], 0)
    return bool(schemas.schema(op, opset)) or any(op == name for name, _ in model.functions)


def _complaints(model: bytes) -> str:
    try:
        shape_inference.C.infer_shapes(model, True, True, False)  # type: ignore[attr-defined]
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError) as e:
        return str(e)
    return ""


def _problem(model: Model, node: Node | None, cause: str) -> Iterator[Problem]:
    subject, op = (node.label, node.op) if node else ("The model", "node")
    if stub := _UNREAD_STUB.search(cause):
        if any(proto.name == stub[1] for proto in model.storage.external_protos):
            message = f"is external, but {op} needs it inside the model file"
            yield Problem(Flaw.UNLOADABLE, stub[1], message)
    elif _TYPE_CONFLICT.search(cause):
        yield Problem(Flaw.TYPE_CONFLICT, subject, f"({op}): {cause}")
    elif not _KNOCK_ON.search(cause):
        yield Problem(Flaw.SHAPE_CONFLICT, subject, f"({op}): {cause}")


class _Copy:
    """The model with its nodes sorted and numbered, less those that inference cannot pass."""

    def __init__(self, model: Model, unknown: set[str]) -> None:
        self._model = model
        self._numbers = {node: number for number, node in enumerate(model.nodes)}
        self.left_out = {node for node in model.nodes if node.op in unknown}

    def culprit(self, complaint: str) -> Node | None:
        numbers = re.findall(r"node name: #(\d+)\)", complaint)
        return self._model.nodes[int(numbers[-1])] if numbers else None

    def serialized(self) -> bytes:
        copy = ModelProto.FromString(self._model.skeleton)
        self._prepare(copy.graph, self._model.graph, set())
        return copy.SerializeToString()

    def _prepare(self, copy: GraphProto, graph: Graph, outer: set[str]) -> None:
        for sparse in copy.sparse_initializer:  # onnxruntime makes these dense as it loads
            dense = copy.initializer.add(name=sparse.values.name, dims=sparse.dims)
            dense.data_type, dense.data_location = sparse.values.data_type, TensorProto.EXTERNAL
        del copy.sparse_initializer[:], copy.node[:]
        declared = {info.name for info in [*copy.value_info, *copy.output] if info.HasField("type")}
        typed = outer | {*graph.inputs, *graph.initializers}
        for node in graph.dataflow_order():
            if node in self.left_out or not typed.issuperset(node.reads()):
                typed.update(declared.intersection(node.outputs))
            else:
                copy.node.append(node.proto)
                self._prepare_node(copy.node[-1], node, typed)
                typed.update(node.outputs)

    def _prepare_node(self, copy: NodeProto, node: Node, typed: set[str]) -> None:
        copy.name = f"#{self._numbers[node]}"
        if copy.domain == "ai.onnx":
            copy.domain = ""
        for name, value in node.attributes.items():
            if isinstance(value, Graph):
                attribute = next(entry for entry in copy.attribute if entry.name == name)
                self._prepare(attribute.g, value, typed.intersection(value.free_names()))
