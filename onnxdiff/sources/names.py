"""What the name of a source says about it."""

import os
import re
from pathlib import PurePath

PROTO_LABEL = "<ModelProto>"  # stands where a path would, for a model that has none


def is_revision(source: object) -> bool:
    """Whether this is git's `REV:path`. A file of that name wins, and so does a Windows drive."""
    return (
        isinstance(source, str)
        and ":" in source
        and "://" not in source
        and not PurePath(source).anchor
        and not os.path.lexists(source)
    )


def is_on_hub(source: object) -> bool:
    return isinstance(source, str) and source.startswith("hf://")


def is_preprocessing(name: str) -> bool:
    """Whether Hugging Face's libraries name a configuration or a part of a tokenizer so."""
    texts = r".*config|tokenizer|.*_tokens(_map)?|.*vocab|merges|normalizer"
    pieces = r"(spiece|sentencepiece.*|tokenizer|spm)\.model|.*\.spm"
    return "/" not in name and bool(re.fullmatch(rf"({texts})\.(json|txt)|{pieces}", name))


def is_model(name: str) -> bool:
    return name.lower().endswith(".onnx")


def is_snapshot(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".json")


def printable(name: str | os.PathLike[str]) -> str:
    """A file's name, with the bytes that are not UTF-8 spelled out."""
    return os.fsencode(name).decode(errors="backslashreplace")


def label_of(source: object) -> str:
    return printable(source) if isinstance(source, str | os.PathLike) else PROTO_LABEL
