"""The model's own tokenizer."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.feeds.roles import Meaning, roles
from onnxdiff.inspection.model import Model
from onnxdiff.runtime.data import processors
from onnxdiff.runtime.data.intake import table_size

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions")
_UNLIMITED = 1 << 30  # a tokenizer that knows no limit states a still larger one


class Tokenizer:
    def __init__(self, folder: Path, base: Model) -> None:
        self._folder, self._inner = folder, processors.load(processors.TEXT, folder)
        self.padding_token: int = self._inner.pad_token_id or 0
        self._context = min(
            self._inner.model_max_length, configured(folder, *_CONTEXT_KEYS) or _UNLIMITED
        )
        tables = (table_size(role) for role in roles(base).values() if role.kind is Meaning.INDEX)
        self._vocabulary = max(filter(None, tables), default=_UNLIMITED)

    def encode(self, text: str) -> list[int]:
        return self.columns(text)["input_ids"]

    def decode(self, ids: list[int]) -> str:
        with processors.blaming(f"{self._folder}: its tokenizer cannot decode the model's tokens"):
            return str(self._inner.decode([int(token) for token in ids]))

    def columns(
        self, text: str, pair: str | None = None, most: int | None = None
    ) -> dict[str, list[int]]:
        """The ids, mask and token types, cut to `most` tokens and to the model's context."""
        with processors.blaming(f"{self._folder}: its tokenizer fails on {text[:40]!r}"):
            found = self._inner(
                text,
                pair,
                truncation=True,
                max_length=min(most or _UNLIMITED, self._context),
                return_attention_mask=True,
                return_token_type_ids=True,
            )
        if (highest := max(found["input_ids"], default=0)) >= self._vocabulary:
            raise OnnxdiffError(
                f"{self._folder}: its tokenizer gives the id {highest:,}, but the base knows only "
                f"{self._vocabulary:,} tokens. Name the model's own with `--processor`."
            )
        return dict(found)


def require(base: Model, processor: Path | None) -> Tokenizer:
    return Tokenizer(processors.folder_for(processors.TEXT, base, processor), base)


def decoder_start(base: Model, processor: Path | None) -> int | None:
    """The token that the decoder of an encoder's states starts from, if its files tell."""
    with suppress(OnnxdiffError):
        folder = processors.folder_for(processors.TEXT, base, processor)
        return configured(folder, "decoder_start_token_id")
    return None


def decoding(base: Model, processor: Path | None) -> Callable[[list[int]], str] | None:
    """For a run that can do without a tokenizer. One that the user named must load all the same."""
    try:
        folder = processors.folder_for(processors.TEXT, base, processor)
        if not ((file := folder / "tokenizer.json").is_file() and find_spec("tokenizers")):
            return Tokenizer(folder, base).decode
        with processors.blaming(f"{file}: does not load"):
            from tokenizers import Tokenizer as Plain  # transformers is slow to import

            return partial(Plain.from_file(str(file)).decode, skip_special_tokens=False)
    except OnnxdiffError:
        if processor:
            raise
        return None


def configured(folder: Path, *keys: str) -> int | None:
    """The first of these numbers that config.json states."""
    if not (path := folder / "config.json").is_file():
        return None
    with processors.blaming(str(path)):
        config = json.loads(path.read_bytes())
        return next((n for n in map(config.get, keys) if isinstance(n, int) and n >= 0), None)
