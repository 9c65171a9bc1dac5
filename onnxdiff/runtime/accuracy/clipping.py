"""Calibrated ranges that cut off values of the user's data."""

from collections.abc import Iterable, Iterator
from math import sqrt

import numpy as np

from onnxdiff.differ.diff import Diff
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.graph import Node
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Tensor
from onnxdiff.ir.encodings import Encoding
from onnxdiff.ir.graph import Rounding
from onnxdiff.runtime.accuracy import branches
from onnxdiff.runtime.process.requests import Edit, Values
from onnxdiff.runtime.process.session import Session
from onnxdiff.runtime.records import Clipping

_NOTABLE = 0.02  # relative error: about what rounding to 8 bits adds anyway

type Span = tuple[float, float]


def find(base: Session, candidate: Model, diff: Diff, feeds: Iterable[Values]) -> list[Clipping]:
    """Looks at the base's values, which no earlier clipping has changed."""
    known = {*base.model.graph.inputs, *branches.computed(base.model, None)}
    ranges = {_clamped(base.model, n): span for n, span in _ranges(candidate, diff) if n in known}
    if not ranges:
        return []
    base.load(Edit(tuple(ranges)), optimized=False)
    by_feed = [base.ask("beyond", feed, ranges) for feed in feeds]
    found = []
    for name, span in ranges.items():
        figures = np.array([each[name] for each in by_feed if name in each]).reshape(-1, 6)
        size, outside, lost, whole = figures[:, 2:].sum(0).tolist()
        if lost > _NOTABLE**2 * whole > 0:
            seen = float(figures[:, 0].min()), float(figures[:, 1].max())
            found.append(
                Clipping(
                    tensor=name,
                    calibrated=span,
                    seen=seen,
                    share=outside / size,
                    relative_error=sqrt(lost / whole),
                )
            )
    return sorted(found, key=lambda each: -each.relative_error)


def _clamped(model: Model, name: str) -> str:
    """A quantizer lets the range do the work of a Relu or a Clip, and that cut is meant."""
    readers = [node for graph, node in model.index.readers(name) if graph is model.index]
    return readers[0].outputs[0] if [n.op for n in readers] in (["Relu"], ["Clip"]) else name


def _ranges(model: Model, diff: Diff) -> Iterator[tuple[str, Span]]:
    """Under the base's names. Either end of a quantize and dequantize pair may be aligned."""
    aligned = {port.candidate.name: port.name for port in diff.ports if port.candidate}
    aligned |= {point.candidate: point.base for point in diff.checkpoints()}
    nodes = model.graph.nodes
    decoded = {node.inputs[0]: node.outputs[0] for node in nodes if node.inputs and node.outputs}
    for node in (node for node in nodes if node.proto.op_type == "QuantizeLinear"):
        ends = node.inputs[0], decoded.get(node.outputs[0])
        name = next((aligned[end] for end in ends if end in aligned), None)
        if name and (span := _span(node, [model.index.constant(x) for x in node.inputs[1:] if x])):
            yield name, span


def _span(node: Node, operands: list[Tensor | None]) -> Span | None:
    values = [each.values() for each in operands if each is not None]
    if len(values) < max(1, len(operands)) or any(value.size != 1 for value in values):
        return None
    stated = dtypes.dtype(node.attributes.get("output_dtype") or dtypes.UINT8.code)
    encoding = dtypes.of_array(values[1]) if values[1:] else stated
    if not encoding.is_integer:
        return None
    scale, zero = float(values[0].item()), float(values[1].item()) if values[1:] else 0.0
    return Rounding(Encoding(encoding), (scale,), (zero,)).limits
