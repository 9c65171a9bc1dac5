"""Walks a model into its normal form, through local functions and subgraphs."""

from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from onnx import helper, shape_inference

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
from onnxdiff.ir.builder import NOT_APPLICABLE, Builder, Operands
from onnxdiff.ir.canonical import canonical
from onnxdiff.ir.graph import ENTER, OUTPUT, Form, Kind, Op, Usage, Value
from onnxdiff.ir.kinds import Kinds
from onnxdiff.ir.lowerings import fused, layouts, plain, quantization, rearranging
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views import duplicates
from onnxdiff.ir.views.basic import Stored

_LOWERINGS = plain.LOWERINGS | rearranging.LOWERINGS | quantization.LOWERINGS | fused.LOWERINGS


class MalformedError(Exception):
    """The graph computes nothing definite. Validity says why."""


def flatten(model: Model) -> Form:
    return normalize(model, Kinds())


def normalize(model: Model, kinds: Kinds) -> Form:
    if model.recursive_functions:
        raise MalformedError
    try:
        return _normalize(model, kinds, is_sorted=True)
    except MalformedError:
        return _normalize(model, kinds, is_sorted=False)


def _normalize(model: Model, kinds: Kinds, is_sorted: bool) -> Form:
    translator, declared = _Translator(model, kinds, is_sorted), model.proto.graph.input
    types = {info.name: dtypes.dtype(info.type.tensor_type.elem_type) for info in declared}
    inputs = {name: Value(name, types[name]) for name in model.required_inputs}
    results = translator.graph(model.graph, _Scope(inputs), _Frame(model.opsets))
    builder, outputs = translator.builder, {}
    builder.sources = ()
    for name, value in zip(model.graph.outputs, results, strict=True):
        builder.emit(kinds.marker(OUTPUT, 1), [value], [name])
        outputs[name] = builder.ops[-1]
    return Form(
        model,
        inputs,
        outputs,
        builder.ops,
        translator.copies,
        builder.absorbed,
        builder.bad_scales,
        list(translator.usages.values()),
    )


class _Scope(dict[str, Value]):
    def __init__(self, values: dict[str, Value], outer: "_Scope | None" = None) -> None:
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


class _Translator:
    def __init__(self, model: Model, kinds: Kinds, is_sorted: bool) -> None:
        self.builder = Builder(kinds, _LOWERINGS | layouts.lowerings())
        self.builder.overridable = set(model.overridable_inputs)
        self.copies = duplicates.find(model)
        self.usages: dict[Hashable, Usage] = {}
        self._model, self._kinds, self._is_sorted = model, kinds, is_sorted
        self._spellings: dict[Hashable, tuple[Kind, dict[int, Value]]] = {}

    def graph(self, graph: Graph, scope: _Scope, frame: _Frame) -> Operands:
        for name, tensor in graph.initializers.items():
            if name not in scope:
                scope[name] = self._stored(tensor, name)
        for node in graph.nodes if self._is_sorted else graph.dataflow_order():
            reads = (
                [n if n not in frame.absent else "" for n in node.inputs]
                if frame.absent
                else node.inputs
            )
            outputs = self._node(node, [scope[n] if n else None for n in reads], scope, frame)
            for name, value in zip(node.outputs, outputs, strict=False):
                if value is not None:
                    scope[name] = value
        return [scope[name] for name in graph.outputs]

    def _node(self, node: Node, inputs: Operands, scope: _Scope, frame: _Frame) -> Operands:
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
                return self._control(node, inputs, attributes, bodies, scope, frame)
        if not names:
            return []
        opset = frame.opsets.get(node.domain if "::" in node.op else "", 1)
        kind, operands = self._spelling(node.op, opset, attributes, len(names))
        types = tuple([value.dtype if value else None for value in inputs])
        if operands:
            inputs = inputs + [None] * (max(operands) + 1 - len(inputs))
            inputs = [operands.get(slot, value) for slot, value in enumerate(inputs)]
        outputs = self.builder.lower(kind, inputs, names)
        if outputs and outputs[0].dtype is dtypes.UNDEFINED:
            self._type_by_declaration(outputs)
            _type_by_inference(node, opset, inputs, outputs)
        if (usage := self.usages.get(key := (kind, opset, types))) is None:
            results = tuple(value.dtype for value in outputs)
            usage = self.usages[key] = Usage(node.op, opset, attributes, types, results, [])
        usage.nodes.append(node)
        return outputs  # type: ignore[return-value]

    def _stored(self, tensor: Tensor, name: str) -> Value:
        return self.builder.constant(Stored(tensor, same_as=self.copies.get(tensor)), name)

    def _spelling(
        self, op: str, opset: int, attributes: Attributes, outputs: int
    ) -> tuple[Kind, dict[int, Value]]:
        key = (op, opset, outputs, *attributes.items())
        if (known := self._spellings.get(key)) is None:
            try:
                opset, attributes, arrays = canonical(op, opset, attributes, outputs)
            except NOT_APPLICABLE:
                raise MalformedError from None
            operands = {slot: views.of_array(array, op) for slot, array in arrays.items()}
            if op == "ConstantOfShape":
                attributes = dict(attributes)
                fill = attributes.pop("value", None) or Tensor.of(op, np.zeros(1, np.float32))
                operands[1] = Stored(fill)
            values = {slot: self.builder.constant(view) for slot, view in operands.items()}
            known = self._spellings[key] = self._kinds.get(op, opset, attributes, outputs), values
        return known

    def _inlined(
        self, function: Function, inputs: Operands, arguments: Attributes, caller: Node
    ) -> Operands:
        given = {n: v for n, v in zip(function.body.inputs, inputs, strict=False) if v is not None}
        absent = frozenset(function.body.inputs) - given.keys()
        opsets = self._model.opsets | function.opsets
        frame = _Frame(opsets, {**function.defaults, **arguments}, caller, absent)
        return self.graph(function.body, _Scope(given), frame)

    def _control(
        self,
        node: Node,
        inputs: Operands,
        attributes: Attributes,
        bodies: dict[str, Graph],
        scope: _Scope,
        frame: _Frame,
    ) -> Operands:
        """The bodies join the flat graph, and the node reads their outputs after its own inputs."""
        builder, sources = self.builder, self.builder.sources
        condition = inputs[0].constant if node.op == "If" and inputs and inputs[0] else None
        if condition and condition.name not in builder.overridable:
            branch = bodies.get("then_branch" if condition.values().any() else "else_branch")
            if branch:
                builder.absorb("constant")
                return self.graph(branch, _Scope({}, scope), frame)
        operands, was_conditional = list(inputs), builder.is_conditional
        settings = {name: value for name, value in attributes.items() if name not in bodies}
        for name, body in sorted(bodies.items()):
            formals: list[Value] = []
            if body.inputs:
                builder.sources = sources
                enter = self._kinds.marker(ENTER, len(body.inputs), of=node.op, body=name)
                formals = builder.emit(enter, inputs, body.inputs)
                self._type_by_declaration(formals)
            builder.is_conditional = True
            inner = _Scope(dict(zip(body.inputs, formals, strict=True)), scope)
            operands += [*formals[:1], *self.graph(body, inner, frame)]
            builder.is_conditional = was_conditional
            settings[name.partition("[")[0]] = settings[name] = len(body.outputs)
        builder.sources = sources
        opset = frame.opsets.get(node.domain, 1)
        kind, _ = self._spelling(node.op, opset, settings, len(node.outputs))
        outputs = builder.emit(kind, operands, node.outputs)
        if node.op == "If":
            for output, result in zip(outputs, operands[1:], strict=False):
                output.dtype = result.dtype if result else output.dtype
        self._type_by_declaration(outputs)
        return list(outputs)

    def _type_by_declaration(self, values: list[Value]) -> None:
        for value in values:
            if value.dtype is dtypes.UNDEFINED and value.producer:
                info = self._model.declarations.get(value.name)
                code = info.type.tensor_type.elem_type if info else 0
                value.dtype = dtypes.dtype(code) if code else _presumed_type(value.producer, value)


def _type_by_inference(node: Node, opset: int, inputs: Operands, outputs: list[Value]) -> None:
    """For an operator whose attributes decide its type, such as a classifier's labels."""
    schema, named = schemas.schema(node.op, opset), zip(node.inputs, inputs, strict=False)
    kinds = {name: value.dtype for name, value in named if value}
    if schema and outputs[0].dtype is dtypes.UNDEFINED and dtypes.UNDEFINED not in kinds.values():
        types = {
            name: helper.make_tensor_type_proto(kind.code, None) for name, kind in kinds.items()
        }
        with suppress(Exception):  # validity reports what is wrong with the node
            found = shape_inference.infer_node_outputs(schema, node.proto, types)
            outputs[0].dtype = dtypes.dtype(found[node.outputs[0]].tensor_type.elem_type)


def _presumed_type(op: Op, output: Value) -> DType:
    """onnxruntime's float operators give their first output the type of their float inputs."""
    if not op.kind.is_pure or "Q" in op.op or "::" not in op.op or output is not op.outputs[0]:
        return dtypes.UNDEFINED
    edges = (edge.dtype for edge in op.edges or op.inputs if edge and edge.dtype.is_float)
    return next(edges, dtypes.UNDEFINED) if op.op.startswith("com.microsoft") else dtypes.UNDEFINED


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
