"""The nodes that onnxruntime runs as products of uint8 and int8."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.graph import Node
from onnxdiff.inspection.index import GraphIndex
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Tensor, tiles
from onnxdiff.ir.views.basic import Stored, View
from onnxdiff.ir.views.quantized import Grid, Quantized

_SAFE = 64  # 255 x 64 x 2 fits in 16 bits


class Slots(NamedTuple):
    """Where an operator takes each operand. Its activation is the first."""

    scale: int | None
    zero: int | None
    weight: int
    weight_scale: int | None
    weight_zero: int
    output_scale: int | None = None


_QLINEAR = Slots(1, 2, 3, 4, 5, 6)
_SLOTS = {  # ConvInteger is not here: it takes its operands the other way round, and is exact
    "MatMulInteger": Slots(None, 2, 1, None, 3),
    "QLinearMatMul": _QLINEAR,
    "QLinearConv": _QLINEAR,
    "com.microsoft::QGemm": _QLINEAR._replace(output_scale=7),
    "com.microsoft::MatMulIntegerToFloat": Slots(2, 4, 1, 3, 5),
    "com.microsoft::DynamicQuantizeMatMul": Slots(None, None, 1, 2, 3),
}
_DEQUANTIZED = Slots(1, 2, 0, 1, 2)  # in the two DequantizeLinear nodes before a float operator


class Product(NamedTuple):
    node: Node
    graph: GraphIndex
    slots: Slots
    activation_reader: Node  # the node itself, or its DequantizeLinear
    weight_reader: Node
    weight: View  # the int8 codes
    is_signed: bool  # the activation is int8, which onnxruntime shifts to uint8

    @property
    def is_conv(self) -> bool:
        return self.node.op in ("Conv", "QLinearConv")

    def constant(self, reader: Node, slot: int | None) -> Tensor | None:
        return self.graph.constant(operand(reader, slot))


def operand(node: Node, slot: int | None) -> str:
    return node.inputs[slot] if slot is not None and slot < len(node.inputs) else ""


def find(model: Model) -> list[Product]:
    """Those with weights large enough to saturate, in the main graph and in branches."""
    found = (_product(node, graph) for graph in _graphs(model.index) for node in graph.graph.nodes)
    return [product for product in found if product and _has_large_codes(product.weight)]


def _graphs(graph: GraphIndex) -> Iterator[GraphIndex]:
    yield graph
    for node, children in graph.children.items():
        for child in children if node.op == "If" else ():
            yield from _graphs(child)


def _product(node: Node, graph: GraphIndex) -> Product | None:
    readers: list[Node | None] = [node, node]
    if node.op in ("MatMul", "Gemm", "Conv"):
        readers = [_made_by(graph, operand(node, slot), "DequantizeLinear") for slot in (0, 1)]
    elif node.op not in _SLOTS:
        return None
    slots, (first, second) = _SLOTS.get(node.op, _DEQUANTIZED), readers
    if not first or not second or not (weight := _codes(graph, operand(second, slots.weight))):
        return None
    zero = graph.constant(operand(first, slots.zero))
    kind = zero.dtype if zero else dtypes.UINT8
    product = Product(node, graph, slots, first, second, weight, kind is not dtypes.UINT8)
    is_paired = kind is dtypes.UINT8 or (
        kind.name == "INT8" and _is_shifted(graph, first.inputs[0])
    )
    return product if is_paired and weight.dtype.name == "INT8" and _is_run_so(product) else None


def _is_run_so(product: Product) -> bool:
    node, shape = product.node, product.weight.shape
    if len(shape) < 2 or not _has_plain_scales(product):
        return False
    if not product.is_conv:
        return len(shape) == 2
    is_depthwise = shape[1] == 1 and node.attributes.get("group", 1) == shape[0]
    return not is_depthwise and (node.op != "Conv" or _is_requantized(product, node))


def _has_plain_scales(product: Product) -> bool:
    """One for the activation, and one for the weight or for each of its output channels."""
    slots, reader, shape = product.slots, product.weight_reader, product.weight.shape
    activation = product.constant(product.activation_reader, slots.scale)
    is_stored = product.constant(reader, slots.weight_zero) or not operand(
        reader, slots.weight_zero
    )
    if (activation and activation.size > 1) or not is_stored:
        return False
    if slots.weight_scale is None:
        return True
    scale = product.constant(reader, slots.weight_scale)
    if not scale or scale.dtype is not dtypes.FLOAT or reader.attributes.get("block_size"):
        return False
    channels = 0 if product.is_conv or product.node.attributes.get("transB") else 1
    axis = channels if reader is product.node else reader.attributes.get("axis", 1) % len(shape)
    return scale.size == 1 or (axis == channels and scale.size == shape[axis])


def _is_requantized(product: Product, node: Node) -> bool:
    """Only then does a Conv between DequantizeLinear nodes run on integers."""
    reader = _only_reader(product.graph, node.outputs[0])
    if reader and reader.op in ("Relu", "Clip"):
        return _is_requantized(product, reader)
    if not reader or reader.proto.op_type != "QuantizeLinear":
        return False
    return not product.is_signed or _is_shifted(product.graph, reader.outputs[0])


def _is_shifted(graph: GraphIndex, codes: str) -> bool:
    """onnxruntime turns int8 into uint8 in a quantize pair that serves one node alone."""
    reader = _only_reader(graph, codes)
    if not reader or reader.proto.op_type != "DequantizeLinear":
        return False
    is_shared = len(graph.readers(reader.outputs[0])) > 1
    return not is_shared and _made_by(graph, codes, "QuantizeLinear") is not None


def _only_reader(graph: GraphIndex, name: str) -> Node | None:
    readers = graph.readers(name)
    return readers[0][1] if len(readers) == 1 else None


def _made_by(graph: GraphIndex, name: str, op_type: str) -> Node | None:
    node = graph.producer(name)
    return node if node and node.proto.op_type == op_type else None


def _codes(graph: GraphIndex, name: str) -> View | None:
    """Stored codes, or those of a float weight, as training with quantization exports them."""
    if stored := graph.constant(name):
        return Stored(stored)
    if not (node := _made_by(graph, name, "QuantizeLinear")):
        return None
    values, scale, zero = (graph.constant(operand(node, slot)) for slot in range(3))
    if not (values and scale and zero) or node.attributes.get("block_size"):
        return None
    axes = (node.attributes.get("axis", 1),)
    grids = [Grid.along(Stored(tensor), values.shape, axes) for tensor in (scale, zero)]
    return Quantized(Stored(values), grids[0], grids[1], zero.dtype)


def _has_large_codes(weight: View) -> bool:
    parts = (weight.read(box) for box in tiles(weight.shape))
    return any(part.size and (part.max() > _SAFE or part.min() < -_SAFE) for part in parts)
