"""Shapes into and out of If, Loop and Scan. A body is followed once, as its first iteration."""

from onnxdiff.evaluate.control import scan_order
from onnxdiff.evaluate.shapes.facts import Operands, ShapeFact, Tracer
from onnxdiff.inspection import dtypes
from onnxdiff.ir.graph import Op
from onnxdiff.ir.traits import ENTER


def step(op: Op, operands: Operands, tracer: Tracer, made_up: int) -> Operands:
    """`made_up` is the number of iterations, where the data decides it."""
    found: Operands = []
    if op.op == "If":
        found = _branches(op, operands, tracer, made_up)
    elif op.op == ENTER:
        found = _entry(op, operands, tracer)
    elif op.op in ("Loop", "Scan"):
        found = _exit(op, operands, tracer, made_up)
    return [*found, *[None] * op.kind.outputs][: op.kind.outputs]


def _branches(op: Op, operands: Operands, tracer: Tracer, made_up: int) -> Operands:
    count = op.kind.outputs
    condition, branches = operands[0], (operands[1 : 1 + count], operands[1 + count :])
    if condition and condition.contents is not None:
        return branches[bool(condition.contents.any())]
    taken, other = branches[:: -1 if made_up % 2 else 1]  # each in one of the traces
    return [
        (one := a or b) and _unsure(one, tracer, a is not b)
        for a, b in zip(taken, other, strict=False)
    ]


def _entry(op: Op, operands: Operands, tracer: Tracer) -> Operands:
    if op.kind.attributes["of"] == "Loop":
        counters = [tracer.fact((), kind, None, True) for kind in (dtypes.INT64, dtypes.BOOL)]
        return [*counters, *(fact and _unsure(fact, tracer) for fact in operands[2:])]
    states = len(operands) - op.kind.attributes.get("num_scan_inputs", len(operands) + 1)
    if states < 0:
        return []
    formals = [fact and _unsure(fact, tracer, False) for fact in operands[:states]]
    for index, fact in enumerate(operands[states:]):
        shape, axis = list(fact.shape) if fact else [], scan_order(op, "input", index)[0]
        if not fact or not -len(shape) <= axis < len(shape):
            return []
        del shape[axis]
        formals.append(tracer.fact(tuple(shape), fact.dtype, None, fact.is_assumed))
    return formals


def _exit(op: Op, operands: Operands, tracer: Tracer, made_up: int) -> Operands:
    first_result = len(operands) - op.kind.attributes.get("body", 0)
    own, results = operands[: first_result - 1], operands[first_result:]
    if op.op == "Loop":  # a carried value may grow, and the condition may end it early
        states, results, is_assumed = max(len(own) - 2, 0), results[1:], True
        trips = own[0].contents if own and own[0] else None
        length = made_up if trips is None else int(trips.max(initial=0))
    else:
        states = len(own) - op.kind.attributes.get("num_scan_inputs", 0)
        scanned = own[states] if 0 <= states < len(own) else None
        if not scanned or not scanned.shape:
            return []
        length = scanned.shape[scan_order(op, "input", 0)[0] % len(scanned.shape)]
        is_assumed = scanned.is_assumed
    found = [fact and _unsure(fact, tracer, is_assumed) for fact in results[:states]]
    for index, fact in enumerate(results[states:]):
        shape = list(fact.shape) if fact else []
        shape.insert(scan_order(op, "output", index)[0] % (len(shape) + 1), length)
        found.append(
            fact and tracer.fact(tuple(shape), fact.dtype, None, is_assumed or fact.is_assumed)
        )
    return found


def _unsure(fact: ShapeFact, tracer: Tracer, is_assumed: bool = True) -> ShapeFact:
    """Its shape, without its contents."""
    return tracer.fact(fact.shape, fact.dtype, None, is_assumed or fact.is_assumed, fact.items)
