"""One thing that is wrong with a model."""

from collections import Counter
from enum import StrEnum

import msgspec


class Flaw(StrEnum):
    UNDEFINED = "undefined-tensor"
    BAD_DATA = "bad-data"
    TYPE_CONFLICT = "type-conflict"
    UNLOADABLE = "unloadable"
    SHAPE_CONFLICT = "shape-conflict"  # onnxruntime runs some models that inference rejects
    OFF_SPEC = "off-spec"  # the checker rejects it, and onnxruntime runs it


class Problem(msgspec.Struct, frozen=True):
    """`message` completes `subject` and holds no other name, so it can be found in both models."""

    flaw: Flaw
    subject: str
    message: str

    def __str__(self) -> str:
        return f"{self.subject} {self.message}"


def first_sentence(error: Exception | str) -> str:
    return " ".join(str(error).split("\n\n")[0].split())


def repeated(names: list[str]) -> list[str]:
    if len(set(names)) == len(names):
        return []
    return [name for name, count in Counter(names).items() if name and count > 1]
