"""What evaluating an op gives: an array, or the reason why there is none."""

from enum import Enum, auto
from typing import NamedTuple

from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.graph import Op
from onnxdiff.words import code


class Refusal(Enum):
    REJECTED = auto()  # a runtime would fail too. Only this is a claim about the model.
    DECLINED = auto()
    INTERNAL_ERROR = auto()


class Failure(NamedTuple):
    """Takes the place of what an op could not compute, and of all that depends on it."""

    op: Op
    refusal: Refusal
    reason: str

    @property
    def is_rejection(self) -> bool:
        return self.refusal is Refusal.REJECTED

    @property
    def operator(self) -> str:
        """As the model has it, where the op stands for one node."""
        return self.op.sources[0].op if len(self.op.sources) == 1 else self.op.op

    def __str__(self) -> str:
        verb = "fails" if self.is_rejection else "cannot be evaluated"
        return f"{self.operator} node {code(self.op.label)} {verb}: {self.reason}"


type Result = Array | Failure  # a sequence is an array of objects, each an array
