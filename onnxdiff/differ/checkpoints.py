"""The aligned tensors at which a run can compare the two models."""

from onnxdiff.differ.alignment.align import Alignment
from onnxdiff.differ.records import Checkpoint
from onnxdiff.ir.graph import Form, Role, Value

_MOST_UPSTREAM = 16


def checkpoints(alignment: Alignment) -> list[Checkpoint]:
    old, new = _computed(alignment.base), _computed(alignment.candidate)
    found: list[Checkpoint] = []
    nearest: dict[Value, list[int]] = {}
    for op in alignment.base.ops:
        reached = {index for value in op.operands for index in nearest.get(value, ())}
        upstream = sorted(reached)[-_MOST_UPSTREAM:]
        for value in op.outputs:
            other = value.partner
            nearest[value] = upstream if value.role is Role.DATA else []
            if not other or not op.sources or value.role is not Role.DATA:
                continue
            if (
                value.dtype.is_float
                and other.dtype.is_float
                and value.name in old
                and other.name in new
            ):
                nearest[value] = [len(found)]
                found.append(
                    Checkpoint(
                        value.name, other.name, op.sources[0].name, op.sources[0].op, upstream
                    )
                )
    return found


def _computed(form: Form) -> set[str]:
    return {name for node in form.model.graph.nodes for name in node.outputs}
