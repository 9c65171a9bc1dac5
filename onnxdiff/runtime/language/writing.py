"""Lets a model write: by sampling, for text to score on, or greedily, for text to read."""

from collections.abc import Callable

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.language.decoder import Decoder
from onnxdiff.runtime.process.requests import Step

Logits = Callable[[Step], Array]  # takes the step in one of the models

_LEAK = 0.1  # of what other tokens do at their own positions


def continued(
    decoder: Decoder, logits: Logits, prompts: Array, count: int, seed: int | None = None
) -> Array:
    """`prompts` with `count` more tokens: sampled at temperature 1, or with no seed, greedy."""
    rng, tokens = np.random.default_rng(seed), prompts
    steps = decoder.steps(prompts)
    for _ in range(count):
        *_, found = (logits(step._replace(last=1)) for step in steps)
        scores = np.nan_to_num(found.reshape(len(tokens), -1)[:, : decoder.vocabulary], nan=-np.inf)
        chosen = scores.argmax(1) if seed is None else _drawn(scores, rng)
        start = tokens.shape[1] if decoder.caches else 0
        tokens = np.column_stack([tokens, chosen])
        steps = [decoder.step(tokens, start, np.ones(tokens.shape, bool))]
    return tokens


def is_causal(decoder: Decoder, logits: Logits) -> bool:
    """A masked language model has the same ports, but its first positions feel the later tokens."""
    if decoder.caches:
        return True
    tokens = np.random.default_rng(0).integers(0, decoder.vocabulary, (2, decoder.rows or 1, 8))
    tokens[1, :, :4] = tokens[0, :, :4]
    one, other = (logits(decoder.steps(each)[0]).astype(np.float64) for each in tokens)
    if one.ndim == 2 or one.shape[1] == 1:  # it scores only the next token
        return True
    change = (one - other).std(axis=-1)
    return bool(change[:, :4].mean() <= _LEAK * change[:, 4:].mean())


def _drawn(scores: Array, rng: np.random.Generator) -> Array:
    scores = scores.astype(np.float64)
    with np.errstate(over="ignore"):
        odds = np.exp(scores - scores.max(1, keepdims=True)).cumsum(1)
    return np.asarray((odds < rng.random((len(odds), 1)) * odds[:, -1:]).sum(1))
