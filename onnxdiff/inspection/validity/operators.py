"""Nodes that do not fit their operator."""

import re
from collections.abc import Iterator

import onnx
from onnx import GraphProto, NodeProto, checker, defs

from onnxdiff.inspection import runtimes, schemas
from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.validity.problem import Flaw, Problem, first_sentence


def problems(body: Graph, opsets: dict[str, int], model: Model) -> Iterator[Problem]:
    nodes = [node for graph in body.walk() for node in graph.nodes]
    context = checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {domain: min(max(v, 0), 1 << 30) for domain, v in opsets.items()}
    for domain in dict.fromkeys(node.domain for node in nodes if node.domain not in opsets):
        flaw = Flaw.OFF_SPEC if body is model.graph else Flaw.UNLOADABLE
        yield Problem(flaw, domain or "ai.onnx", "is used but has no opset import")
    if any(node.proto.domain == "ai.onnx" for node in nodes):
        yield Problem(Flaw.OFF_SPEC, "ai.onnx", 'is given as a node\'s domain, in place of ""')
    for node in nodes:
        opset = opsets.get(node.domain)
        if opset is None or node.domain not in runtimes.STANDARD_DOMAINS:
            continue
        if opset > defs.onnx_opset_version():
            continue  # it may have operators and attributes that this onnx does not know
        if schemas.schema(node.op, opset):
            yield from _schema_mismatch(node, context)
        elif node.op in runtimes.ONNXRUNTIME_ONLY | runtimes.ONNXRUNTIME_AT_ANY_OPSET:
            message = f"is not in opset {opset}, and only onnxruntime accepts it there"
            yield Problem(Flaw.OFF_SPEC, node.op, message)
        elif node.op != "Constant":  # in a standard domain, a local function is no help
            yield Problem(Flaw.UNLOADABLE, node.op, f"is not an operator of opset {opset}")


def wrong_kernel_shapes(model: Model) -> Iterator[Problem]:
    """Inference believes `kernel_shape`, and the comparison of graphs goes by the weight."""
    if schemas.CONVOLUTIONS.keys().isdisjoint(model.operator_histogram):
        return
    for index, node in model.index.nodes():
        slot = schemas.CONVOLUTIONS.get(node.op)
        if slot and slot < len(node.inputs) and (stated := node.attributes.get("kernel_shape")):
            home, origin = index.origin(node.inputs[slot])
            if (weight := home.constant(origin)) and stated != weight.shape[2:]:
                message = f"({node.op}): kernel_shape is not that of the weight"
                yield Problem(Flaw.SHAPE_CONFLICT, node.label, message)


def _schema_mismatch(node: Node, context: checker.C.CheckerContext) -> Iterator[Problem]:
    bare = NodeProto.FromString(node.proto.SerializeToString())
    bare.name, bare.domain = "", node.domain
    for attribute in bare.attribute:
        if attribute.HasField("g"):  # the checker would need every outer name
            attribute.g.CopyFrom(GraphProto(name="body"))
    try:
        checker.check_node(bare, context)
    except (checker.ValidationError, ValueError, RuntimeError) as error:
        cause = re.sub(r"tensor name: .*?\)", ")", first_sentence(error))
        # onnxruntime takes a Constant's value, and a calling node's attribute, unchecked.
        is_forgiven = node.op == "Constant" or any(a.ref_attr_name for a in bare.attribute)
        flaw = Flaw.OFF_SPEC if is_forgiven else Flaw.UNLOADABLE
        yield Problem(flaw, node.label, f"is an invalid {node.op} node: {cause}")
