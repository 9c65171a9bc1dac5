"""Walks a model into its flat graph, through local functions and subgraphs."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from onnx import checker, helper, shape_inference

from onnxdiff.inspection import dtypes, schemas
from onnxdiff.inspection.dtypes import DType
from onnxdiff.inspection.graph import (
    NO_ATTRIBUTES,
    Attributes,
    Function,
    Graph,
    Node,
    Reference,
    constant_array,
    named_subgraphs,
)
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Tensor
from onnxdiff.ir import lowerings
from onnxdiff.ir.builder import Builder
from onnxdiff.ir.call import Operands
from onnxdiff.ir.canonical import canonical
from onnxdiff.ir.graph import FlatGraph, Kind, Op, Usage, Value
from onnxdiff.ir.kinds import kind_of
from onnxdiff.ir.traits import ENTER, OUTPUT
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views import duplicates
from onnxdiff.ir.views.basic import Stored


class MalformedError(Exception):
    """The graph computes nothing definite. Validity says why."""


def flatten(model: Model) -> FlatGraph:
    """Worked out once, so that one base serves many candidates."""
    return model.derived(_flatten)


def _flatten(model: Model) -> FlatGraph:
    if model.recursive_functions:
        raise MalformedError
    with np.errstate(all="ignore"):
        try:
            return _Flattener(model, is_sorted=True).whole()
        except MalformedError:
            return _Flattener(model, is_sorted=False).whole()


class _Names(dict[str, Value]):
    """The values that a graph can read: its own, and those of the graphs around it."""

    def __init__(self, values: dict[str, Value], outer: _Names | None = None) -> None:
        super().__init__(values)
        self._outer = outer

    def __missing__(self, name: str) -> Value:
        if self._outer is None:
            raise MalformedError
        return self._outer[name]


class _Frame(NamedTuple):
    opsets: dict[str, int]
    arguments: Attributes = NO_ATTRIBUTES
    caller: Node | None = None  # the node of the model whose function is being inlined
    absent: frozenset[str] = frozenset()  # inputs of the function that the caller left out


class _Flattener:
    def __init__(self, model: Model, is_sorted: bool) -> None:
        self.builder = Builder(lowerings.by_operator(), set(model.overridable_inputs))
        self.builder.notes.copies = duplicates.find(model)
        self._model, self._is_sorted = model, is_sorted
        self._usages: dict[Hashable, Usage] = {}
        self._spellings: dict[Hashable, tuple[Kind, dict[int, Value]]] = {}

    def whole(self) -> FlatGraph:
        model, builder = self._model, self.builder
        types = {info.name: info.type.tensor_type.elem_type for info in model.proto.graph.input}
        inputs = {name: Value(name, dtypes.dtype(types[name])) for name in model.required_inputs}
        results = self.graph(model.graph, _Names(inputs), _Frame(model.opsets))
        builder.sources, marker = (), kind_of(OUTPUT, 0, {}, 1)
        for name, value in dict(zip(model.graph.outputs, results, strict=True)).items():
            builder.emit(marker, [value], [name])
        return FlatGraph(model, inputs, builder.ops, builder.notes, list(self._usages.values()))

    def graph(self, graph: Graph, visible: _Names, frame: _Frame) -> Operands:
        for name, tensor in graph.initializers.items():
            if name not in visible:
                visible[name] = self._stored(tensor, name)
        for node in graph.nodes if self._is_sorted else graph.dataflow_order():
            reads = (
                [n if n not in frame.absent else "" for n in node.inputs]
                if frame.absent
                else node.inputs
            )
            outputs = self._node(node, [visible[n] if n else None for n in reads], visible, frame)
            for name, value in zip(node.outputs, outputs, strict=False):
                if value is not None:
                    visible[name] = value
        return [visible[name] for name in graph.outputs]

    def _node(self, node: Node, inputs: Operands, visible: _Names, frame: _Frame) -> Operands:
        attributes, names = node.attributes, node.outputs
        self.builder.sources = (frame.caller or node,)
        while names and not names[-1]:
            names = names[:-1]
        if frame.caller:
            attributes = _resolved(attributes, frame.arguments)
            names = [f"{frame.caller.label}/{name}" for name in names]
        if self._model.functions and (function := self._model.function_called_by(node)):
            return self._inlined(function, inputs, attributes, frame.caller or node)
        if attributes:
            if node.op == "Constant" and names and (tensor := _constant(attributes, names[0])):
                return [self._stored(tensor, names[0])]
            if bodies := named_subgraphs(attributes):
                return self._control(node, inputs, attributes, bodies, visible, frame)
        if not names:
            return []
        opset = frame.opsets.get(node.domain if "::" in node.op else "", 1)
        kind, operands = self._spelling(node.op, opset, attributes, len(names))
        types = tuple([value.dtype if value else None for value in inputs])
        if operands:
            inputs = [*inputs, *[None] * (max(operands) + 1 - len(inputs))]
            inputs = [operands.get(slot, value) for slot, value in enumerate(inputs)]
        outputs = self.builder.lower(kind, inputs, names)
        if outputs and outputs[0].dtype is dtypes.UNDEFINED:
            self._type_by_declaration(outputs)
            if outputs[0].dtype is dtypes.UNDEFINED and self.builder.producer(outputs[0]):
                self.builder.set_type(outputs[0], _inferred_type(node, opset, inputs))
        if (usage := self._usages.get(key := (kind, opset, types))) is None:
            results = tuple(value.dtype for value in outputs)
            usage = self._usages[key] = Usage(node.op, opset, attributes, types, results, [])
        usage.nodes.append(node)
        return outputs

    def _stored(self, tensor: Tensor, name: str) -> Value:
        return self.builder.constant(
            Stored(tensor, same_as=self.builder.notes.copies.get(tensor)), name
        )

    def _spelling(
        self, op: str, opset: int, attributes: Attributes, outputs: int
    ) -> tuple[Kind, dict[int, Value]]:
        key = (op, opset, outputs, *attributes.items())
        if (known := self._spellings.get(key)) is None:
            opset, attributes, arrays = canonical(op, opset, attributes, outputs)
            operands = {slot: views.of_array(array, op) for slot, array in arrays.items()}
            if op == "ConstantOfShape":
                attributes = dict(attributes)
                fill = attributes.pop("value", None) or Tensor.of(op, np.zeros(1, np.float32))
                operands[1] = Stored(fill)
            values = {slot: self.builder.constant(view) for slot, view in operands.items()}
            known = self._spellings[key] = kind_of(op, opset, attributes, outputs), values
        return known

    def _inlined(
        self, function: Function, inputs: Operands, arguments: Attributes, caller: Node
    ) -> Operands:
        given = {n: v for n, v in zip(function.body.inputs, inputs, strict=False) if v is not None}
        absent = frozenset(function.body.inputs) - given.keys()
        opsets = self._model.opsets | function.opsets
        frame = _Frame(opsets, {**function.defaults, **arguments}, caller, absent)
        return self.graph(function.body, _Names(given), frame)

    def _control(
        self,
        node: Node,
        inputs: Operands,
        attributes: Attributes,
        bodies: dict[str, Graph],
        visible: _Names,
        frame: _Frame,
    ) -> Operands:
        """The bodies join the flat graph, and the node reads their outputs after its own inputs."""
        builder, sources = self.builder, self.builder.sources
        condition = inputs[0].constant if node.op == "If" and inputs and inputs[0] else None
        if condition and condition.size == 1 and condition.name not in builder.overridable:
            branch = bodies.get("then_branch" if condition.values().any() else "else_branch")
            if branch:
                builder.absorb("constant")
                return self.graph(branch, _Names({}, visible), frame)
        operands, was_conditional = list(inputs), builder.is_conditional
        settings = {name: value for name, value in attributes.items() if name not in bodies}
        counts: dict[str, int] = {}
        for name, body in sorted(bodies.items()):
            formals: Sequence[Value] = []
            if body.inputs:
                builder.sources = sources
                entry = {"of": node.op, "body": name} | settings
                enter = kind_of(ENTER, 0, entry, len(body.inputs))
                formals = builder.emit(enter, inputs, body.inputs)
                self._type_by_declaration(formals)
            builder.is_conditional = True
            inner = _Names(dict(zip(body.inputs, formals, strict=True)), visible)
            operands += [*formals[:1], *self.graph(body, inner, frame)]
            builder.is_conditional = was_conditional
            counts[name.partition("[")[0]] = counts[name] = len(body.outputs)
        builder.sources = sources
        opset = frame.opsets.get(node.domain, 1)
        kind, _ = self._spelling(node.op, opset, settings | counts, len(node.outputs))
        outputs = builder.emit(kind, operands, node.outputs)
        if node.op == "If":
            for output, result in zip(outputs, operands[1:], strict=False):
                builder.set_type(output, (result or output).dtype)
        self._type_by_declaration(outputs)
        return list(outputs)

    def _type_by_declaration(self, values: Sequence[Value]) -> None:
        for value in values:
            if value.dtype is dtypes.UNDEFINED and (op := self.builder.producer(value)):
                info = self._model.declarations.get(value.name)
                code = info.type.tensor_type.elem_type if info else 0
                self.builder.set_type(
                    value, dtypes.dtype(code) if code else _presumed_type(op, value)
                )


def _inferred_type(node: Node, opset: int, inputs: Operands) -> DType:
    """For an operator whose attributes decide its type, such as a classifier's labels."""
    schema, named = schemas.schema(node.op, opset), zip(node.inputs, inputs, strict=False)
    codes = {name: value.dtype.code for name, value in named if value}
    if schema and all(codes.values()):
        types = {name: helper.make_tensor_type_proto(code, None) for name, code in codes.items()}
        # Validity reports what is wrong with the node.
        refusals = shape_inference.InferenceError, checker.ValidationError, ValueError, KeyError
        with suppress(*refusals):
            found = shape_inference.infer_node_outputs(schema, node.proto, types)
            if first := found.get(node.outputs[0]):
                return dtypes.dtype(first.tensor_type.elem_type)
    return dtypes.UNDEFINED


def _presumed_type(op: Op, output: Value) -> DType:
    """onnxruntime's float operators give their outputs the type of their float inputs."""
    is_float = op.op.startswith("com.microsoft") or op.op == "SimplifiedLayerNormalization"
    is_main = output is op.outputs[0] or op.traits.attends or output in op.outputs[3:]
    edges = (edge.dtype for edge in op.edges or op.inputs if edge and edge.dtype.is_float)
    is_presumed = is_float and is_main and not op.traits.rounds_activations
    return next(edges, dtypes.UNDEFINED) if is_presumed else dtypes.UNDEFINED


def _resolved(attributes: Attributes, arguments: Attributes) -> Attributes:
    values = {
        n: arguments.get(v.name) if isinstance(v, Reference) else v for n, v in attributes.items()
    }
    return {name: value for name, value in values.items() if value is not None}


def _constant(attributes: Attributes, name: str) -> Tensor | None:
    key, value = next(iter(attributes.items()))
    if isinstance(value, Tensor):
        return value
    array = constant_array(key, value)
    return None if array is None else Tensor.of(name, array)
