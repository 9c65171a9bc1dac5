"""Recognizes a language model by its ports, and turns tokens into its feeds."""

import re
from collections.abc import Iterator
from copy import copy
from functools import cached_property
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from onnxdiff.evaluate.feeds import HIDDEN, Padding, axes, generate, sizes, state
from onnxdiff.evaluate.feeds.roles import Meaning, Role, roles
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Dim, Port, port
from onnxdiff.runtime.process.requests import Step, Values

_CONDITIONING_VARIANT = 3
_EMBEDDINGS = re.compile(r"input.*emb", re.I)
_EMBEDDED = 0.1  # about the spread of a table of embeddings
_ANY_VOCABULARY = 1024  # where the model does not tell
_LARGE_VOCABULARY = 1000  # an output this wide, and as wide as the table, needs no telling name


class Vocabulary(NamedTuple):
    ids: Role
    logits: Port
    size: int


def vocabulary(model: Model) -> Vocabulary | None:
    """Tokens go in, as ids or as embeddings, and a score for each token of a table comes out."""
    for role in _token_inputs(model):
        table = _table(role)
        for output in map(port, model.proto.graph.output):
            rank, width = len(output.shape or ()), (output.shape or (None,))[-1]
            is_named = "logit" in output.name.lower()
            if table is None:
                is_wide = not isinstance(width, int) or width >= _LARGE_VOCABULARY
                if is_named and is_wide and rank == 3:
                    return Vocabulary(role, output, _ANY_VOCABULARY)
            elif isinstance(width, int):  # either may be padded to a round number
                is_alike = abs(width - table) <= 0.1 * width and rank in (2, 3)
                if is_alike and (is_named or width >= _LARGE_VOCABULARY):
                    return Vocabulary(role, output, min(width, table))
            elif is_named and rank == 3:
                return Vocabulary(role, output, table)
    return None


def recognized(model: Model) -> Decoder | None:
    """A model of tokens that scores the next one or keeps a cache. Its own caches come back."""
    words = vocabulary(model)
    if not (ids := words.ids if words else next(_token_inputs(model), None)):
        return None
    inputs = [role.port for role in roles(model).values()]
    caches = state.fed_back(inputs, [port(info) for info in model.proto.graph.output])
    own = {p.name for p in inputs if axes.is_cache(p) and not axes.is_cross_attention(p)}
    others = [name for name in model.graph.outputs if name not in caches.values()]
    if not (others and own <= caches.keys()):
        return None
    decoder = Decoder(model, ids, words.logits.name if words else others[0], caches, words)
    return decoder if own or decoder.can_write else None


class Decoder:
    """Inputs that tokens do not decide, such as an encoder's states, get the same noise always."""

    def __init__(
        self, model: Model, ids: Role, logits: str, caches: dict[str, str], words: Vocabulary | None
    ) -> None:
        """Without `words`, `logits` is just its first output."""
        self._model, self._roles, self._ids = model, roles(model), ids.port
        self.ids, self.logits, self.caches, self.words = ids.port.name, logits, caches, words
        self.vocabulary = words.size if words else _table(ids) or _ANY_VOCABULARY
        self.batch_axis, self.sequence_axis = (axes.Axis(self.ids, i) for i in (0, 1))
        self.rows, self.length = (_fixed(dim) for dim in (ids.port.shape or ())[:2])
        masks = [r.port.shape or (None,) for r in self._roles.values() if self._is_mask(r)]
        self.has_mask, self._takes_embeddings = bool(masks), len(ids.port.shape or ()) == 3
        self.capacity = _fixed(masks[0][-1]) if masks and caches else None  # of a fixed mask
        self.spread = 1.0  # of the noise for an encoder's states
        self._blanks = 0  # masked places that the first cache holds
        self._shifts = False  # a cache of fixed size has its newest token last

    def ways(self) -> Iterator[Decoder]:
        """To call it, the usual one first.

        An export that only continues may take one token at a time though it declares any number,
        and may refuse an empty cache. One that is given the encoder's keys is surely of that kind.
        """
        lengths = [self.length, 1] if self.caches and not self.length else [self.length]
        given = [r.port for name, r in self._roles.items() if name not in self.caches]
        if self.capacity or any(map(axes.is_cache, given)):
            lengths = lengths[-1:]
        blanks, shifts = range(1 + bool(self.caches)), [False, True][: 1 + bool(self.capacity)]
        for choice in product(blanks, lengths, shifts):
            way = copy(self)
            way._blanks, way.length, way._shifts = choice
            yield way

    @property
    def can_write(self) -> bool:
        """It reads and scores ids, and its length is free or it takes a token at a time."""
        is_free = self.length is None or (self.length == 1 and bool(self.caches))
        return is_free and self.words is not None and not self._takes_embeddings

    @property
    def is_conditioned(self) -> bool:
        return any(map(_is_features, self._others.values()))

    def steps(self, tokens: Array, cached: int = 0, mask: Array | None = None) -> list[Step]:
        """A prefill and then the last `cached` tokens one by one, or pieces of a fixed length."""
        length, piece = tokens.shape[1], self.length or 1
        if piece > 1:  # two at least, so that the cache is read
            tokens = tokens[:, np.arange(max(2, length // piece) * piece) % length]
        prefill = self.length or (max(1, length - cached) if self.caches else length)
        ends = pairwise([0, *range(prefill, tokens.shape[1] + 1, piece)])
        mask = np.ones(tokens.shape, bool) if mask is None else mask
        return [self.step(tokens[:, :end], start, mask[:, :end]) for start, end in ends]

    def step(self, tokens: Array, start: int, mask: Array) -> Step:
        """For the tokens from `start` on. Those before it are in the cache."""
        feed: Values = {self.ids: None}  # first, since a message names the first input
        tokens, mask = (np.pad(each, ((0, 0), (self._blanks, 0))) for each in (tokens, mask))
        for name, role in self._roles.items():
            if name in self.caches and start:
                continue
            value = self._value(role, tokens, start + self._blanks, mask)
            if value is None:
                value = self._others[name]
                value = value * self.spread if _is_features(value) else value
                is_batched = axes.Axis(name, 0) in axes.dynamic_axes(role.port)
                value = np.repeat(value[:1], len(tokens), axis=0) if is_batched else value
            feed[name] = np.asarray(value).astype(role.dtype.numpy, order="C")
        # A merged decoder gives the encoder's keys and values only in its first step.
        keeps = {
            name: output
            for name, output in self.caches.items()
            if not (start and axes.is_cross_attention(self._roles[name].port))
        }
        return Step(feed, keeps, resumes=start > 0)

    def _value(self, role: Role, tokens: Array, start: int, mask: Array) -> Array | None:
        (rows, total), name, rank = tokens.shape, role.port.name, len(role.port.shape or ())
        shape = [dim if isinstance(dim, int) else rows for dim in role.port.shape or ()]
        if name == self.ids:
            return self._table[tokens[:, start:]] if self._takes_embeddings else tokens[:, start:]
        if name in self.caches:
            return np.zeros([size or self._blanks for size in state.empty_shape(role.port, rows)])
        if self._is_mask(role):
            causal = mask[:, None] & np.tri(total, dtype=bool)[start:]
            seen = self._widened(mask if rank == 2 else causal if rank == 3 else causal[:, None])
            if role.kind is Meaning.ADDITIVE_MASK:
                return np.where(seen, 0.0, HIDDEN)
            return seen ^ (role.kind is Meaning.PADDING_MASK)
        if role.kind is Meaning.POSITIONS and rank:
            places = np.maximum(mask.cumsum(1) - 1, 0)[:, start:]
            if rank == 1:
                return np.arange(start, total)
            return np.broadcast_to(places, [*shape[:-2], *places.shape])
        counts = {
            Meaning.PAST_LENGTH: start,
            Meaning.TOTAL_LENGTH: total,
            Meaning.LAST_POSITIONS: total - 1,
        }
        if role.kind in counts:
            return np.full(shape, counts[role.kind])
        if role.dtype is dtypes.BOOL and "cache" in name.lower():
            return np.full(shape, start > self._blanks)
        if role.port.shape == (self._ids.shape or ())[:2] and not axes.is_cross_attention(
            role.port
        ):
            return np.zeros_like(tokens[:, start:])  # such as token types
        return np.zeros(shape) if "logits_to_keep" in name else None

    def _widened(self, seen: Array) -> Array:
        if self.capacity is None:
            return seen
        spare = max(0, self.capacity - seen.shape[-1])
        margins = [(0, 0)] * (seen.ndim - 1) + [(spare, 0) if self._shifts else (0, spare)]
        return np.pad(seen, margins)[..., -self.capacity :]

    @cached_property
    def _table(self) -> Array:
        shape = self.vocabulary, _fixed((self._ids.shape or ())[-1]) or 1
        return np.random.default_rng(0).standard_normal(shape, np.float32) * _EMBEDDED

    @staticmethod
    def _is_mask(role: Role) -> bool:
        is_mask = role.kind in (Meaning.MASK, Meaning.PADDING_MASK, Meaning.ADDITIVE_MASK)
        return is_mask and not axes.is_cross_attention(role.port)

    @cached_property
    def _others(self) -> dict[str, Array]:
        one = np.ones((1, 1), int)
        ports = [r.port for r in self._roles.values() if self._value(r, one, 0, one > 0) is None]
        shapes = next(sizes.plans(ports, _CONDITIONING_VARIANT))
        return generate(self._model, shapes, 0, padding=Padding.NONE)


def _token_inputs(model: Model) -> Iterator[Role]:
    for role in roles(model).values():
        rank = len(role.port.shape or ())
        are_ids = role.kind is Meaning.INDEX and rank == 2 and _table(role)
        if are_ids or (rank == 3 and role.dtype.is_float and _EMBEDDINGS.search(role.port.name)):
            yield role


def _table(role: Role) -> int | None:
    return min((size for size in role.tables if isinstance(size, int)), default=None)


def _fixed(dim: Dim) -> int | None:
    return dim if isinstance(dim, int) else None


def _is_features(value: Array) -> bool:
    return value.dtype.kind == "f" and value.ndim > 2
