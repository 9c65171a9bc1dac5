"""onnxruntime's simple fusions. onnx has no schema for them, so the defaults are here."""

from math import isnan, nan

import numpy as np

from onnxdiff.evaluate.kernels import elementwise
from onnxdiff.evaluate.kernels.elementwise import gelu, sigmoid
from onnxdiff.evaluate.kernels.normalization import layer_norm, rms_norm
from onnxdiff.evaluate.kernels.operands import (
    Ints,
    Table,
    along,
    at_least,
    ranked,
    shaped,
)
from onnxdiff.evaluate.kernels.reductions import gemm, matmul
from onnxdiff.evaluate.kernels.sliding import conv
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.lowerings.fused import ACTIVATION_PARAMETERS
from onnxdiff.ir.refusals import decline_unless, reject_unless

# Clip has operands where these have attributes.
ACTIVATIONS = {op.encode(): names for op, names in ACTIVATION_PARAMETERS.items() if op != "Clip"}


def _activated(y: Array, activation: bytes, parameters: tuple[float, ...]) -> Array:
    needed = len(ACTIVATION_PARAMETERS.get(activation.decode(), ()))
    decline_unless(len(parameters) == needed, "an activation with other parameters than it needs")
    if activation == b"Clip":
        low, high = parameters
        return y.clip(low, high)
    if not activation:
        return y
    named = dict(zip(ACTIVATIONS[activation], parameters, strict=False))
    return np.asarray(elementwise.KERNELS[activation.decode()](y, **named))


def _biased(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + along(bias, "bias", x, -1)


def _fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    z: Array | None = None,
    *,
    activation: bytes = b"",
    activation_params: tuple[float, ...] = (),
    auto_pad: bytes = b"NOTSET",
    dilations: Ints = (),
    group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    y = conv(
        x, w, bias, group=group, auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides
    )
    y = y if z is None else y + shaped(z, "Z", *y.shape)
    return _activated(y, activation, activation_params)


def _fused_gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    activation: bytes,
    activation_alpha: float = nan,
    activation_beta: float = nan,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = tuple(p for p in (activation_alpha, activation_beta) if not isnan(p))
    return _activated(y, activation, parameters)


def _fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, batch: int, transposed: int) -> Array:
        x = np.moveaxis(x, 0, -2) if batch else x
        return x.mT if transposed and x.ndim > 1 else x

    if transBatchA or transBatchB:
        ranked(b, "B", at_least(a, "A", 3).ndim)
    return alpha * matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))


def _skip_layer_norm(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Array]:
    total = _skipped(x, skip, scale, bias, epsilon)
    shift = None if shift is None else along(shift, "beta", x, -1)
    return [*layer_norm(total, scale, shift, axis=-1, epsilon=epsilon), total]


def _skip_rms_norm(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> list[Array]:
    total = _skipped(x, skip, scale, bias, epsilon)
    y, inverse = rms_norm(total, scale, epsilon=epsilon)
    return [y, np.zeros_like(inverse), inverse, total]


def _skipped(x: Array, skip: Array, scale: Array, bias: Array | None, epsilon: float) -> Array:
    reject_unless(epsilon >= 0, "epsilon is negative")
    along(scale, "gamma", ranked(x, "input", 2, 3), -1)
    shaped(skip, "skip", *[None] * (ranked(skip, "skip", 2, x.ndim).ndim - 2), *x.shape[-2:])
    decline_unless(skip.shape[:-2] in ((), (1,), x.shape[:1]), "a skip of another batch size")
    return _biased(x + skip, bias)


_MICROSOFT: Table = {
    "BiasGelu": lambda x, bias: gelu(_biased(x, bias)),
    "FastGelu": lambda x, bias=None: gelu(_biased(x, bias), approximate=b"tanh"),
    "FusedConv": _fused_conv,
    "FusedGemm": _fused_gemm,
    "FusedMatMul": _fused_matmul,
    "Gelu": lambda x: gelu(x),
    "QuickGelu": lambda x, *, alpha=1.702: x * sigmoid(alpha * x),
    "SkipLayerNormalization": _skip_layer_norm,
    "SkipSimplifiedLayerNormalization": _skip_rms_norm,
}

KERNELS: Table = {
    **{f"com.microsoft::{op}-1": function for op, function in _MICROSOFT.items()},
    "SimplifiedLayerNormalization": rms_norm,
}
