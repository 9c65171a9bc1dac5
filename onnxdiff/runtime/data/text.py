"""Text: one sample a line, bare or as JSON."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection import dtypes
from onnxdiff.runtime.data import tokens
from onnxdiff.runtime.data.folders import lines
from onnxdiff.runtime.data.intake import Intake
from onnxdiff.runtime.data.sample import Sample
from onnxdiff.runtime.process.requests import Values
from onnxdiff.words import names

SUFFIXES = {".txt", ".jsonl", ".ndjson"}


class Text(NamedTuple):
    name: str
    text: str
    pair: str | None = None  # the second text of a reranker, or of a question and its context


def read(path: Path) -> Iterator[Text]:
    is_empty = True
    for number, line in enumerate(lines(path), 1):
        # Files that were joined keep a byte-order mark at each seam.
        name, line = f"line {number}", line.removeprefix("\ufeff").strip()
        is_json = line and path.suffix.lower() != ".txt"
        text = _parsed(name, line, f"{path}, {name}") if is_json else Text(name, line)
        if text.text.strip():
            is_empty = False
            yield text
    if is_empty:
        raise OnnxdiffError(f"{path}: holds no text")


def samples(path: Path, intake: Intake, processor: Path | None) -> Iterator[Sample]:
    takes_strings = intake.main.dtype is dtypes.STRING
    if not takes_strings and not any(role.dtype.is_integer for role in intake.roles):
        raise OnnxdiffError(
            f"{path}: is read as text, but the base takes {intake.main.port.type_text}, not "
            "tokens. A table of numbers needs a name that ends in .csv."
        )
    tokenizer = None if takes_strings else tokens.require(intake.base, processor)
    for text in read(path):
        make = partial(_feed, text, tokenizer, intake, f"{path}, {text.name}")
        yield Sample(text.name, make, (text.name,))


def _feed(text: Text, tokenizer: tokens.Tokenizer | None, intake: Intake, label: str) -> Values:
    if tokenizer is None:
        return intake.feed({intake.main.port.name: np.array([[text.text]])}, label)
    length = intake.fixed_size(-1)
    columns = tokenizer.columns(text.text, text.pair, length)
    if not (count := len(columns["input_ids"])):
        raise OnnxdiffError(f"{label}: the tokenizer makes no token of it")
    fill, missing = {"input_ids": tokenizer.padding_token}, (length or count) - count
    arrays = {
        name: np.array([row + [fill.get(name, 0)] * missing]) for name, row in columns.items()
    }
    return intake.feed(arrays, label)


def _parsed(name: str, line: str, label: str) -> Text:
    example = 'Each line must be like {"text": "..."}.'
    try:
        record = json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too deeply nested")
        raise OnnxdiffError(f"{label}: is not JSON ({cause}). {example}") from None
    if isinstance(record, str):
        return Text(name, record)
    if not isinstance(record, dict) or "text" not in record:
        held = f", only {names(record)}" if record and isinstance(record, dict) else ""
        raise OnnxdiffError(f"{label}: has no `text`{held}. {example}")
    text, pair = record["text"], record.get("text_pair")
    if not isinstance(text, str) or not isinstance(pair, str | None):
        key = "text_pair" if isinstance(text, str) else "text"
        raise OnnxdiffError(f"{label}: its `{key}` is not a string. {example}")
    return Text(name, text, pair)
