"""onnxruntime's simple fusions. onnx has no schema for them, so the defaults are here."""

from math import isnan, nan

import numpy as np

from onnxdiff.evaluate.kernels import elementwise
from onnxdiff.evaluate.kernels.elementwise import gelu, sigmoid
from onnxdiff.evaluate.kernels.normalization import group_norm, layer_norm, rms_norm
from onnxdiff.evaluate.kernels.operands import (
    Ints,
    Table,
    along,
    at_least,
    quotient,
    ranked,
    shaped,
)
from onnxdiff.evaluate.kernels.reductions import gemm, matmul
from onnxdiff.evaluate.kernels.sliding import conv
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import decline_unless, reject_unless

# The attributes that a fused activation's parameters stand for.
_PARAMETERS = {
    **dict.fromkeys(
        [b"", b"HardSwish", b"Relu", b"Sigmoid", b"Softplus", b"Softsign", b"Tanh"], ()
    ),
    **dict.fromkeys([b"Elu", b"LeakyRelu", b"ThresholdedRelu"], ("alpha",)),
    b"Clip": ("min", "max"),
    b"HardSigmoid": ("alpha", "beta"),
    b"Selu": ("alpha", "gamma"),
}


def _activated(y: Array, activation: bytes, parameters: tuple[float, ...]) -> Array:
    needed = len(_PARAMETERS[activation])
    decline_unless(len(parameters) == needed, "an activation with other parameters than it needs")
    if activation == b"Clip":
        low, high = parameters
        return y.clip(low, high)
    if not activation:
        return y
    named = dict(zip(_PARAMETERS[activation], parameters, strict=False))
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
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    y = conv(
        x,
        w,
        bias,
        group=group,
        auto_pad=auto_pad,
        kernel_shape=kernel_shape,
        dilations=dilations,
        pads=pads,
        strides=strides,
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
    activation_gamma: float = nan,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = tuple(
        p for p in (activation_alpha, activation_beta, activation_gamma) if not isnan(p)
    )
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


def _group_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Array:
    axis = -1 if channels_last else 1
    y = np.moveaxis(ranked(x, "X", 4), axis, 1)
    y = np.moveaxis(group_norm(y, gamma, beta, num_groups=groups, epsilon=epsilon), 1, axis)
    return y * sigmoid(y) if activation else y


def _bias_split_gelu(x: Array, bias: Array) -> Array:
    half = quotient(ranked(x, "X", 3).shape[2], "the width of X", 2, "the number of halves")
    y = _biased(x, bias)
    return np.asarray(y[..., :half] * gelu(y[..., half:]))


def _fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return gelu(_biased(x, bias), approximate=b"tanh")


# onnxruntime runs these on GPUs only.
FOR_GPUS: Table = {
    "BiasAdd": lambda x, bias, skip: _biased(x, bias) + shaped(skip, "skip", *x.shape),
    "BiasSplitGelu": _bias_split_gelu,
    "GemmFastGelu": lambda x, w, bias=None: _fast_gelu(matmul(x, w), bias),
    "GroupNorm": _group_norm,
}
_MICROSOFT: Table = {
    **FOR_GPUS,
    "BiasGelu": lambda x, bias: gelu(_biased(x, bias)),
    "FastGelu": _fast_gelu,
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
