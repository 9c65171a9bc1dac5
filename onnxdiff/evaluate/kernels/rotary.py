"""Rotary position embeddings, as the standard and onnxruntime spell them."""

import numpy as np

from onnxdiff.evaluate.kernels.attention import in_heads, merged
from onnxdiff.evaluate.kernels.operands import (
    Table,
    quotient,
    ranked,
    shaped,
    within,
)
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import RejectedError, decline_unless, reject_unless


def rotated(x: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    """`x` is [batch, head, token, width], and the others [batch, token, pairs to rotate]."""
    pairs, cos, sin = cos.shape[-1], cos[:, None], sin[:, None]
    if 2 * pairs > x.shape[-1]:
        raise RejectedError(f"cos_cache rotates {2 * pairs} values, and a head has {x.shape[-1]}")
    first = np.s_[..., 0 : 2 * pairs : 2] if interleaved else np.s_[..., :pairs]
    second = np.s_[..., 1 : 2 * pairs : 2] if interleaved else np.s_[..., pairs : 2 * pairs]
    a, b, y = x[first], x[second], x.copy()
    y[first], y[second] = a * cos - b * sin, b * cos + a * sin
    return y


def looked_up(cos: Array, sin: Array, positions: Array) -> tuple[Array, Array]:
    shaped(sin, "sin_cache", *ranked(cos, "cos_cache", 2).shape)
    within(positions, "position_ids", len(cos), wraps=False)
    return cos[positions], sin[positions]


def _standard(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Array:
    decline_unless(ranked(x, "X", 3, 4).size, "rotating nothing")
    reject_unless(num_heads or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    heads = _in_heads(x, num_heads, cos)
    batch, _, tokens, width = heads.shape
    if positions is not None:
        cos, sin = looked_up(cos, sin, shaped(positions, "position_ids", batch, tokens))
    decline_unless(not (size := rotary_embedding_dim or width) % 2 and size > 0, "an odd width")
    for name, table in ("cos_cache", cos), ("sin_cache", sin):
        shaped(table, name, batch, tokens, size // 2)
    y = rotated(heads, cos, sin, interleaved)
    return merged(y) if x.ndim == 3 else y


def _in_heads(x: Array, num_heads: int, cos: Array) -> Array:
    if x.ndim == 4:
        decline_unless(num_heads in (0, x.shape[1]), "a number of heads that the input contradicts")
        return x
    decline_unless(num_heads >= 0 and cos.ndim and cos.shape[-1], "heads of no width")
    heads = num_heads or quotient(x.shape[2], "the input's width", 2 * cos.shape[-1], "a head")
    return in_heads(x, "input", heads)


def _vendor(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,  # onnxruntime ignores it
) -> Array:
    decline_unless(ranked(x, "input", 3, 4).size, "rotating nothing")
    reject_unless(num_heads or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    heads = _in_heads(x, num_heads if rotary_embedding_dim else 0, cos_cache)
    decline_unless(num_heads in (0, heads.shape[1]), "heads of another width than the cache's")
    batch, _, tokens, width = heads.shape
    if position_ids.size == 1 and position_ids.ndim < 2:  # the first token's
        positions = position_ids.reshape(1, 1) + np.arange(tokens)
    else:
        positions = shaped(position_ids, "position_ids", batch, tokens)
    cos, sin = looked_up(cos_cache, sin_cache, positions)
    reject_unless(tokens <= len(cos_cache), f"cos_cache has only {len(cos_cache)} positions")
    size = rotary_embedding_dim or width
    decline_unless(2 * cos.shape[-1] == size, "a cache of another width than is rotated")
    y = rotated(heads, cos, sin, interleaved)
    return merged(y) if x.ndim == 3 else y


KERNELS: Table = {"RotaryEmbedding": _standard, "com.microsoft::RotaryEmbedding-1": _vendor}
