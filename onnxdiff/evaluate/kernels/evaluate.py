"""Binds a kernel to one node, and holds its operands and results to the signature."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from onnxdiff.evaluate.kernels import catalogue
from onnxdiff.evaluate.kernels.operands import broadcast
from onnxdiff.evaluate.kernels.signatures import Signature, signature
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.graph import Attributes
from onnxdiff.ir import traits
from onnxdiff.ir.refusals import DeclinedError, RejectedError, decline_unless, reject_unless

type Kernel = Callable[[Sequence[Array | None]], list[Array]]

# How onnxruntime reads a flag that is neither 0 nor 1. It takes those not listed for set.
_SET_BY_ONE_ONLY = {
    *("allowzero", "do_rotary", "interleaved", "is_bidirectional", "is_causal", "keepdims"),
    *("largest", "noop_with_empty_axes", "rotary_interleaved", "unidirectional"),
}
_ZERO_OR_ONE = {"causal", "center_point_box", "exclusive", "fmod", "reverse", "storage_order"}


def kernel(op: str, opset: int, attributes: Attributes, outputs: int) -> Kernel:
    """The node must be trusted. Refusals come when the result is called, never from here."""
    function, form = catalogue.KERNELS[catalogue.key(op, opset)], signature(op, opset)
    keywords = {k: int(v == 1) if k in _SET_BY_ONE_ONLY else v for k, v in attributes.items()}
    keywords |= {"outputs": outputs} if form.counts_outputs else {}
    flaws = [f"the attribute {name} is missing" for name in sorted(form.required - set(keywords))]
    flaws += [
        f"{name} is {value}, and must be 0 or 1"
        for name, value in attributes.items()
        if name in _ZERO_OR_ONE and value not in (0, 1)
    ]
    broadcasts = traits.of(op).is_elementwise and op not in catalogue.FITS_ITS_OPERANDS
    bound: dict[Hashable, dict[str, np.dtype[Any]]] = {}  # by the types of the operands

    def run(operands: Sequence[Array | None]) -> list[Array]:
        if flaws:
            raise RejectedError(flaws[0])
        while len(operands) > form.least and operands[-1] is None:
            operands = operands[:-1]
        given = tuple([None if operand is None else operand.dtype for operand in operands])
        if (types := bound.get(given)) is None:
            types = bound[given] = _bind(form, operands)
        if broadcasts and len(operands) > 1:
            shapes = [operand.shape for operand in operands if operand is not None and operand.ndim]
            if len(set(shapes)) > 1:
                broadcast(*shapes)
        with np.errstate(all="ignore"):
            result = function(*operands, **keywords)
            results = result if isinstance(result, list | tuple) else [result]
            decline_unless(len(results) >= outputs, "more outputs than the kernel has")
            last = len(form.outputs) - 1
            return [
                np.asarray(results[i], types.get(form.outputs[min(i, last)]))
                for i in range(outputs)
            ]

    return run


def _bind(form: Signature, operands: Sequence[Array | None]) -> dict[str, np.dtype[Any]]:
    """The type of each type variable.

    Floats of different widths may meet, since a former attribute is always float32.
    """
    reject_unless(len(operands) >= form.least, f"the number of operands is under {form.least}")
    decline_unless(len(operands) <= form.most, "the number of operands is too large")
    types: dict[str, np.dtype[Any]] = {}
    for position, operand in enumerate(operands):
        name, variable, kinds, is_optional = form.inputs[min(position, len(form.inputs) - 1)]
        if operand is None:
            decline_unless(form.most == len(form.inputs), "a gap in a list of operands")
            reject_unless(is_optional, f"the operand {name} is missing")
        elif operand.dtype.kind not in kinds:
            raise DeclinedError(f"{name} is of type {operand.dtype}")
        else:
            bound = types.setdefault(variable, operand.dtype)
            if bound != operand.dtype and not bound.kind == operand.dtype.kind == "f":
                raise RejectedError(f"{name} is of type {operand.dtype}, and must be {bound}")
    return types
