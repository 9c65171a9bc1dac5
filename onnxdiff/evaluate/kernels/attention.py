"""Scaled dot-product attention, and the standard operator that spells it.

Between the functions here, tensors are shaped [batch, head, token, width].
"""

from collections.abc import Sequence
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.evaluate.kernels.operands import (
    Ints,
    Table,
    affordable,
    onto,
    quotient,
    ranked,
    shaped,
    within,
)
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import DeclinedError, RejectedError, decline_unless, reject_unless


class Attended(NamedTuple):
    result: Array
    products: Array  # scaled
    capped: Array
    scores: Array  # with the biases added
    weights: Array


def attend(
    q: Array,
    k: Array,
    v: Array,
    biases: Sequence[Array | None],
    scale: float = 0,
    softcap: float = 0,
    sink: Array | None = None,
) -> Attended:
    """Several heads of `q` may share one of `k` and `v`, which is never copied for them.

    A query whose keys all score minus infinity gets zeros. `sink` is the score of one more key,
    whose value is zero.
    """
    (batch, heads, queries, width), (groups, keys) = q.shape, k.shape[1:3]
    decline_unless(batch and heads and queries and width and v.size, "attention over nothing")
    quotient(heads, "the heads of the query", groups, "kv_num_heads")
    shaped(k, "the key", batch, groups, keys, width)
    shaped(v, "the value", batch, groups, keys, None)
    affordable(shape := (batch, heads, queries, keys))
    products = (q.reshape(batch, groups, -1, width) @ k.mT).reshape(shape) * (scale or width**-0.5)
    scores = capped = np.tanh(products / softcap) * softcap if softcap > 0 else products
    for bias in biases:
        scores = scores if bias is None else scores + bias.astype(q.dtype, copy=False)
    peak = scores.max(-1, keepdims=True)
    peak = np.where(peak == -np.inf, 0, peak) if sink is None else np.maximum(peak, sink)
    powers = np.exp(scores - peak)
    total = powers.sum(-1, keepdims=True) + (0 if sink is None else np.exp(sink - peak))
    weights = powers / np.where(total, total, 1)
    result = (weights.reshape(batch, groups, -1, keys) @ v).reshape(batch, heads, queries, -1)
    return Attended(result, products, capped, scores, weights)


def in_heads(x: Array, name: str, heads: int, attribute: str = "num_heads") -> Array:
    batch, tokens, width = ranked(x, name, 3).shape
    size = quotient(width, f"the width of {name}", heads, attribute)
    return x.reshape(batch, tokens, heads, size).swapaxes(1, 2)


def merged(x: Array) -> Array:
    batch, heads, tokens, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, tokens, heads * size)


def after(past: Array | None, name: str, new: Array) -> Array:
    if past is None:
        return new
    return np.concatenate([shaped(past, name, *new.shape[:2], None, new.shape[3]), new], 2)


def unless(is_seen: Array, fill: float = -np.inf) -> Array:
    """The bias that hides the other keys."""
    return np.where(is_seen, np.float32(0), np.float32(fill))


def counted_from(first: Array | int, queries: int) -> Array:
    """The position of each query, as [sequence, query]."""
    return np.asarray(np.reshape(first, (-1, 1)) + np.arange(queries))


def window(positions: Array, keys: int, left: int, right: int) -> Array:
    """Which keys lie at most `left` before and `right` after each query. -1 sets no limit."""
    affordable((positions.size, keys))
    ahead = np.arange(keys) - positions[:, None, :, None]
    return np.asarray(((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0)))


def before(ends: Array, keys: int) -> Array:
    """Which keys lie before the end of their sequence."""
    return np.arange(keys) < ends.reshape(-1, 1, 1, 1)


def _attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: int = 1,
) -> list[Array]:
    if is_merged := ranked(q, "Q", 3, 4).ndim == 3:
        q = in_heads(q, "Q", q_num_heads, "q_num_heads")
        k, v = (in_heads(x, name, kv_num_heads, "kv_num_heads") for x, name in ((k, "K"), (v, "V")))
    else:
        heads = q.shape[1], ranked(k, "K", 4).shape[1]
        stated = q_num_heads or heads[0], kv_num_heads or heads[1]
        decline_unless(stated == heads, "numbers of heads that the operands contradict")
    reject_unless((past_key is None) == (past_value is None), "only one of the caches is given")
    reject_unless(min(left_window_size, right_window_size) >= -1, "a window's size is under -1")
    decline_unless(
        (scale is None or scale > 0) and softcap >= 0, "runtimes disagree on this scale or softcap"
    )
    new = k.shape[2]
    k, v = after(past_key, "past_key", k), after(past_value, "past_value", ranked(v, "V", 4))
    queries, keys = q.shape[2], k.shape[2]
    biases = [] if mask is None else [_mask_bias(mask, (*q.shape[:3], keys))]
    first: Array | int = keys - new
    if lengths is not None:
        reject_unless(past_key is None, "nonpad_kv_seqlen and past_key are both given")
        within(shaped(lengths, "nonpad_kv_seqlen", len(q)), "nonpad_kv_seqlen", keys + 1, False)
        first = lengths - queries
        biases.append(unless(before(lengths, keys)))
    right = 0 if is_causal else right_window_size
    if max(left_window_size, right) >= 0:
        biases.append(unless(window(counted_from(first, queries), keys, left_window_size, right)))
    result, *stages = attend(q, k, v, biases, scale or 0, softcap)
    return [merged(result) if is_merged else result, k, v, stages[qk_matmul_output_mode]]


def _mask_bias(mask: Array, shape: Ints) -> Array:
    ranked(mask, "attn_mask", 2, 3, 4)
    decline_unless(mask.dtype.kind in "bf", "a mask of integers")
    shaped(mask, "attn_mask", *[None] * (mask.ndim - 2), *shape[2:])
    return onto(unless(mask) if mask.dtype == bool else mask, "attn_mask", shape)


@wraps(_attention)
def _expanded(q: Array, k: Array, v: Array, mask: Any = None, *rest: Any, **attributes: Any) -> Any:
    """From opset 25, onnxruntime runs the operator's function body, which checks far less."""
    if mask is not None and mask.shape[-2:-1] == (1,) and q.ndim > 2:
        mask = mask.repeat(q.shape[-2], -2)
    try:
        return _attention(q, k, v, mask, *rest, **attributes)
    except RejectedError as error:
        raise DeclinedError(str(error)) from None


KERNELS: Table = {"Attention": _expanded, "Attention-23": _attention, "Attention-24": _attention}
