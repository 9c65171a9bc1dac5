"""Lets a model write: by sampling, for text to score on, or greedily, for text to read."""

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.language.decoder import Decoder
from onnxdiff.runtime.language.fitting import Logits


def continued(
    decoder: Decoder, logits: Logits, prompts: Array, count: int, seed: int | None = None
) -> Array:
    """`prompts` with `count` more tokens: sampled at temperature 1, or with no seed, greedy."""
    rng, tokens = np.random.default_rng(seed), prompts
    steps = decoder.steps(prompts)
    for _ in range(count):
        *_, found = (logits(step._replace(last=1)) for step in steps)
        scores = found.reshape(len(tokens), -1)[:, : decoder.vocabulary]
        scores = scores if np.isfinite(scores).all() else np.nan_to_num(scores, nan=-np.inf)
        chosen = scores.argmax(1) if seed is None else _drawn(scores, rng)
        start = tokens.shape[1] if decoder.caches else 0
        tokens = np.column_stack([tokens, chosen])
        steps = [decoder.step(tokens, start, np.ones(tokens.shape, bool))]
    return tokens


def agreed(decoder: Decoder, logits: Logits, text: Array, prompt: int) -> Array:
    """The start of another's greedy `text` that this model would write too, by one prefill."""
    if decoder.length:
        return text[:, :prompt]
    (step,) = decoder.steps(text[:, :-1])
    found = logits(step)
    if found.shape[:-1] != text[:, :-1].shape:  # it scores only the next token
        return text[:, :prompt]
    chosen = found[0, prompt - 1 :, : decoder.vocabulary].argmax(1)
    return text[:, : prompt + np.cumprod(chosen == text[0, prompt:]).sum()]


def _drawn(scores: Array, rng: np.random.Generator) -> Array:
    with np.errstate(over="ignore"):
        shifted = np.subtract(scores, scores.max(1, keepdims=True), dtype=np.float32)
        odds = np.exp(shifted).cumsum(1, np.float64)
    return np.asarray((odds < rng.random((len(odds), 1)) * odds[:, -1:]).sum(1))
