"""Finds by trial what a decoder's ports do not say: how to call it, and what it listens to."""

from collections.abc import Callable
from copy import copy

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.accuracy import scores
from onnxdiff.runtime.language.decoder import Decoder
from onnxdiff.runtime.process.requests import Step
from onnxdiff.runtime.records import Measure

type Logits = Callable[[Step], Array]  # takes the step in one of the models

_LEAK = 0.1  # of what other tokens do at their own positions
_SPREADS = (1 / 32, 4)
_HALVINGS = 6
_HEEDED = 2.5  # nats: as much as another sentence moves T5, or another recording Whisper


def fitted(decoder: Decoder, logits: Logits) -> Decoder | None:
    """None unless the base, called in this way, is causal. Raises ModelError if it refuses."""
    if not (_remembers if decoder.caches else _is_causal)(decoder, logits):
        return None
    if decoder.is_conditioned and decoder.words:
        decoder.spread = _heeded_spread(decoder, logits)
    return decoder


def _drawn(decoder: Decoder, *shape: int) -> Array:
    return np.random.default_rng(0).integers(0, decoder.vocabulary, shape)


def _remembers(decoder: Decoder, logits: Logits) -> bool:
    """A mask of fixed size that is laid out wrongly is accepted, but hides the earlier tokens."""

    def ending(tokens: Array) -> Array:
        return [logits(step) for step in decoder.steps(tokens, 1)][-1]

    tokens = _drawn(decoder, decoder.rows or 1, 3)
    found = ending(tokens)
    if decoder.capacity is None:
        return True
    tokens[:, 0] = (tokens[:, 0] + 1) % decoder.vocabulary
    return not np.array_equal(found, ending(tokens))


def _is_causal(decoder: Decoder, logits: Logits) -> bool:
    """A masked language model has the same ports, but its first positions feel the later tokens."""
    tokens = _drawn(decoder, 2, decoder.rows or 1, 8)
    tokens[1, :, :4] = tokens[0, :, :4]
    one, other = (logits(decoder.steps(each)[0]).astype(np.float64) for each in tokens)
    if one.ndim == 2 or one.shape[1] == 1:  # it scores only the next token
        return True
    change = (one - other).std(axis=-1)
    return bool(change[:, :4].mean() <= _LEAK * change[:, 4:].mean())


def _heeded_spread(decoder: Decoder, logits: Logits) -> float:
    """Of the noise that stands for an encoder's states, by bisection.

    A decoder ignores noise that is too faint, and so would a ruined cross-attention. Noise that is
    too loud makes it so erratic that 8-bit weights look ruined. T5 wants a sixth of what Whisper
    does, so the spread is the one at which other noise moves the base's predictions by `_HEEDED`.
    """
    tokens = _drawn(decoder, decoder.rows or 1, 8)

    def predicted(spread: float) -> Array:
        loud = copy(decoder)
        loud.spread = spread
        found = [logits(step) for step in loud.steps(tokens)]
        return np.vstack([each.reshape(-1, each.shape[-1]) for each in found])

    low, high = _SPREADS
    for _ in range(_HALVINGS):
        middle = (low * high) ** 0.5
        one, other = predicted(middle), predicted(-middle)
        found = scores.of_tokens(one, other, np.ones(len(one), bool), None)
        is_faint = found.measures[Measure.KL_DIVERGENCE].mean() < _HEEDED
        low, high = (middle, high) if is_faint else (low, middle)
    return low
