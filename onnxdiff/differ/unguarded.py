"""Kept ops that were taken out of an If. Its condition may have kept some sizes from them."""

from onnxdiff.differ.on_demand import Aligned
from onnxdiff.differ.records import Rewrite, Status
from onnxdiff.inspection.dtypes import Array


def failing(aligned: Aligned) -> tuple[Rewrite, dict[str, Array]] | None:
    """One that fails at sizes which the base accepts, and such inputs.

    The usual sizes suit every branch, so each axis in turn is put out of step with the others.
    """
    match = aligned.match
    guarded = (match.ops.get(op) for op in match.base.ops if op.is_conditional)
    if not (hoisted := {op for op in guarded if op and not op.is_conditional}):
        return None
    from onnxdiff.differ.alignment.misfits import candidate_trace
    from onnxdiff.evaluate import feeds

    sizings, first = aligned.sizings, aligned.sizings.usual[0]
    longer = [
        sizings.resized(first, {a: a.size(first.shapes) + 1}) for a in sizings.free_axes(first)
    ]
    for base in sizings.accepted(sizings.usual, longer):
        results = (base[op.operands[0]] for op in match.base.outputs.values())
        if base.conflict or not all(fact and not fact.is_assumed for fact in results):
            continue  # the branch that is taken may fail too
        failure = candidate_trace(match, base).conflict
        if failure and failure.op in hoisted and not base.may_fail(match.base.ops):
            line = Rewrite(f"{failure.operator} taken out of an If", Status.DIFFERENT)
            line.tensors, line.proof = [failure.op.outputs[0].label], str(failure)
            line.detail = "it now runs at sizes that the If kept from it"
            return line, feeds.generate(base.model, base.shapes, 0)
    return None
