"""Flaws in how a model is put together, all of them and not only the first."""

import re
from collections import ChainMap, Counter
from collections.abc import Iterator

import onnx
from onnx import GraphProto, NodeProto, checker

from onnxdiff.inspection import limits, runtimes, schemas
from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.validity.problem import Flaw, Problem


def missed_by_checker(model: Model) -> Iterator[Problem]:
    for name, cause in model.storage.malformed:
        yield Problem(Flaw.BAD_DATA, name, cause)
    if model.source.size > limits.PROTOBUF_BYTES:
        message = "is over protobuf's limit of 2 GiB: save it with external data"
        yield Problem(Flaw.UNLOADABLE, "The file", message)
    for graph in model.graphs:
        for name in _repeated([node.name for node in graph.nodes if node.op != "Constant"]):
            yield Problem(Flaw.UNLOADABLE, name, "names more than one node")


def rejected_by_checker(model: Model) -> Iterator[Problem]:
    version = model.proto.ir_version
    if version < 1:
        yield Problem(Flaw.UNLOADABLE, "The model", "has no IR version")
    if version > onnx.IR_VERSION:
        yield Problem(Flaw.UNLOADABLE, "The model", f"has the unknown IR version {version}")
    for name in model.recursive_functions:
        yield Problem(Flaw.UNLOADABLE, name, "is a function that calls itself")
    yield from _declarations(model.proto.graph, model.graph, version)
    bodies = [(function.body, function.opsets) for function in model.functions.values()]
    for body, opsets in [(model.graph, model.opsets), *bodies]:
        yield from _dataflow(body, ChainMap())
        nodes = [node for graph in body.walk() for node in graph.nodes]
        yield from _operators(nodes, opsets, model)


def first_sentence(error: Exception) -> str:
    return " ".join(str(error).split("\n\n")[0].split())


def _repeated(names: list[str]) -> list[str]:
    if len(set(names)) == len(names):
        return []
    return [name for name, count in Counter(names).items() if name and count > 1]


def _declarations(proto: GraphProto, graph: Graph, ir_version: int) -> Iterator[Problem]:
    if not proto.name:
        yield Problem(Flaw.OFF_SPEC, "The graph", "has no name")
    for port in [*proto.input, *proto.output]:
        if port.type.HasField("tensor_type") and not port.type.tensor_type.HasField("shape"):
            yield Problem(Flaw.OFF_SPEC, port.name, "is declared without a shape")
    for name in _repeated([tensor.name for tensor in proto.initializer]):
        yield Problem(Flaw.OFF_SPEC, name, "names more than one initializer")
    if ir_version < 4:
        for name in sorted(graph.initializers.keys() - set(graph.inputs)):
            yield Problem(Flaw.OFF_SPEC, name, "is not listed as an input, as IR 3 requires")


def _dataflow(graph: Graph, outer: ChainMap[str, bool]) -> Iterator[Problem]:
    """`outer` says of each name in the enclosing graphs whether it is computed yet."""
    produced = [name for node in graph.nodes for name in node.outputs if name]
    given = dict.fromkeys([*graph.inputs, *graph.initializers], True)
    for name in _repeated([*produced, *given]):
        yield Problem(Flaw.UNLOADABLE, name, "is defined more than once")
    ready = outer.new_child(dict.fromkeys(produced, False) | given)
    late = []
    for node in graph.nodes:
        for name in filter(None, node.inputs):
            if name not in ready:
                yield Problem(Flaw.UNDEFINED, name, f"is read by {node.op} but never defined")
            elif not ready[name]:
                late.append(name)
        for inner in node.subgraphs():
            yield from _dataflow(inner, ready)
        ready.update(dict.fromkeys(node.outputs, True))
    for name in graph.outputs:
        if name not in ready:
            yield Problem(Flaw.UNDEFINED, name, "is an output that nothing produces")
    if stuck := set(graph.nodes) - set(graph.dataflow_order()):
        first = next(node for node in graph.nodes if node in stuck)
        yield Problem(Flaw.UNLOADABLE, first.label, "is on a cycle, or after one")
    else:
        message = "is read before the node that produces it: the nodes are not sorted"
        yield from (Problem(Flaw.OFF_SPEC, name, message) for name in dict.fromkeys(late))


def _operators(nodes: list[Node], opsets: dict[str, int], model: Model) -> Iterator[Problem]:
    context = checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {domain: min(max(v, 0), 1 << 30) for domain, v in opsets.items()}
    for domain in dict.fromkeys(node.domain for node in nodes if node.domain not in opsets):
        flaw = Flaw.OFF_SPEC if domain else Flaw.UNLOADABLE
        yield Problem(flaw, domain or "ai.onnx", "is used but has no opset import")
    if any(node.proto.domain == "ai.onnx" for node in nodes):
        yield Problem(Flaw.OFF_SPEC, "ai.onnx", 'is given as a node\'s domain, in place of ""')
    for node in nodes:
        opset = opsets.get(node.domain)
        if opset is None or node.domain not in runtimes.STANDARD_DOMAINS:
            continue
        if schemas.schema(node.op, opset):
            yield from _schema_mismatch(node, context)
        elif node.op in runtimes.ONNXRUNTIME_ONLY | runtimes.ONNXRUNTIME_AT_ANY_OPSET:
            message = f"is not in opset {opset}, and only onnxruntime accepts it there"
            yield Problem(Flaw.OFF_SPEC, node.op, message)
        elif not model.function_called_by(node):
            yield Problem(Flaw.UNLOADABLE, node.op, f"is not an operator of opset {opset}")


def _schema_mismatch(node: Node, context: checker.C.CheckerContext) -> Iterator[Problem]:
    if node.subgraphs():
        return  # the checker would need every outer name; inference covers these nodes
    bare = NodeProto.FromString(node.proto.SerializeToString())
    bare.name, bare.domain = "", node.domain
    try:
        checker.check_node(bare, context)
    except (checker.ValidationError, ValueError, RuntimeError) as error:
        cause = re.sub(r"tensor name: .*?\)", ")", first_sentence(error))
        yield Problem(Flaw.UNLOADABLE, node.label, f"is an invalid {node.op} node: {cause}")
