"""onnxruntime's attention operators, as its CPU kernels compute them."""

from typing import Any

import numpy as np

from onnxdiff.evaluate.kernels.attention import (
    after,
    attend,
    before,
    counted_from,
    in_heads,
    merged,
    unless,
    window,
)
from onnxdiff.evaluate.kernels.operands import (
    Ints,
    Table,
    affordable,
    at_least,
    onto,
    ranked,
    scalar,
    shaped,
)
from onnxdiff.evaluate.kernels.reductions import matmul
from onnxdiff.evaluate.kernels.rotary import looked_up, rotated
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import decline_unless, reject_unless

_FILTER = -10000.0  # what a mask adds to a hidden key's score, unless the node says otherwise


def _padding(mask: Array, name: str, batch: int, queries: int, keys: int) -> Array:
    """Which keys a mask shows: it has a flag for each, or the ends and then perhaps the starts."""
    if ranked(mask, name, 1, 2, 3).ndim == 3:
        return shaped(mask, name, batch, queries, keys)[:, None] > 0
    if mask.ndim == 2:
        return shaped(mask, name, batch, keys)[:, None, None] > 0
    decline_unless(len(mask) != 3 * batch + 2, "a mask of offsets, which only GPUs read")
    decline_unless(mask.min(initial=0) >= 0, "a negative length")
    if len(mask) == 2 * batch:
        return before(mask[:batch], keys) & ~before(mask[batch:], keys)
    return before(shaped(mask, name, batch), keys)


def _checked_bias(bias: Array | None, q: Array, keys: int) -> Array | None:
    if bias is None:
        return None
    shaped(bias, "attention_bias", None, None, q.shape[2], keys)
    return onto(bias, "attention_bias", (*q.shape[:3], keys))


def _masked(
    q: Array, keys: int, past: int, seen: Array | None, unidirectional: int, fill: float
) -> Array | None:
    """The one bias that stands for padding and for the future. The last query sees every key."""
    bias, queries = None if seen is None else unless(seen, fill), q.shape[2]
    if not unidirectional or queries < 2:
        return bias
    so_far = window(counted_from(past, queries), keys, -1, 0)
    so_far[..., -1, :] = True
    return np.where(so_far, np.float32(0) if bias is None else bias, np.finfo(np.float32).min)


def _projected_attention(
    q: Array,
    k: Array,
    v: Array,
    mask_index: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: Array | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
    qkv_hidden_sizes: Ints = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int,
) -> list[Array]:
    """com.microsoft's Attention after its projection. No runtime has it: a lowering writes it."""
    reject_unless(not do_rotary, "do_rotary is set, which the CPU does not support")
    reject_unless(past is None or outputs > 1, "past is given, and present is not an output")
    reject_unless(past is None or attention_bias is None, "past and attention_bias are both given")
    q, k, v = (in_heads(x, name, num_heads) for x, name in ((q, "Q"), (k, "K"), (v, "V")))
    if past is not None:
        shaped(past, "past", 2, *[None] * 4)
        k, v = after(past[0], "past", k), after(past[1], "past", v)
    batch, queries, keys, seen = len(q), q.shape[2], k.shape[2], None
    if mask_index is not None and mask_index.shape not in {(1, 1), (batch, 1)} - {(batch, keys)}:
        seen = _padding(mask_index, "mask_index", batch, queries, keys)
    mask = _masked(q, keys, keys - queries, seen, unidirectional, mask_filter_value)
    y = attend(q, k, v, [_summed(_checked_bias(attention_bias, q, keys), mask)], scale).result
    is_stacked = outputs > 1 and k.shape == v.shape
    return [merged(y), np.stack([k, v]) if is_stacked else k[:0]]


def _summed(bias: Array | None, mask: Array | None) -> Array | None:
    """onnxruntime adds these to each other first, which matters where they swamp the scores."""
    return mask if bias is None else bias if mask is None else bias + mask


def _attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask_index: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: Array | None = None,
    **attributes: Any,
) -> list[Array]:
    projected = matmul(ranked(x, "input", 3), ranked(weights, "weights", 2))
    width = weights.shape[1]
    sizes = attributes.get("qkv_hidden_sizes") or (width // 3,) * 3
    reject_unless(
        len(sizes) == 3 and sum(sizes) == width and min(sizes) >= 0,
        f"weights has {width} columns, which are not a query, key and value of {list(sizes)}",
    )
    projected = projected if bias is None else projected + shaped(bias, "bias", width)
    q, k, v = np.split(projected, np.cumsum(sizes[:2]), 2)
    return _projected_attention(q, k, v, mask_index, past, attention_bias, **attributes)


def _multi_head_attention(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
    outputs: int,
) -> list[Array]:
    decline_unless(past_sequence_length is None and cache_indirection is None, "a shared cache")
    reject_unless((past_key is None) == (past_value is None), "only one of the caches is given")
    decline_unless(past_key is None or outputs > 2, "a cache that is read and not written")
    decline_unless(value.size, "attention over nothing")
    q = in_heads(query, "query", num_heads)
    if is_cross := ranked(key, "key", 3, 4).ndim == 4:
        decline_unless(past_key is None, "a cache beside keys that are already in heads")
        k, v = shaped(key, "key", None, num_heads, None, None), shaped(value, "value", *key.shape)
    else:
        k, v = in_heads(key, "key", num_heads), in_heads(value, "value", num_heads)
    if bias is not None:
        sizes = [x.shape[1] * x.shape[3] for x in (q, k, v)]
        parts = np.split(shaped(bias, "bias", sum(sizes)), np.cumsum(sizes[:2]))
        of_q, of_k, of_v = (in_heads(part[None, None], "bias", num_heads) for part in parts)
        q, k, v = (q + of_q, k, v) if is_cross else (q + of_q, k + of_k, v + of_v)
    new = k.shape[2]
    k, v = after(past_key, "past_key", k), after(past_value, "past_value", v)
    keys, seen = k.shape[2], None
    if key_padding_mask is not None:
        if key_padding_mask.shape == (2 * len(q),):
            shaped(key_padding_mask, "key_padding_mask", len(q))
        seen = _padding(key_padding_mask, "key_padding_mask", len(q), q.shape[2], keys)
    mask = _masked(q, keys, keys - new, seen, unidirectional, mask_filter_value)
    found = attend(q, k, v, [_summed(_checked_bias(attention_bias, q, keys), mask)], scale)
    return [merged(found.result), k, v, found.scores]


def _group_query_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    seqlens_k: Array,
    total_sequence_length: Array,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    position_ids: Array | None = None,
    attention_bias: Array | None = None,
    head_sink: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    qk_norm_epsilon: float = 1e-6,
    k_quant_type: bytes = b"NONE",
    v_quant_type: bytes = b"NONE",
) -> list[Array]:
    """Each sequence has its own length. Its new tokens end there, or start at 0 in a prompt."""
    q, k, v = _unpacked(query, key, value, num_heads, kv_num_heads)
    batch, _, queries, width = q.shape
    reject_unless(not width % 8, f"a head has {width} values, and must have a multiple of 8")
    reject_unless((past_key is None) == (past_value is None), "only one of the caches is given")
    if past_key is not None and past_value is not None:
        shaped(past_value, "past_value", *past_key.shape)
    reject_unless(causal or local_window_size == -1, "local_window_size is set without causal")
    decline_unless(local_window_size > 0 or local_window_size == -1, "a window of no tokens")
    total = scalar(total_sequence_length, "total_sequence_length")
    ends, first = _extents(seqlens_k, total, batch, queries)
    reject_unless((cos_cache is None) == (sin_cache is None), "only one rotary cache is given")
    if cos_cache is not None and sin_cache is not None:
        rows, pairs = ranked(cos_cache, "cos_cache", 2).shape
        reject_unless(rows >= total, f"cos_cache has {rows} positions, and the sequence {total}")
        reject_unless(not width % 16 and not pairs % 8, "rotary widths must be multiples of 16")
        decline_unless(pairs and cos_cache.shape == sin_cache.shape, "rotary caches that differ")
        cos, sin = looked_up(cos_cache, sin_cache, _positions(position_ids, first, queries, total))
        turned = [rotated(x, cos, sin, rotary_interleaved) for x in (q, k)]
        q, k = turned if do_rotary else (q, k)
    else:
        reject_unless(not do_rotary, "do_rotary is set, and cos_cache is missing")
    k, v = (
        _written(past_key, "past_key", k, first, total),
        _written(past_value, "past_value", v, first, total),
    )
    left = local_window_size - 1 if local_window_size > 0 else -1
    positions = np.minimum(counted_from(first, queries), ends[:, None] - 1)  # padding is the last
    seen = window(positions, total, left, 0 if causal else -1) & before(ends, total)
    sink = np.zeros((), q.dtype) if smooth_softmax == 1 else None
    if head_sink is not None:
        sink = shaped(head_sink, "head_sink", num_heads)[:, None, None]
    if attention_bias is not None and attention_bias.ndim:
        decline_unless(attention_bias.shape[-1] <= total, "a bias for more keys than there are")
    biases = [_checked_bias(attention_bias, q, total), unless(seen)]
    y = attend(q, k[:, :, :total], v[:, :, :total], biases, scale, softcap, sink).result
    return [merged(y), k, v, y[:0]]


def _unpacked(
    query: Array, key: Array | None, value: Array | None, heads: int, groups: int
) -> list[Array]:
    reject_unless((key is None) == (value is None), "only one of key and value is given")
    decline_unless(min(heads, groups) > 0 and query.size, "attention over nothing")
    if key is None or value is None:
        packed = in_heads(query, "query", heads + 2 * groups, "num_heads + 2 kv_num_heads")
        return np.split(packed, [heads, heads + groups], 1)
    batch, _, tokens, width = (q := in_heads(query, "query", heads)).shape
    decline_unless(ranked(key, "key", 3).shape[1] == tokens, "other keys than queries")
    k, v = (
        in_heads(shaped(x, name, batch, tokens, groups * width), name, groups, "kv_num_heads")
        for x, name in ((key, "key"), (value, "value"))
    )
    return [q, k, v]


def _extents(seqlens_k: Array, total: int, batch: int, queries: int) -> tuple[Array, Array]:
    """Where each sequence ends, and where its new tokens start."""
    count = at_least(seqlens_k, "seqlens_k", 1).size
    reject_unless(count == batch, f"seqlens_k is of size {count}, and the batch of {batch}")
    reject_unless(total >= queries, f"total_sequence_length is {total}, with {queries} new tokens")
    reject_unless(
        batch == 1 or queries in (1, total), "several new tokens after a past need a batch of 1"
    )
    ends = seqlens_k.reshape(batch).astype(np.int64) + 1
    reject_unless(ends.min() > 0, "seqlens_k holds a negative number")
    first = ends * 0 if queries == total else ends - queries
    decline_unless(ends.max() <= total and first.min() >= 0, "lengths that contradict the total")
    return ends, first


def _positions(given: Array | None, first: Array, queries: int, total: int) -> Array:
    if given is None:
        return counted_from(first, queries)
    decline_unless(given.shape == (len(first), queries), "other positions than one for each token")
    return counted_from(given[0, 0], queries) if queries == total else given


def _written(past: Array | None, name: str, new: Array, first: Array, total: int) -> Array:
    """The cache with the new tokens at `first`.

    One that has room for them is meant to be bound as both past and present, and keeps the rest.
    """
    batch, heads, tokens, width = new.shape
    past = new[:, :, :0] if past is None else shaped(past, name, batch, heads, None, width)
    reject_unless(
        total <= (room := past.shape[2]) or total == room + tokens,
        f"total_sequence_length is {total}, with {room} tokens in {name} and {tokens} new ones",
    )
    decline_unless(first.max() <= room, "a cache that is shorter than its tokens")
    present = np.zeros(affordable((batch, heads, max(total, room), width)), new.dtype)
    for row, start in enumerate(first):
        kept = room if total <= room else start
        present[row, :, :kept] = past[row, :, :kept]
        present[row, :, start : start + tokens] = new[row]
    return present


def _position_bias(
    table: Array,
    query_length: Array,
    key_length: Array,
    *,
    max_distance: int,
    is_bidirectional: int = 0,
) -> Array:
    """T5's bias. Half of the buckets hold one distance each, and the rest grow geometrically.

    onnxruntime has it for CUDA only, so it is held to the unfused graph.
    """
    tokens, keys = scalar(query_length, "query_length"), scalar(key_length, "key_length")
    reject_unless(tokens == keys, f"query_length is {tokens}, and key_length {keys}")
    rows, heads = ranked(table, "bias_table", 2).shape
    buckets = rows // 2 if is_bidirectional else rows
    exact = buckets // 2
    decline_unless(0 < exact < max_distance and tokens > 0, "no buckets or tokens to speak of")
    affordable((heads, tokens, tokens))
    ahead = np.arange(1 - tokens, tokens)
    distance = np.abs(ahead) if is_bidirectional else np.maximum(-ahead, 0)
    far = np.log(distance.astype(np.float32) / exact) / np.float32(np.log(max_distance / exact))
    far = np.minimum(exact + np.trunc(far * (buckets - exact)), buckets - 1)
    bucket = np.where(distance < exact, distance, far) + (ahead > 0) * buckets * is_bidirectional
    offsets = tokens - 1 + np.arange(tokens) - np.arange(tokens)[:, None]
    return np.asarray(table[bucket.astype(np.int64)].T[None, :, offsets])


KERNELS: Table = {
    "com.microsoft::Attention-1": _attention,
    "com.microsoft::GroupQueryAttention-1": _group_query_attention,
    "com.microsoft::MultiHeadAttention-1": _multi_head_attention,
    "com.microsoft::PositionBias-1": _position_bias,
    "com.microsoft::ProjectedAttention-1": _projected_attention,
}
