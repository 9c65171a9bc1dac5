"""Lowerings that open up a layer with a fused activation, so that its weight is paired as usual."""

import numpy as np

from onnxdiff.ir.builder import Builder, Call, Lowering, Operands
from onnxdiff.ir.graph import Value
from onnxdiff.ir.lowerings.plain import INTERNAL
from onnxdiff.ir.views import basic as views

ACTIVATION_PARAMETERS = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def fused_conv(builder: Builder, call: Call) -> list[Value] | None:
    attributes = dict(call.kind.attributes)
    activation, numbers = (
        attributes.pop("activation").decode(),
        attributes.pop("activation_params", ()),
    )
    parameters = dict(zip(ACTIVATION_PARAMETERS[activation], numbers, strict=True))
    name = call.names[0] + INTERNAL
    value = builder.add("Conv", call.inputs[:3], name, attributes)
    if residual := call.given(3):
        value = builder.add("Add", [value, residual], name)
    operands: Operands = [value]
    if activation == "Clip":
        bounds = [
            views.of_array(np.array(parameters.pop(n), np.float32), "Clip") for n in ("min", "max")
        ]
        operands += map(builder.constant, bounds)
    return [builder.add(activation, operands, call.names[0], parameters)]


LOWERINGS: dict[str, Lowering] = {"com.microsoft::FusedConv": fused_conv}
