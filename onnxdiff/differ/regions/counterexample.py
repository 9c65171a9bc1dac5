"""Looks for inputs on which the two whole models disagree. Only that makes a difference an error.

A region's probes may be values that the real model never produces, and what it gets wrong may
never reach an output.
"""

from typing import NamedTuple

import numpy as np

from onnxdiff.differ.alignment.align import Alignment
from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.sizing import Sizing
from onnxdiff.evaluate import feeds
from onnxdiff.evaluate.trace import Trace
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.ir.graph import OUTPUT, Form, Op, Value
from onnxdiff.words import code, listing

_BROKEN = 1e-2  # the relative L2 error at which a run fails a lossless change


class ShapeFault(NamedTuple):
    op: Op  # of the candidate
    proof: str
    is_dynamic: bool


def shape_fault(alignment: Alignment, checker: Checker) -> ShapeFault | None:
    """Input sizes that the base accepts, at which the candidate fails or gives another shape."""
    dims = (dim for port in checker.sizings.inputs for dim in port.shape or ())
    is_dynamic = not all(isinstance(dim, int) for dim in dims)
    for sizing in (sizing for sizing in checker.sizings.usual if not sizing.base.conflict):
        found = _misfit(alignment, sizing.base, _traced(alignment, checker, sizing))
        if found and not sizing.base.stumbles(alignment.base.ops):
            symbols = listing(code(f"{name}={n}") for name, n in sizing.base.symbols.items())
            shapes = listing(code(f"{name} {list(shape)}") for name, shape in sizing.shapes.items())
            return ShapeFault(found[0], f"at {symbols or shapes}, {found[1]}", is_dynamic)
    return None


def _misfit(alignment: Alignment, base: Trace, candidate: Trace) -> tuple[Op, str] | None:
    if failure := candidate.conflict:
        return failure.op, f"{failure.op.op} node {code(failure.op.label)} fails: {failure.error}"
    for name, op in alignment.base.outputs.items():
        if other := op.partner:
            old, new = base[op.operands[0]], candidate[other.operands[0]]
            if old and new and not (old.is_assumed or new.is_assumed) and old.shape != new.shape:
                return other, f"{code(name)} has shape {list(new.shape)}, not {list(old.shape)}"
    return None


def wrong_output(alignment: Alignment, checker: Checker) -> str | None:
    base, candidate, sizing = alignment.base, alignment.candidate, checker.sizings.usual[0]
    old_ops, new_ops = ([op for op in form.ops if op.op != OUTPUT] for form in (base, candidate))
    if sizing.base.conflict or not all(map(checker.runner.can_run, old_ops + new_ops)):
        return None
    if sizing.shapes.keys() != base.inputs.keys() or not all(
        v.partner for v in candidate.inputs.values()
    ):
        return None
    work = sizing.base.work(old_ops) + _traced(alignment, checker, sizing).work(new_ops)
    if not checker.runner.afford(work):
        return None
    outputs = {name: op for name, op in base.outputs.items() if op.partner}
    feed = feeds.generate(base.model, sizing.shapes, 0)
    given = {
        v: feed[name] for name, value in base.inputs.items() for v in (value, value.partner) if v
    }
    try:
        with np.errstate(all="ignore"):
            before = checker.runner.evaluate(
                old_ops, _typed(given), [op.operands[0] for op in outputs.values()]
            )
            wanted = [op.partner.operands[0] for op in outputs.values() if op.partner]
            after = checker.runner.evaluate(new_ops, _typed(given), wanted)
            for name, old, new in zip(outputs, before, after, strict=True):
                if (
                    isinstance(old, np.ndarray)
                    and isinstance(new, np.ndarray)
                    and (how := _apart(old, new))
                ):
                    return f"on valid inputs, output {code(name)} {how}"
    except UnreadableError:
        pass
    return None


def _typed(given: dict[Value, Array]) -> dict[Value, Array]:
    return {value: np.asarray(array, value.dtype.computed_as) for value, array in given.items()}


def _apart(old: Array, new: Array) -> str | None:
    if old.dtype.kind not in "fiub" or not np.isfinite(old).all() or old.shape != new.shape:
        return None
    if not np.isfinite(new).all():
        return "has NaN or infinity"
    was, now = old.astype(np.float64), new.astype(np.float64)
    apart, *sizes = (float(np.linalg.norm(values)) for values in (was - now, was, now))
    error = apart / max(*sizes, 1e-6)
    return f"is off by {error:.0%}" if error > _BROKEN else None


def _traced(alignment: Alignment, checker: Checker, sizing: Sizing) -> Trace:
    candidate: Form = alignment.candidate
    inputs = alignment.base.inputs
    shapes = {p.name: shape for name, shape in sizing.shapes.items() if (p := inputs[name].partner)}
    trace = Trace(checker.tracer, candidate.model, sizing.made_up)
    trace.feed(candidate.inputs, shapes)
    trace.follow(candidate.ops)
    return trace
