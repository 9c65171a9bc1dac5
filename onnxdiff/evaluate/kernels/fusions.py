"""onnxruntime's simple fusions. onnx has no schema for them, so the defaults are here."""

from typing import Any

import numpy as np

from onnxdiff.evaluate.kernels import elementwise
from onnxdiff.evaluate.kernels.elementwise import gelu, sigmoid
from onnxdiff.evaluate.kernels.normalization import layer_norm, rms_norm
from onnxdiff.evaluate.kernels.operands import Table, along, onto, require
from onnxdiff.evaluate.kernels.reductions import gemm, matmul
from onnxdiff.evaluate.kernels.sliding import conv
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.lowerings.fused import ACTIVATION_PARAMETERS

# Clip has operands where these have attributes.
ACTIVATIONS = {op.encode(): names for op, names in ACTIVATION_PARAMETERS.items() if op != "Clip"}


def _activated(y: Array, activation: bytes, parameters: tuple[float, ...]) -> Array:
    if activation == b"Clip":
        low, high = parameters
        return y.clip(low, high)
    if not activation:
        return y
    named = dict(zip(ACTIVATIONS[activation], parameters, strict=False))
    return np.asarray(elementwise.KERNELS[activation.decode()](y, **named))


def _biased(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + along(bias, x, -1)


def _fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    z: Array | None = None,
    *,
    activation: bytes = b"",
    activation_params: tuple[float, ...] = (),
    **window: Any,
) -> Array:
    y = conv(x, w, bias, **window)
    require(z is None or z.shape == y.shape, "the summand does not fit the result")
    return _activated(y if z is None else y + z, activation, activation_params)


def _fused_gemm(
    *operands: Array,
    activation: bytes,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **attributes: Any,
) -> Array:
    parameters = tuple(p for p in (activation_alpha, activation_beta) if p is not None)
    return _activated(gemm(*operands, **attributes), activation, parameters)


def _fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, batch: int, transposed: int) -> Array:
        x = np.moveaxis(x, 0, -2) if batch else x
        return x.mT if transposed and x.ndim > 1 else x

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
    total = _skipped(x, skip, bias)
    return [*layer_norm(total, scale, shift, axis=-1, epsilon=epsilon), total]


def _skip_rms_norm(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> list[Array]:
    total = _skipped(x, skip, bias)
    y, inverse = rms_norm(total, scale, epsilon=epsilon)
    return [y, np.zeros_like(inverse), inverse, total]


def _skipped(x: Array, skip: Array, bias: Array | None) -> Array:
    require(x.ndim in (2, 3) and skip.shape[-2:] == x.shape[-2:], "skip does not fit the input")
    return _biased(x + onto(skip, x), bias)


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

ATTRIBUTES = {
    "com.microsoft::FusedConv": {
        *("activation", "activation_params", "auto_pad", "dilations", "group"),
        *("pads", "strides"),
    },
    "com.microsoft::FusedGemm": {
        *("activation", "activation_alpha", "activation_beta", "alpha", "beta", "transA", "transB")
    },
    "com.microsoft::FusedMatMul": {"alpha", "transA", "transB", "transBatchA", "transBatchB"},
    "com.microsoft::QuickGelu": {"alpha"},
    "com.microsoft::SkipLayerNormalization": {"epsilon"},
    "com.microsoft::SkipSimplifiedLayerNormalization": {"epsilon"},
    "SimplifiedLayerNormalization": {"axis", "epsilon", "stash_type"},
}
