"""Recognizes a language model by its ports, and turns tokens into its feeds."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from onnxdiff.evaluate.feeds import Padding, axes, generate, sizes, state
from onnxdiff.evaluate.feeds.roles import Meaning, Role, roles
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Port, port
from onnxdiff.runtime.process.requests import Step, Values

_CONDITIONING_VARIANT = 3
_FAINT = 0.2  # T5's encoder gives about this spread, and its decoder babbles on a larger one
_MASKED = -10_000.0
_LARGE_VOCABULARY = 1000  # an output this wide, and as wide as the table, needs no telling name


class Vocabulary(NamedTuple):
    ids: Role
    logits: Port
    size: int


def vocabulary(model: Model) -> Vocabulary | None:
    """Token ids go in, and a score for each token of the same table comes out."""
    for role in roles(model).values():
        tables = [size for size in role.tables if isinstance(size, int)]
        if role.kind is not Meaning.INDEX or len(role.port.shape or ()) != 2 or not tables:
            continue
        for output in map(port, model.proto.graph.output):
            rank, width = len(output.shape or ()), (output.shape or (None,))[-1]
            is_named = "logit" in output.name.lower()
            if isinstance(width, int):  # either may be padded to a round number
                is_alike = abs(width - min(tables)) <= 0.1 * width and rank in (2, 3)
                if is_alike and (is_named or width >= _LARGE_VOCABULARY):
                    return Vocabulary(role, output, min(width, *tables))
            elif is_named and rank == 3:
                return Vocabulary(role, output, min(tables))
    return None


class Decoder:
    """Inputs that tokens do not decide, such as an encoder's states, get the same noise always."""

    def __init__(self, model: Model, words: Vocabulary) -> None:
        self._model, self._roles, self._ids = model, roles(model), words.ids.port
        self.ids, self.logits, self.vocabulary = self._ids.name, words.logits.name, words.size
        inputs = [role.port for role in self._roles.values()]
        self.caches = state.fed_back(inputs, [port(info) for info in model.proto.graph.output])
        self.batch_axis, self.sequence_axis = (axes.Axis(self._ids.name, i) for i in (0, 1))
        self.rows, self.length = (d if isinstance(d, int) else None for d in self._ids.shape or ())
        self.has_mask = any(self._is_mask(role) for role in self._roles.values())

    @property
    def can_write(self) -> bool:
        """Its length is free, or it takes a token at a time. Every cache of its own comes back."""
        own = (r.port for r in self._roles.values() if not axes.is_cross_attention(r.port))
        is_closed = all(port.name in self.caches for port in own if axes.is_cache(port))
        return is_closed and (self.length is None or (self.length == 1 and bool(self.caches)))

    @property
    def is_conditioned(self) -> bool:
        return any(map(_is_features, self._others.values()))

    def steps(self, tokens: Array, cached: int = 0, mask: Array | None = None) -> list[Step]:
        """A prefill, and then the last `cached` tokens one by one."""
        length = tokens.shape[1]
        prefill = 1 if self.length else max(1, length - cached) if self.caches else length
        ends = pairwise([0, *range(prefill, length + 1)])
        mask = np.ones(tokens.shape, bool) if mask is None else mask
        return [self.step(tokens[:, :end], start, mask[:, :end]) for start, end in ends]

    def step(self, tokens: Array, start: int, mask: Array) -> Step:
        """For the tokens from `start` on. Those before it are in the cache."""
        feed: Values = {self._ids.name: None}  # first, since a message names the first input
        for name, role in self._roles.items():
            if name in self.caches and start:
                continue
            value = self._value(role, tokens, start, mask)
            if value is None:
                value = self._others[name]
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
        if name == self._ids.name:
            return tokens[:, start:]
        if name in self.caches:
            return np.zeros(state.empty_shape(role.port, rows))
        if self._is_mask(role):
            causal = mask[:, None] & np.tri(total, dtype=bool)[start:]
            seen = mask if rank == 2 else causal if rank == 3 else causal[:, None]
            if role.kind is Meaning.ADDITIVE_MASK:
                return np.where(seen, 0.0, _MASKED)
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
            return np.full(shape, start > 0)
        if role.port.shape == self._ids.shape and not axes.is_cross_attention(role.port):
            return np.zeros_like(tokens[:, start:])  # such as token types
        return np.zeros(shape) if "logits_to_keep" in name else None

    @staticmethod
    def _is_mask(role: Role) -> bool:
        is_mask = role.kind in (Meaning.MASK, Meaning.PADDING_MASK, Meaning.ADDITIVE_MASK)
        return is_mask and not axes.is_cross_attention(role.port)

    @cached_property
    def _others(self) -> dict[str, Array]:
        one = np.ones((1, 1), bool)
        ports = [r.port for r in self._roles.values() if self._value(r, one, 0, one) is None]
        shapes = next(sizes.plans(ports, _CONDITIONING_VARIANT))
        drawn = generate(self._model, shapes, 0, padding=Padding.NONE)
        return {name: v * _FAINT if _is_features(v) else v for name, v in drawn.items()}


def _is_features(value: Array) -> bool:
    return value.dtype.kind == "f" and value.ndim > 2
