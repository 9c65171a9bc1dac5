"""What a model holds: its parameters, its activations, and a decoder's cache."""

from collections import Counter
from collections.abc import Hashable, Sequence
from math import prod

from onnxdiff.evaluate.cost.work import held_as
from onnxdiff.evaluate.feeds import axes
from onnxdiff.evaluate.feeds.roles import element_type
from onnxdiff.evaluate.shapes.trace import Shapes, Trace
from onnxdiff.inspection.ports import Port
from onnxdiff.ir.encodings import Scales
from onnxdiff.ir.graph import FlatGraph, Op, Value
from onnxdiff.ir.traits import OUTPUT
from onnxdiff.ir.views.quantized import Dequantized


def parameters(graph: FlatGraph) -> int:
    """The entries of its weights, without the scales of quantized ones. Tied ones count once."""
    found: dict[Hashable, int] = {}
    for op in graph.ops:
        for view in (value.constant for value in op.operands if value.constant):
            if view.size > 1 and (view.dtype.is_float or (op.traits.is_product and view.shape[1:])):
                layers = view.layers
                whole = next((each for each in layers if isinstance(each, Dequantized)), layers[-1])
                found[layers[-1].identity] = whole.size
    return sum(found.values())


def peak_activation_bytes(graph: FlatGraph, ops: Sequence[Op], trace: Trace) -> int:
    """The ops run in order. A tensor lives until its last reader, and the model's inputs stay."""
    last: dict[Value, Op] = {}
    bits: dict[Value, int] = {}
    for op in ops:
        for value, edge in zip(op.inputs, op.edges or op.inputs, strict=True):
            if value and edge and not value.constant:
                last[value] = op
                bits[value] = max(bits.get(value, 0), _bits(value, edge))

    def size(value: Value) -> int:
        fact = trace[value]
        return fact.size * bits.get(value, value.dtype.bits) // 8 if fact else 0

    given = set(graph.inputs.values())
    peak = held = sum(map(size, given))
    freed = Counter[Op]()
    for op in (op for op in ops if op.op != OUTPUT):
        for value in op.outputs:
            held += (count := size(value))
            freed[last.get(value, op)] += count
        released = freed.pop(op, 0)
        peak = max(peak, held - released * op.traits.is_control)  # it hands on what its body made
        held -= released
    return peak


def _bits(value: Value, edge: Value) -> int:
    """A runtime writes codes at once, unless it must first measure their scale."""
    encoding = held_as(edge)
    is_direct = edge.roundings and encoding.scales is not Scales.DYNAMIC
    return min(encoding.bits, value.dtype.bits) if is_direct else value.dtype.bits


def cache_bytes_per_token(ports: Sequence[Port], shapes: Shapes) -> int | None:
    batch, _, past = axes.find(ports)
    caches = [port for port in ports if axes.is_cache(port) and not axes.is_cross_attention(port)]
    if past is None:
        return None
    bits = sum(
        prod(size for at, size in enumerate(shapes[port.name]) if at != past.position)
        * element_type(port.dtype).bits
        for port in caches
        if port.name in shapes
    )
    return bits // 8 // max(1, batch.size(shapes) if batch else 1)
