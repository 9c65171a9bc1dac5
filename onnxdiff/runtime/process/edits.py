"""Changes to a model's graph that let a run see or alter what happens inside."""

from collections.abc import Iterator
from itertools import count
from typing import cast

from onnx import GraphProto, ModelProto, NodeProto, helper

from onnxdiff.inspection.graph import nested
from onnxdiff.ir import traits
from onnxdiff.runtime.operators import may_round
from onnxdiff.runtime.process.requests import Edit, Tap

_FIRST_IR_WITH_DEFAULTS = 4


def edited(skeleton: bytes, edit: Edit) -> bytes:
    model = ModelProto.FromString(skeleton)
    if edit.change:
        edit.change(model)
    if edit.branch:
        _open_branch(model.graph, *edit.branch)
    if edit.seeded or edit.rounded:
        fresh = (f"onnxdiff/unrounded/{number}" for number in count())
        bodies = cast(list[GraphProto], [model.graph, *model.functions])  # alike in their nodes
        for graph in reversed([g for body in bodies for g in nested(body)]):  # inner graphs first
            if edit.seeded:
                _seed(graph)
            if edit.rounded:
                _round_every_result(graph, fresh)
    if edit.forced or edit.taps:
        _insert_taps(model, edit.forced, edit.taps)
    present = {output.name for output in model.graph.output}
    for name in dict.fromkeys(edit.exposed):
        if name not in present:
            model.graph.output.add(name=name)
    return model.SerializeToString()


def _open_branch(graph: GraphProto, flag: str, value: bool) -> None:
    """Puts the branch that is taken in place of its If, so that its tensors can be outputs."""
    nodes: list[NodeProto] = []
    for node in graph.node:
        if node.op_type != "If" or node.input[0] != flag:
            nodes.append(node)
            continue
        taken = "then_branch" if value else "else_branch"
        branch = next(each.g for each in node.attribute if each.name == taken)
        graph.initializer.extend(branch.initializer)
        nodes += branch.node
        for inner, outer in zip(branch.output, node.output, strict=True):
            if inner.name != outer:
                nodes.append(NodeProto(op_type="Identity", input=[inner.name], output=[outer]))
    graph.ClearField("node")
    graph.node.extend(nodes)


def _seed(graph: GraphProto) -> None:
    """onnxruntime's own seeds depend on a node's place, which any optimizer changes."""
    for node in graph.node:
        if traits.of(node.op_type).is_random and all(
            each.name != "seed" for each in node.attribute
        ):
            node.attribute.append(helper.make_attribute("seed", 1.0))


def _round_every_result(graph: GraphProto, fresh: Iterator[str]) -> None:
    """The CPU provider computes float16 in float32, and skips the casts between such nodes.

    It does have a float16 Identity, so a value that goes through one is rounded. It takes two,
    because a lone float16 node between float32 ones is widened as well.
    """
    nodes: list[NodeProto] = []
    for node in graph.node:
        nodes.append(node)
        for position, name in enumerate(node.output if may_round(node) else ()):
            if name:
                node.output[position], middle = (unrounded := next(fresh)), next(fresh)
                nodes.append(NodeProto(op_type="Identity", input=[unrounded], output=[middle]))
                nodes.append(NodeProto(op_type="Identity", input=[middle], output=[name]))
    graph.ClearField("node")
    graph.node.extend(nodes)


def _insert_taps(model: ModelProto, forced: tuple[Tap, ...], added: tuple[Tap, ...]) -> None:
    graph = model.graph
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_DEFAULTS)
    producers = {name: (node, i) for node in graph.node for i, name in enumerate(node.output)}
    for tap in (*forced, *added):
        node, position = producers[tap.tensor]
        node.output[position] = tap.computed
    for tap in forced:
        graph.input.add(name=tap.tensor).type.tensor_type.elem_type = tap.element_type
        graph.output.add(name=tap.computed)
    for tap in added:
        graph.node.add(op_type="Add", input=[tap.computed, tap.offset], output=[tap.tensor])
        graph.input.add(name=tap.offset).type.tensor_type.elem_type = tap.element_type
        graph.initializer.append(helper.make_tensor(tap.offset, tap.element_type, [], [0]))
