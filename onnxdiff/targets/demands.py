"""What a target demands of a model as a whole, apart from its operators."""

from collections.abc import Iterator

from onnxdiff.inspection import dtypes, runtimes
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.profile import Profile
from onnxdiff.inspection.tensors import Tensor
from onnxdiff.ir.views.basic import Stored
from onnxdiff.targets.quirks import stored_tensors
from onnxdiff.targets.records import Lack, Obstacle
from onnxdiff.targets.table import Target
from onnxdiff.words import code, dtype_name, size

_PORT_KINDS = {"sequence_type": "sequence", "map_type": "map", "optional_type": "optional"}


def versions(target: Target, profile: Profile) -> Iterator[Obstacle]:
    limits, table = {}, target.table
    if table.is_onnxruntime:
        known = runtimes.release_at(target.release)
        limits = {"ir_version": known.ir, "ai.onnx": known.opset, "ai.onnx.ml": known.ml_opset}
    elif table.opsets:
        lowest, limits["ai.onnx"] = table.opsets
        if (opset := profile.opset.get("ai.onnx", lowest)) < lowest:
            yield Obstacle(Lack.VERSION, "ai.onnx", f"`ai.onnx` opset {opset} (at least {lowest})")
    found = {"ir_version": profile.ir_version, **profile.opset}  # even an unused import counts
    for key, limit in limits.items():
        if found.get(key, 0) > limit:
            title = "IR version" if key == "ir_version" else f"{code(key)} opset"
            yield Obstacle(Lack.VERSION, key, f"{title} {found[key]} (at most {limit})")


def validity(target: Target, profile: Profile) -> Iterator[Obstacle]:
    for problem in profile.problems:
        if problem.flaw in target.table.refused_flaws:
            yield Obstacle(Lack.VALIDITY, problem.subject, str(problem).rstrip("."))
    for file in profile.external_files:
        if file.problem:
            yield Obstacle(Lack.VALIDITY, file.location, f"{code(file.location)} {file.problem}")


def memory(target: Target, profile: Profile) -> Iterator[Obstacle]:
    if (limit := target.table.memory_bytes) and (needed := profile.total_size_bytes) > limit:
        reason = f"its {size(needed)} do not fit in the {size(limit)} that the runtime can address"
        yield Obstacle(Lack.SIZE, "model", reason, is_confirmed=False)


def ports(target: Target, model: Model) -> Iterator[Obstacle]:
    table, graph = target.table, model.proto.graph
    required = set(model.required_inputs)
    for info in [*(info for info in graph.input if info.name in required), *graph.output]:
        kind = _PORT_KINDS.get(info.type.WhichOneof("value") or "")
        tensor, name = info.type.tensor_type, code(info.name)
        element = dtype_name(dtypes.dtype(tensor.elem_type).name)
        is_unranked = info.name in required and not kind and not tensor.HasField("shape")
        if kind in table.refused_ports:
            yield Obstacle(Lack.TYPE, info.name, f"{name} is of the type {kind}, not a tensor")
        elif is_unranked and "unranked" in table.refused_ports:
            yield Obstacle(Lack.TYPE, info.name, f"the input {name} has no declared rank")
        elif table.port_types and tensor.elem_type and element not in table.port_types.split():
            reason = f"{name} is {element}, which no input or output may be"
            yield Obstacle(Lack.TYPE, info.name, reason)


def zeros(target: Target, model: Model) -> Iterator[Obstacle]:
    """Stored operands that must be zero, as TensorRT's zero points must."""
    slots = {op: target.operator(op).zero_inputs for op in model.operator_histogram}
    if not any(slots.values()):
        return
    stored = stored_tensors(model.graphs)
    for node in model.nodes:
        for slot in slots[node.op]:
            if slot < len(node.inputs) and _has_nonzero(stored.get(node.inputs[slot])):
                reason = f"{code(node.op)} must be symmetric, with a zero point of 0"
                yield Obstacle(Lack.ATTRIBUTE, node.op, reason, [node.label])


def _has_nonzero(tensor: Tensor | None) -> bool:
    try:
        return tensor is not None and bool(Stored(tensor).values().any())
    except UnreadableError:  # validity says why
        return False
