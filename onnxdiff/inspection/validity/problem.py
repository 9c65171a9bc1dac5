"""One thing that is wrong with a model."""

from collections import Counter
from enum import StrEnum

import msgspec

from onnxdiff.words import code

# The subjects that are no name in the model.
THE_FILE, THE_MODEL, THE_GRAPH = "The file", "The model", "The graph"
UNSORTED = "is read before the node that produces it: the nodes are not sorted"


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

    @property
    def is_unsorted(self) -> bool:
        return self.message == UNSORTED

    @property
    def is_stale_shape(self) -> bool:
        """onnx tells this from other conflicts only by its words, which snapshots have stored."""
        return "Inferred shape and existing shape differ" in self.message

    @property
    def where(self) -> str:
        """The subject, as a report writes it."""
        is_name = self.subject not in (THE_FILE, THE_MODEL, THE_GRAPH)
        return code(self.subject) if is_name else self.subject.lower()

    def __str__(self) -> str:
        return f"{self.where} {self.message}"


def first_sentence(error: Exception | str) -> str:
    return " ".join(str(error).split("\n\n")[0].split())


def repeated(names: list[str]) -> list[str]:
    if len(set(names)) == len(names):
        return []
    return [name for name, count in Counter(names).items() if name and count > 1]
