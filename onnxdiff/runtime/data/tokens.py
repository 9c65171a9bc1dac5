"""The model's own tokenizer."""

import json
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
        self.first_token: int | None = self._inner.bos_token_id
        self.last_token: int | None = self._inner.eos_token_id
        self.padding_token: int = self._inner.pad_token_id or 0
        self._context = min(self._inner.model_max_length, _configured_context(folder))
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


def find(base: Model, processor: Path | None) -> Tokenizer | None:
    """For a run that can do without. One that the user named must load all the same."""
    try:
        return require(base, processor)
    except OnnxdiffError:
        if processor:
            raise
        return None


def _configured_context(folder: Path) -> int:
    """The length of the table of positions, if config.json states one."""
    if not (path := folder / "config.json").is_file():
        return _UNLIMITED
    with processors.blaming(str(path)):
        config = json.loads(path.read_bytes())
        stated = (config.get(key) for key in _CONTEXT_KEYS)
        return next((size for size in stated if isinstance(size, int) and size > 0), _UNLIMITED)
