"""The text that a language model is scored on: its own, the user's, or random tokens."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.feeds import axes
from onnxdiff.evaluate.feeds.roles import roles
from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.baseline import Baseline
from onnxdiff.runtime.data import reading, tokens
from onnxdiff.runtime.inputs.bridge import Bridge
from onnxdiff.runtime.inputs.script import Aimed, Script
from onnxdiff.runtime.language import fitting, writing
from onnxdiff.runtime.language.decoder import Decoder, recognized
from onnxdiff.runtime.process.requests import Step
from onnxdiff.runtime.records import InputKind

_WITH_CACHE = (8, 32)  # sequences, and the tokens of each
_WITHOUT_CACHE = (12, 16)  # each token then costs a run over all before it
_CACHED_STEPS = 8
_TEXTS_WITH_STEPS = 8  # a step costs as much as a short prefill, and a few of them tell enough
_LONGEST_TEXT = 1024  # tokens: the logits of one text are held at once
_BRIEF = 16
_LONGEST_PREFIX = 128
_TAIL = 32  # tokens that are scored beyond a window
_TIMED = 64
_OVERSTATED = 4  # noise for an encoder's states raised the divergence of usable decoders to 1.9


class OwnText:
    """Sampled at temperature 1 after a random first token, so that no tokenizer is needed."""

    kind = InputKind.OWN_TEXT

    def __init__(self, decoder: Decoder, baseline: Baseline, bridge: Bridge) -> None:
        self.decoder, self._baseline = decoder, baseline
        self._processor = baseline.options.processor
        self.overstates = _OVERSTATED if decoder.is_conditioned else 1.0
        self._rows = decoder.rows or bridge.frozen_axes.get(decoder.batch_axis.name)

    def scripts(self) -> Iterator[Script]:
        text, most_rows = self._written
        rows = self._asked(self.decoder.batch_axis) or self._rows
        past = self._asked(axes.find([r.port for r in roles(self._baseline.model).values()]).past)
        if length := (self._asked(self.decoder.sequence_axis) or 0) + (past or 0):
            cached = _CACHED_STEPS if self.decoder.caches else 0
            yield self._script(np.resize(text, (rows or 1, length + cached)), cached)
            return
        rows = rows or most_rows
        for first in range(0, len(text), rows):
            yield self._script(np.resize(text[first:], (rows, text.shape[1])), _CACHED_STEPS)

    def brief(self, worst: list[Script]) -> list[Script]:
        rows = worst[0].steps()[0].feed[self.decoder.ids]
        prefixes = [rows[0, :_BRIEF], *rows[:, :_LONGEST_PREFIX]]
        return [self._script(self._filled(row)) for row in prefixes]

    def left_padded(self) -> Aimed | None:
        if not self.decoder.has_mask or self.decoder.length:
            return None
        for rows in [self._rows] if self._rows else [2, 1]:
            text = np.resize(self._tokens(), (rows, _BRIEF + 8))
            real = np.arange(text.shape[1]) < np.linspace(_BRIEF, text.shape[1], rows)[:, None]
            order = np.arange(rows)[:, None], np.argsort(real, axis=1, kind="stable")
            more = np.ones((rows, 2 * bool(self.decoder.caches)), bool)  # for cached steps
            moved = np.hstack([text[order], text[:, : more.shape[1]]])
            left = self._script(moved, 2, np.hstack([real[order], more]))
            if self._baseline.any_accepted([left]):
                return Aimed(left, self._script(text, mask=real))
        return None

    def beyond(self, length: int) -> Aimed | None:
        def tail_of(total: int) -> Script:
            text = self._filled(np.resize(self._tokens(), total))
            return Script(lambda: [s._replace(last=_TAIL) for s in self.decoder.steps(text, 2)])

        script = self._baseline.any_accepted([tail_of(length + max(_TAIL, length // 4))])
        return script and Aimed(script, tail_of(min(length, _TAIL)))

    def timed(self) -> Script:
        asked = self._asked(self.decoder.sequence_axis)
        rows, cached = self._asked(self.decoder.batch_axis), bool(self.decoder.caches)
        ladder = (
            self._script(np.resize(self._tokens(), (rows or self._rows or 1, n + cached)), 1)
            for n in (asked or _TIMED, _BRIEF)
        )
        return self._baseline.first_accepted(ladder)

    def decoding(self) -> Callable[[list[int]], str] | None:
        find = partial(tokens.decoding, self._baseline.model, self._processor)
        return self._baseline.once("decoding", find)

    def prompt(self) -> Array:
        return self._filled(self._passages()[0][:8])

    def base_logits(self, step: Step) -> Array:
        return _base_logits(self._baseline, self.decoder.logits, step)

    def is_accepted(self) -> bool:
        """Whether the base takes such text."""
        return self._baseline.once("text", self._write) is not None

    def _passages(self) -> list[Array]:
        return list(self._written[0])

    def _tokens(self) -> Array:
        return np.concatenate(self._passages())

    def _filled(self, row: Array) -> Array:
        return np.tile(row, (self._rows or 1, 1))

    def _script(self, text: Array, cached: int = 0, mask: Array | None = None) -> Script:
        return Script(partial(self.decoder.steps, text, cached, mask))

    def _asked(self, axis: axes.Axis | None) -> int | None:
        """The size that `--dim` gives it."""
        if axis is None:
            return None
        symbol = (roles(self._baseline.model)[axis.input].port.shape or ())[axis.position]
        dims = self._baseline.options.dims
        return dims.get(axis.name, dims.get(str(symbol)))

    @property
    def _written(self) -> tuple[Array, int]:
        """The text, and how many of its rows the base takes at once."""
        found = self._baseline.once("text", self._write)
        assert found is not None
        return found

    def _write(self) -> tuple[Array, int] | None:
        count, length = _WITH_CACHE if self.decoder.caches else _WITHOUT_CACHE
        length = min(length, self.decoder.capacity or length)
        is_conditioned, model = self.decoder.is_conditioned, self._baseline.model
        start = tokens.decoder_start(model, self._processor) if is_conditioned else None

        def in_batches(rows: int) -> tuple[Array, int]:
            shape = -(-count // rows), rows, 1
            starts = np.random.default_rng(0).integers(0, self.decoder.vocabulary, shape)
            if start is not None and start < self.decoder.vocabulary:
                starts[:] = start
            return np.vstack([self._go_on(s, length, seed) for seed, s in enumerate(starts)]), rows

        # Its batch may not be as free as it says.
        return self._baseline.first_success(
            partial(in_batches, rows)
            for rows in ([self.decoder.rows] if self.decoder.rows else [count, 1])
        )

    def _go_on(self, starts: Array, length: int, seed: int) -> Array:
        return writing.continued(self.decoder, self.base_logits, starts, length - 1, seed)


class RandomText(OwnText):
    """For a decoder that cannot write, as one that takes embeddings. It fills its own cache."""

    kind = InputKind.NOISE

    def __init__(self, decoder: Decoder, baseline: Baseline, bridge: Bridge) -> None:
        super().__init__(decoder, baseline, bridge)
        self.overstates = _OVERSTATED

    def brief(self, worst: list[Script]) -> list[Script]:
        return [self._script(self._filled(row[:_BRIEF])) for row in self._passages()]

    def _go_on(self, starts: Array, length: int, seed: int) -> Array:
        text = np.random.default_rng(seed).integers(
            0, self.decoder.vocabulary, (len(starts), length)
        )
        list(self._baseline.play(self.decoder.steps(text, _CACHED_STEPS)))  # it may refuse them
        return text


class UserText(OwnText):
    kind = InputKind.DATA

    def __init__(self, source: Path, decoder: Decoder, baseline: Baseline, bridge: Bridge) -> None:
        super().__init__(decoder, baseline, bridge)
        self._source = source

    @cached_property
    def tokenizer(self) -> tokens.Tokenizer:
        require = partial(tokens.require, self._baseline.model, self._processor)
        return self._baseline.once("tokenizer", require)

    def decoding(self) -> Callable[[list[int]], str]:
        return self.tokenizer.decode

    def is_accepted(self) -> bool:
        return True

    def scripts(self) -> Iterator[Script]:
        for number, (name, row) in enumerate(self._encoded()):
            cached = min(_CACHED_STEPS, len(row) // 2) if number < _TEXTS_WITH_STEPS else 0
            yield Script(partial(self._steps, row, cached), name, (name,))

    def _steps(self, row: Array, cached: int) -> list[Step]:
        """The whole text as perplexity is defined on it, and then its end again in cached steps.

        The two can differ much: dynamic quantization scales a lone token more finely.
        """
        text, targets, steps = self._filled(row), self._filled(np.append(row[1:], -1)), []
        for step in self.decoder.steps(text):
            length = step.feed[self.decoder.ids].shape[1]
            steps.append(step._replace(targets=targets[:, :length]))
            targets = targets[:, length:]
        prefill, *decoding = self.decoder.steps(text, cached)
        if decoding and len(steps) == 1:  # pieces of a fixed length have read the cache already
            steps += [prefill._replace(last=1), *decoding]
        return steps

    def _passages(self) -> list[Array]:
        first = zip(range(_TEXTS_WITH_STEPS), self._encoded(), strict=False)
        return [row for _, (_, row) in first]

    def _encoded(self) -> Iterator[tuple[str, Array]]:
        is_empty = True
        for text in reading.texts(self._source) or ():
            if ids := self.tokenizer.encode(text.text)[:_LONGEST_TEXT]:
                is_empty = False
                yield text.name, np.array(ids)
        if is_empty:
            raise OnnxdiffError(f"{self._source}: holds no text that gives a token")


def for_model(baseline: Baseline, bridge: Bridge, source: reading.Source | None) -> OwnText | None:
    """None unless the base is a causal model, and the candidate can follow it."""
    found = recognized(baseline.model)
    if not found or found.logits not in bridge.outputs:
        return None
    if found.sequence_axis.name in bridge.frozen_axes:
        return None
    is_text = isinstance(source, Path) and reading.texts(source) is not None
    # Beside noise for an encoder's states, the user's text would only seem to be real data.
    if source and not (is_text and found.can_write and not found.is_conditioned):
        return None
    logits = partial(_base_logits, baseline, found.logits)
    trials = (partial(fitting.fitted, way, logits) for way in found.ways())
    if not (decoder := baseline.once("decoder", partial(baseline.first_success, trials))):
        return None
    text: OwnText
    if isinstance(source, Path):
        text = UserText(source, decoder, baseline, bridge)
    else:
        text = (OwnText if decoder.can_write else RandomText)(decoder, baseline, bridge)
    return text if text.is_accepted() else None


def _base_logits(baseline: Baseline, name: str, step: Step) -> Array:
    logits: Array = baseline.loaded().take(step, [name])[name]
    return logits
