"""A Llama-like decoder with a cache, written out or with its attention fused."""

import numpy as np
from models import model, normal

F = np.float32
HEAD, VOCABULARY, POSITIONS = 16, 50, 256

_START = """
    h0 = Gather(table, input_ids)
    ids = Shape(input_ids) fresh = Gather(ids, i1) cache = Shape(past_key_0)
    past = Gather(cache, i2) total = Add(past, fresh)"""
_WRITTEN_OUT_START = """
    rows = Range(past, total, i1) columns = Range(i0, total, i1) row = Unsqueeze(rows, v1)
    seen = LessOrEqual(columns, row) bias = Where(seen, zero, masked)
    cos = Gather(cos_cache, rows) sin = Gather(sin_cache, rows)"""
_FUSED_START = """
    last = Sub(total, v1) last32 = Cast<to=6>(last) total32 = Cast<to=6>(total)"""
_ROTATED = """
    {x}s@ = Reshape({x}@, in_heads) {x}t@ = Transpose<perm=[0, 2, 1, 3]>({x}s@)
    {x}a@, {x}b@ = Split<axis=3, num_outputs=2>({x}t@)
    {x}ac@ = Mul({x}a@, cos) {x}bs@ = Mul({x}b@, sin)
    {x}bc@ = Mul({x}b@, cos) {x}as@ = Mul({x}a@, sin)
    {x}l@ = Sub({x}ac@, {x}bs@) {x}h@ = Add({x}bc@, {x}as@) {x}r@ = Concat<axis=3>({x}l@, {x}h@)"""
_REPEATED = """
    {x}u@ = Unsqueeze(present_{name}_@, v2) {x}e@ = Expand({x}u@, repeats)
    {x}g@ = Reshape({x}e@, all_heads)"""
_WRITTEN_OUT = f"""{_ROTATED.format(x="q")} {_ROTATED.format(x="k")}
    vs@ = Reshape(v_@, in_heads) vt@ = Transpose<perm=[0, 2, 1, 3]>(vs@)
    present_key_@ = Concat<axis=2>(past_key_@, kr@)
    present_value_@ = Concat<axis=2>(past_value_@, vt@)
    {_REPEATED.format(x="k", name="key")} {_REPEATED.format(x="v", name="value")}
    kk@ = Transpose<perm=[0, 1, 3, 2]>(kg@) qk@ = MatMul(qr@, kk@) scores@ = Mul(qk@, scale)
    biased@ = Add(scores@, bias) p@ = Softmax(biased@) mixed@ = MatMul(p@, vg@)
    back@ = Transpose<perm=[0, 2, 1, 3]>(mixed@) context@ = Reshape(back@, merged)"""
_FUSED = """
    context@, present_key_@, present_value_@ = com.microsoft.GroupQueryAttention<{}>(
        q@, k@, v_@, past_key_@, past_value_@, last32, total32, cos_cache, sin_cache)"""
_LAYER = """
    n@ = RMSNormalization(h@, gain) q@ = MatMul(n@, wq) k@ = MatMul(n@, wk) v_@ = MatMul(n@, wv) {}
    o@ = MatMul(context@, wo) h{} = Add(h@, o@)"""


def decoder(heads=4, groups=2, layers=2, fused=None, head=HEAD):
    """`fused` holds, by layer, the attributes that are not as they should be."""
    width, lines = heads * head, [_START, _WRITTEN_OUT_START if fused is None else _FUSED_START]
    for layer in range(layers):
        options = {"num_heads": heads, "kv_num_heads": groups, "do_rotary": 1}
        options |= (fused or {}).get(layer, {})
        stated = ", ".join(f"{name}={value}" for name, value in options.items())
        attention = _WRITTEN_OUT if fused is None else _FUSED.format(stated)
        lines.append(_LAYER.format(attention, layer + 1).replace("@", str(layer)))
    caches = [f"{name}_{layer}" for layer in range(layers) for name in ("key", "value")]
    past, present = (
        ", ".join(f"float[1, {groups}, {length}, {head}] {when}_{name}" for name in caches)
        for when, length in (("past", "past_length"), ("present", "total_length"))
    )
    logits = f"float[1, length, {VOCABULARY}] logits"
    ports = f"(int64[1, length] input_ids, {past}) => ({logits}, {present})"
    body = f"{' '.join(lines)} logits = MatMul(h{layers}, unembed)"
    angles = np.arange(POSITIONS)[:, None] * 1e4 ** -np.linspace(0, 1, head // 2)
    shapes = {
        "wq": width,
        "wk": groups * head,
        "wv": groups * head,
        "wo": width,
        "unembed": VOCABULARY,
    }
    weights = {
        **{
            name: normal(width, n, seed=seed) / F(width**0.5)
            for seed, (name, n) in enumerate(shapes.items())
        },
        "table": normal(VOCABULARY, width),
        "gain": 1 + normal(width) / 9,
        "cos_cache": np.cos(angles).astype(F),
        "sin_cache": np.sin(angles).astype(F),
        "i0": 0,
        "i1": 1,
        "i2": 2,
        "v1": [1],
        "v2": [2],
        "zero": F(0),
        "masked": F(-1e9),
        "in_heads": [0, 0, -1, head],
        "all_heads": [1, heads, -1, head],
        "merged": [0, 0, width],
        "repeats": [1, 1, heads // groups, 1, 1],
        "scale": F(head**-0.5),
    }
    words = set("".join(c if c.isalnum() or c == "_" else " " for c in body).split())
    used = {name: value for name, value in weights.items() if name in words}
    return model(f"{ports} {{ {body} }}", 23, 11, {"com.microsoft": 1}, **used)
