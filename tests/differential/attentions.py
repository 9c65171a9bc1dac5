"""Attention with two heads, in primitives or `respelled` as one of the fused operators."""

import numpy as np

from differential.builder import FLOAT, INT32, INT64, VENDOR

_HEAD, _POSITIONS = 16, 64  # GroupQueryAttention rotates no narrower head


def _heads(g, x, size):
    return g.Transpose(g.Reshape(x, [0, 0, -1, size]), perm=[0, 2, 1, 3])


def _attended(g, q, k, v, size, masked):
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), size**-0.5)
    mixed = g.MatMul(g.Softmax(masked(scores), axis=-1), v)
    return g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 2 * size])


def _causal(g, scores):
    places = g.Range(0, g.size(scores, 2), 1)
    return g.Where(g.Greater(places, g.Unsqueeze(places, [1])), -np.inf, scores)


def plain_attention(g, x, rank):
    is_causal, size = g.number(0, 1), g.width // 2
    parts = [g.MatMul(x, g.weight(g.width, g.width, scale=0.3)) for _ in range(3)]
    if g.respelled and g.opset >= 23:
        return g.Attention(*parts, q_num_heads=2, kv_num_heads=2, is_causal=is_causal)
    if g.respelled:
        return g.MultiHeadAttention(*parts, num_heads=2, unidirectional=is_causal, **VENDOR)
    heads = [_heads(g, part, size) for part in parts]
    return _attended(g, *heads, size, lambda scores: _causal(g, scores) if is_causal else scores)


def padded_attention(g, x, rank):
    """As in BERT. The operands are bounded, so that -10000 hides a key."""
    if not g.tokens:
        return plain_attention(g, x, rank)
    x, mask, size = g.Tanh(x), g.input("mask", INT64, g.tokens), g.width // 2
    w, bias = g.weight(3, g.width, g.width), g.weight(3, g.width)
    if g.respelled:
        packed = np.concatenate(w, 1), bias.ravel()
        return g.Attention(x, *packed, g.Cast(mask, to=INT32), num_heads=2, **VENDOR)
    heads = [_heads(g, g.Add(g.MatMul(x, w[i]), bias[i]), size) for i in range(3)]
    hidden = g.Mul(g.Sub(1.0, g.Cast(g.Unsqueeze(mask, [1, 2]), to=FLOAT)), -10000.0)
    return _attended(g, *heads, size, lambda scores: g.Add(scores, hidden))


def decoder_attention(g, x, rank):
    """As in Llama: rotary positions, and one head of keys and values."""
    q, k, v = (g.MatMul(x, g.weight(g.width, n * _HEAD, scale=0.2)) for n in (2, 1, 1))
    projection, length = g.weight(2 * _HEAD, g.width, scale=0.2), g.size(x, 1)
    angles = np.arange(_POSITIONS)[:, None] * 100 ** -np.linspace(0, 1, _HEAD // 2)
    tables = np.float32([np.cos(angles), np.sin(angles)])
    if g.respelled:
        last = g.Cast(g.Expand(g.Sub(length, 1), g.shape(g.size(x, 0))), to=INT32)
        operands = q, k, v, "", "", last, g.Cast(length, to=INT32), *tables
        options = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "outputs": 3}
        return g.MatMul(g.GroupQueryAttention(*operands, **options, **VENDOR)[0], projection)
    cos, sin = (g.Gather(np.tile(table, 2), g.Range(0, length, 1)) for table in tables)

    def rotated(part):
        first, second = g.Split(part := _heads(g, part, _HEAD), [_HEAD // 2] * 2, axis=3, outputs=2)
        return g.Add(g.Mul(part, cos), g.Mul(g.Concat(g.Neg(second), first, axis=3), sin))

    y = _attended(g, rotated(q), rotated(k), _heads(g, v, _HEAD), _HEAD, lambda s: _causal(g, s))
    return g.MatMul(y, projection)
