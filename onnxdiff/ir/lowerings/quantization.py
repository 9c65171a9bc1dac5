"""Lowerings that read quantize and dequantize nodes as the float computation they stand for."""

from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import DType
from onnxdiff.inspection.graph import Attributes
from onnxdiff.ir import kinds
from onnxdiff.ir.builder import Builder, Lowering
from onnxdiff.ir.call import Call, constant
from onnxdiff.ir.encodings import Encoding, Scales
from onnxdiff.ir.graph import INTERNAL, Op, Rounding, Value
from onnxdiff.ir.lowerings.arithmetic import arithmetic
from onnxdiff.ir.refusals import DeclinedError, decline_unless
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views.basic import Derived, View
from onnxdiff.ir.views.quantized import Dequantized, Grid, Quantized

DYNAMIC = Rounding(Encoding(dtypes.UINT8, Scales.DYNAMIC))

_LONGEST_CHAIN = 32


class Scaling(NamedTuple):
    scale: Value
    zero: Value | None
    axes: tuple[int, ...] = (1,)
    block: int = 0

    @staticmethod
    def of(call: Call) -> Scaling:
        """That of a QuantizeLinear or DequantizeLinear."""
        axis, block = call.attribute("axis", 1), call.attribute("block_size", 0)
        scale = call.input(1)
        is_scalar = scale.constant and not scale.constant.shape
        decline_unless(not (block and is_scalar), "blocks need a scale for each")
        return Scaling(scale, call.given(2), (axis,), block)

    def grids(self, shape: tuple[int, ...]) -> tuple[Grid, Grid | None]:
        scale = Grid.along(constant(self.scale), shape, self.axes, self.block)
        if self.zero is None:
            return scale, None
        return scale, Grid.along(constant(self.zero), shape, self.axes, self.block)

    def rounding(self, kind: DType) -> Rounding:
        decline_unless(constant(self.scale).dtype.is_float, "the scale is not a float")
        scale = tuple(constant(self.scale).values().ravel().tolist())
        zero = tuple(constant(self.zero).values().ravel().tolist()) if self.zero else (0,)
        layout = (*self.axes, self.block) if len(scale) > 1 else ()
        # A NaN would not equal itself.
        scale = tuple(entry if isfinite(entry) else float("inf") for entry in scale)
        return Rounding(
            Encoding(kind, Scales.PER_TENSOR), scale, zero if any(zero) else (0,), layout
        )


def dequantized(builder: Builder, codes: Value, scaling: Scaling) -> Value:
    """The float value that `codes` stand for, by way of a DequantizeLinear op if need be."""
    try:
        return _source_of(builder, codes, scaling)
    except DeclinedError:
        if codes.constant or len(scaling.axes) != 1:
            raise
    kind = kinds.standard(
        "DequantizeLinear", {"axis": scaling.axes[0], "block_size": scaling.block}
    )
    return builder.emit(kind, [codes, scaling.scale, scaling.zero], [codes.name + INTERNAL])[0]


def _source_of(builder: Builder, codes: Value, scaling: Scaling, depth: int = 0) -> Value:
    """The float value that `codes` were made from. Raises DeclinedError if there is none."""
    kind = scaling.scale.dtype if scaling.scale.dtype.bits > 8 else dtypes.FLOAT
    producer = builder.producer(codes)
    if view := codes.constant:
        return builder.constant(Dequantized(view, *scaling.grids(view.shape), kind))
    if producer is None or depth > _LONGEST_CHAIN or not (source := producer.edge(0)):
        raise DeclinedError("the codes are an input")
    if producer.op == "DynamicQuantizeLinear":
        if list(producer.outputs) == [codes, scaling.scale, scaling.zero]:
            return builder.seen_as(source, kind, DYNAMIC)
    elif producer.op == "QuantizeLinear":
        rounding = scaling.rounding(codes.dtype)
        call = Call(producer.kind, producer.inputs, [codes.name])
        if rounding == Scaling.of(call).rounding(codes.dtype):
            call.ignore(0)  # that is `source`
            decline_unless(call.attribute("output_dtype", 0) in (0, codes.dtype.code), "two types")
            if not call.attribute("saturate", 1):
                rounding = rounding._replace(encoding=rounding.encoding._replace(saturates=False))
            call.require_accounted_for(1)
            return builder.seen_as(source, kind, rounding)
    elif _moves_codes(producer) and _is_positive_scalar(builder, scaling.scale):
        slots = {"Concat": range(len(producer.inputs)), "Pad": (0, 2)}.get(producer.op, (0,))
        moved = [
            _source_of(builder, value, scaling, depth + 1) if value and slot in slots else value
            for slot, value in enumerate(producer.edges or producer.inputs)
        ]
        names = [output.name + INTERNAL for output in producer.outputs]
        sources, builder.sources = builder.sources, producer.sources
        outputs = builder.emit(producer.kind, moved, names)
        builder.sources = sources
        result = outputs[producer.outputs.index(codes)]
        return builder.seen_as(
            result, kind, None if picks(producer) else scaling.rounding(codes.dtype)
        )
    raise DeclinedError("the codes were made with another scale")


def quantize_linear(builder: Builder, call: Call) -> list[Value]:
    scaling, view = Scaling.of(call), call.input(0).constant
    stated = call.attribute("output_dtype", 0)
    kind = scaling.zero.dtype if scaling.zero else dtypes.dtype(stated) if stated else dtypes.UINT8
    is_plain = call.attribute("saturate", 1) and not call.attribute("precision", 0)
    if view and scaling.scale.constant and is_plain:
        return builder.fold(Quantized(view, *scaling.grids(view.shape), kind), call.names[0])
    _note_bad_scale(builder, scaling.scale)
    (codes,) = builder.emit(call.kind(), call.inputs(), call.names)
    builder.set_type(codes, kind)
    return [codes]


def dequantize_linear(builder: Builder, call: Call) -> list[Value]:
    if call.input(0).constant is None:
        _note_bad_scale(builder, call.input(1))
    value = _source_of(builder, call.input(0), Scaling.of(call))
    if stated := call.attribute("output_dtype", 0):
        value = builder.add("Cast", [value], call.names[0], {"to": stated})
    return [value]


def multiplication(builder: Builder, call: Call) -> list[Value] | None:
    return _integer_product(builder, call) or arithmetic(builder, call)


def _factors(builder: Builder, product: Value) -> tuple[Sequence[Value], list[Op]]:
    """What a Mul made it of, and that op. Of two constants only the result is left."""
    if op := builder.producer(product, "Mul"):
        return () if op.edges else op.operands, [op]
    if isinstance(view := product.constant, Derived) and len(view.parts) == 2:
        second, first = view.parts
        if np.array_equal(first.values() * second.values(), view.values()):
            return [builder.constant(first), builder.constant(second)], []
    return (), []


def _integer_product(builder: Builder, call: Call) -> list[Value] | None:
    """Mul(Cast(MatMulInteger or ConvInteger), Mul(both scales)), with or without an int32 bias."""
    first, second = call.input(0), call.input(1)
    if not (cast := builder.producer(first.root or first, "Cast")):
        first, second = second, first
        if not (cast := builder.producer(first.root or first, "Cast")):
            return None
    scales, multiplying = _factors(builder, scale := second.root or second)
    if not scales or first.roundings or second.roundings:
        return None
    parts, bias, total = [cast, *multiplying], None, cast.operands[0]
    if add := builder.producer(total, "Add"):
        total, bias = add.operands
        parts.append(add)
    if not (
        product := builder.producer(total, "MatMulInteger")
        or builder.producer(total, "ConvInteger")
    ):
        return None
    op, (x, w, x_zero, w_zero, *_) = (
        product.op.removesuffix("Integer"),
        [*product.inputs, None, None],
    )
    x_scale, w_scale = scales
    if x is None or w is None:
        return None
    if (quantizer := builder.producer(w)) and w_scale not in quantizer.outputs:
        x_scale, w_scale = w_scale, x_scale
    decline_unless(not x_scale.constant or x_scale.constant.size == 1, "the input has many scales")
    axis = _channel_axis(op, w, w_scale)
    operands: list[Value | None] = [
        dequantized(builder, x, Scaling(x_scale, x_zero)),
        dequantized(builder, w, Scaling(w_scale, w_zero, (axis,))),
    ]
    if bias:
        operands.append(builder.constant(_requantized_bias(builder, bias, scale, parts)))
    builder.sources = (*product.sources, *(n for p in parts for n in p.sources), *builder.sources)
    return [_with_bias(builder, op, operands, call.names[0], product.kind.attributes)]


def _with_bias(
    builder: Builder, op: str, operands: list[Value | None], name: str, attributes: Attributes
) -> Value:
    product = builder.add(op, operands[:2], name + INTERNAL if operands[2:] else name, attributes)
    return builder.add("Add", [product, operands[2]], name) if operands[2:] else product


def _channel_axis(op: str, weight: Value, scale: Value) -> int:
    """The weight's axis that `scale` follows, given that it broadcasts against the output."""
    if weight.constant is None or constant(scale).size == 1:
        return 0
    after = 0 if op == "MatMul" else len(weight.constant.shape) - 2
    if constant(scale).shape[-1 - after :][:1] != (constant(scale).size,):
        raise DeclinedError("the scale does not follow the output channels")
    return -1 if op == "MatMul" else 0


def _requantized_bias(builder: Builder, bias: Value, scale: Value, parts: list[Op]) -> View:
    """Older quantizers add Reshape(Cast(Floor(Div(bias, scale)))), before the product is scaled."""
    for op in ("Reshape", "Cast", "Floor", "Div"):
        if not (step := builder.producer(bias, op)):
            raise DeclinedError("the bias is not quantized in the known way")
        parts.append(step)
        bias = step.operands[0]
    shape = [int(size) for size in constant(parts[-4].operands[1]).values()]
    if parts[-1].operands[1] is not scale or parts[-3].kind.attributes["to"] != 6:
        raise DeclinedError("the bias has another scale")
    view = constant(bias)
    return views.reshaped(view, tuple(view.size if size == -1 else size for size in shape))


def picks(op: Op) -> bool:
    """Whether each element of the result is one of the first input's, so that rounding commutes."""
    if op.op == "Resize":
        return _interpolates(op) and op.kind.attributes.get("mode") == b"nearest"
    return op.traits.picks and (op.traits.rearranges or len(op.outputs) == 1)


def _interpolates(resize: Op) -> bool:
    """A crop can reach outside the image, and fills that with a number of its own."""
    return resize.kind.attributes.get("coordinate_transformation_mode") != b"tf_crop_and_resize"


def _is_positive_scalar(builder: Builder, scale: Value) -> bool:
    if measured := builder.producer(scale, "DynamicQuantizeLinear"):
        return scale is measured.outputs[1]
    view = constant(scale)
    return view.size == 1 and view.dtype.is_float and view.values().item() > 0


def _moves_codes(op: Op) -> bool:
    """Whether the op does to codes what it would do to their values."""
    if op.op == "Pad":  # the default, a code of zero, does not stand for zero
        return op.kind.attributes["mode"] != b"constant" or op.edge(2) is not None
    return picks(op) or op.traits.rearranges or (op.op == "Resize" and _interpolates(op))


def _note_bad_scale(builder: Builder, scale: Value) -> None:
    for entry in (
        scale.constant.values().ravel().tolist() if scale.constant and scale.dtype.is_float else ()
    ):
        if entry == 0 or not isfinite(entry):
            builder.notes.bad_scales[scale.name] = f"is {entry}"


LOWERINGS: dict[str, Lowering] = {
    "QuantizeLinear": quantize_linear,
    "DequantizeLinear": dequantize_linear,
    "com.microsoft::QuantizeLinear": quantize_linear,
    "com.microsoft::DequantizeLinear": dequantize_linear,
    "Mul": multiplication,
}
