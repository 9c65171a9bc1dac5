"""Type and shape conflicts, from onnx's strict inference.

Inference ends at its first type conflict and goes silent after a node that it does not know. So it
runs on a copy without such nodes, and again without each node that stopped it. A shape conflict
hides the types after it, unless they are declared, so then it runs once more without shapes.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, checker, helper, shape_inference

from onnxdiff.inspection import dtypes, schemas
from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.index import GraphIndex
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Port, port
from onnxdiff.inspection.validity.problem import THE_MODEL, Flaw, Problem, first_sentence

_MOST_ROUNDS = 16
_FAILURES = (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError)
_COMPLAINT = re.compile(r"\(op_type:([^,)]*)(?:, node name: #(\d+))?\): (.*)")
_TAG = re.compile(r"\[\w+InferenceError\] |Inference error\(s\): |\(op_type:[^)]*\): |#\d+")
_TYPE_CONFLICT = re.compile(
    r"inconsistent type|unsupported type|elem type differs|type case mismatch|"
    r"Mismatched (tensor element )?type|but \d+ were provided"
)
_UNREAD_STUB = re.compile(r"Cannot parse data from external tensors.*tensor: (.*)")
_NEGATIVE_SIZE = re.compile(rb"\x08[\x80-\xff]{9}\x01")  # a dim_value on the wire
_KNOCK_ON = re.compile(  # about a type that is unknown because a node was left out
    r"expected to have .*type|[Tt]ype .*(is|was) (null|unknown)|is null|"
    r"(inferred|declared)=0\b|output \d+ was 0\b"
)


def conflicts(model: Model, is_well_formed: bool) -> Iterator[Problem]:
    unknown = unknown_operators(model)
    if is_well_formed and not unknown and not complaints(model.skeleton):
        return
    copy = _Copy(model, unknown, is_sorted=is_well_formed)
    yield from (found := list(_rounds(model, copy, with_shapes=True)))
    if any(problem.flaw is Flaw.SHAPE_CONFLICT for problem in found) and copy.hides_types:
        hidden = _rounds(model, copy, with_shapes=False)
        yield from (problem for problem in hidden if problem.flaw is Flaw.TYPE_CONFLICT)


def _rounds(model: Model, copy: _Copy, with_shapes: bool) -> Iterator[Problem]:
    for _ in range(_MOST_ROUNDS):
        text = complaints(copy.serialized(with_shapes))
        found = [(copy.culprit(match[0]), match) for match in _COMPLAINT.finditer(text)]
        if text and not found:  # about the declarations, and not about a node
            yield from _problem(model, None, _TAG.sub("", first_sentence(text)))
        for node, match in found:
            yield from _problem(model, node, _TAG.sub("", match[3]).strip())
        copy.hides_types |= not found or not all(_is_declared(node, model) for node, _ in found)
        stopped_at = [node for node, _ in found if node and "Inference error(s)" not in text]
        if not stopped_at:
            return
        copy.leave_out(stopped_at)


def _is_declared(node: Node | None, model: Model) -> bool:
    """Whether all its types are declared and suit it, so that its complaint hides none of them."""
    schema = schemas.schema(node.op, model.opsets.get(node.domain, 0)) if node else None
    if not node or not schema or len(node.inputs) > len(schema.inputs) or node.subgraphs():
        return False
    bound: dict[str, str] = {}
    formals = [*schema.inputs[: len(node.inputs)], *schema.outputs]
    for formal, name in zip(formals, node.inputs + node.outputs, strict=False):
        info, tensor = model.declarations.get(name), model.graph.initializers.get(name)
        code = tensor.dtype.code if tensor else info.type.tensor_type.elem_type if info else 0
        kind = f"tensor({dtypes.dtype(code).name.lower()})"
        is_allowed = kind in schemas.allowed_types(schema, formal)
        if name and (not is_allowed or bound.setdefault(formal.type_str, kind) != kind):
            return False
    return len(node.outputs) <= len(schema.outputs)


def unknown_operators(model: Model) -> set[str]:
    others = model.operators_everywhere.difference(name for name, _ in model.callable_functions)
    opset = model.opsets.get
    return {op for op in others if not schemas.schema(op, opset(op.rpartition("::")[0], 0))}


def complaints(model: bytes, follows_values: bool = False) -> str:
    try:
        shape_inference.C.infer_shapes(model, True, True, follows_values)  # type: ignore[attr-defined]
    except _FAILURES as error:
        return str(error)
    return ""


def inferred(model: bytes, follows_values: bool = False) -> ModelProto | None:
    """As far as inference gets, without complaints."""
    with suppress(*_FAILURES):
        return shape_inference.infer_shapes(model, data_prop=follows_values)
    return None


def misdeclared_outputs(model: Model) -> list[Port]:
    """The outputs whose declaration their own nodes contradict, as those really yield them."""
    copy = ModelProto.FromString(model.skeleton)
    del copy.graph.value_info[:]
    for info in copy.graph.output:
        info.ClearField("type")
    found = inferred(copy.SerializeToString())
    pairs = zip(model.proto.graph.output, found.graph.output if found else (), strict=False)
    return [port(real) for declared, real in pairs if port(declared).contradicts(port(real))]


def _problem(model: Model, node: Node | None, cause: str) -> Iterator[Problem]:
    subject, op = (node.label, node.op) if node else (THE_MODEL, "declarations")
    if stub := _UNREAD_STUB.search(cause):
        if stub[1] in model.storage.external_names:
            message = f"is external, but {op} needs it inside the model file"
            yield Problem(Flaw.UNLOADABLE, stub[1], message)
    elif cause.startswith("Attribute expected to have"):  # which no shape can put right
        yield Problem(Flaw.UNLOADABLE, subject, f"({op}): {cause}")
    elif not _KNOCK_ON.search(cause):
        flaw = Flaw.TYPE_CONFLICT if _TYPE_CONFLICT.search(cause) else Flaw.SHAPE_CONFLICT
        yield Problem(flaw, subject, f"({op}): {cause}")


def _read_as_onnxruntime_does(copy: GraphProto, index: GraphIndex) -> None:
    """A weight's own type overrules its declarations, and so does an input's or an output's."""
    for sparse in copy.sparse_initializer:
        dense = copy.initializer.add(name=sparse.values.name, dims=sparse.dims)
        dense.data_type, dense.data_location = sparse.values.data_type, TensorProto.EXTERNAL
    del copy.sparse_initializer[:]
    weights, ports = index.graph.weight_names(), {info.name: info.type for info in copy.input}
    for info in copy.output:
        if info.name in ports:
            info.type.CopyFrom(ports[info.name])
        elif info.name in weights and (tensor := index.constant(info.name)):
            info.type.CopyFrom(helper.make_tensor_type_proto(tensor.dtype.code, tensor.shape))
        elif info.HasField("type"):
            ports[info.name] = info.type
    for info in copy.value_info:
        if info.name in ports or info.name in weights:
            info.Clear()


def _clear_negative_sizes(graph: GraphProto) -> None:
    """They mean a dynamic axis."""
    for info in [*graph.input, *graph.value_info, *graph.output]:
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_value < 0:
                dim.Clear()


def _is_tensor_constant(node: Node) -> bool:
    is_constant = node.op == "Constant" and len(node.outputs) == len(node.proto.attribute) == 1
    return is_constant and node.proto.attribute[0].HasField("t")


def _drop_shapes(graph: GraphProto) -> None:
    listed = {info.name for info in graph.input}
    for name, kind in {tensor.name: tensor.data_type for tensor in graph.initializer}.items():
        if name not in listed:
            graph.input.add(name=name).type.tensor_type.elem_type = kind
    del graph.initializer[:]
    for info in [*graph.input, *graph.value_info, *graph.output]:
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")


class _Copy:
    """The model with its nodes sorted and numbered, less those that inference cannot pass."""

    def __init__(self, model: Model, unknown: set[str], is_sorted: bool) -> None:
        self._model = model
        self._numbers = {node: number for number, node in enumerate(model.nodes)}
        self._left_out = {node for node in model.nodes if node.op in unknown}
        self._is_sorted, self._has_negative_sizes = is_sorted, _NEGATIVE_SIZE.search(model.skeleton)
        self._prepared: ModelProto | None = None
        self.hides_types = False

    def leave_out(self, nodes: list[Node]) -> None:
        self._left_out.update(nodes)
        self._prepared = None

    def culprit(self, complaint: str) -> Node | None:
        numbers = re.findall(r"node name: #(\d+)\)", complaint)
        return self._model.nodes[int(numbers[-1])] if numbers else None

    def serialized(self, with_shapes: bool) -> bytes:
        """Shapes that were dropped once stay dropped."""
        if (copy := self._prepared) is None:
            copy = self._prepared = ModelProto.FromString(self._model.skeleton)
            copy.ir_version = max(copy.ir_version, 4)  # else initializers get no type
            self._prepare(copy.graph, self._model.graph, set())
        if not with_shapes:
            _drop_shapes(copy.graph)
        return copy.SerializeToString()

    def _prepare(self, copy: GraphProto, graph: Graph, outer: set[str]) -> None:
        del copy.node[:]
        _read_as_onnxruntime_does(copy, GraphIndex(graph))
        if self._has_negative_sizes:
            _clear_negative_sizes(copy)
        infos = [*copy.value_info, *copy.output] if self._left_out else []
        declared = {info.name for info in infos if info.HasField("type")}
        typed = outer | {*graph.inputs, *graph.initializers}
        for node in graph.nodes if self._is_sorted else graph.dataflow_order():
            if node in self._left_out or not typed.issuperset(node.reads()):
                typed.update(declared.intersection(node.outputs))
            elif _is_tensor_constant(node):  # onnxruntime allows it any type, at any opset
                copy.initializer.append(node.proto.attribute[0].t)
                copy.initializer[-1].name = node.outputs[0]
                typed.update(node.outputs)
            else:
                self._prepare_node(copy.node.add(), node, typed)
                typed.update(node.outputs)

    def _prepare_node(self, copy: NodeProto, node: Node, typed: set[str]) -> None:
        copy.CopyFrom(node.proto)
        copy.name = f"#{self._numbers[node]}"
        if copy.domain == "ai.onnx":
            copy.domain = ""
        for name, value in node.attributes.items():
            if isinstance(value, Graph):
                attribute = next(entry for entry in copy.attribute if entry.name == name)
                self._prepare(attribute.g, value, typed.intersection(value.free_names()))
