"""What the comparison of graphs and weights found."""

from enum import StrEnum

import msgspec

from onnxdiff.ir.encodings import Grade


class Agreement(StrEnum):
    IDENTICAL = "identical"
    LOSSLESS = "lossless"  # apart by no more than the float32 rounding of a fold
    EXPLAINED = "explained"  # within one step of a narrower encoding
    UNEXPLAINED = "unexplained"

    @property
    def is_exact(self) -> bool:
        return self in (Agreement.IDENTICAL, Agreement.LOSSLESS)


class Fault(StrEnum):
    NOT_FINITE = "not-finite"
    INFINITE_MASK = "infinite-mask"
    CLAMPED = "clamped"
    FLUSHED = "flushed"
    SATURATED = "saturated"
    ZERO_SCALE = "zero-scale"
    WRONG_AXIS = "wrong-axis"
    CHANGED = "changed"
    UNRELATED = "unrelated"  # the values bear no likeness to the base's


class TensorDiff(msgspec.Struct, gc=False):
    """One weight in both models. Encodings read like "float32" or "int8 per channel"."""

    base: str
    candidate: str
    layer: str  # the base's node that reads it
    op: str
    shape: tuple[int, ...]
    base_encoding: str
    candidate_encoding: str
    base_bytes: int
    candidate_bytes: int
    relation: str | None = None  # such as "transposed", "sliced" or "folded"
    agreement: Agreement = Agreement.IDENTICAL
    sqnr_db: float | None = None
    max_error: float = 0.0
    fault: Fault | None = None
    cause: str | None = None
    is_layer_named: bool = False  # else `layer` is the name of the node's output
    base_grade: Grade = Grade.FULL
    candidate_grade: Grade = Grade.FULL
    candidate_element: str = ""  # the type alone, such as "int8"
    candidate_bits: int = 32
    has_one_scale: bool = False  # the candidate's codes share it


class TensorNote(msgspec.Struct):
    name: str
    size_bytes: int
    note: str


class WeightsDiff(msgspec.Struct):
    """`tensors` are in the order in which the base uses them."""

    compared_fraction: float = 0.0
    tensors: list[TensorDiff] = []
    not_compared: list[TensorNote] = []  # of the base
    unreadable: list[TensorNote] = []
    unknown_layouts: list[TensorNote] = []  # of the candidate, as are those below
    bad_scales: list[TensorNote] = []
    not_finite: list[TensorNote] = []  # with no counterpart in the base
    duplicated: list[TensorNote] = []
    unused: list[TensorNote] = []
    overrides_lost: list[TensorNote] = []
    flawed_in_both: list[TensorNote] = []


class Status(StrEnum):
    """From best to worst."""

    EQUIVALENT = "equivalent"
    REENCODED = "re-encoded"  # the same computation, in another precision
    APPROXIMATE = "approximate"
    UNVERIFIED = "unverified"
    DIFFERENT = "different"
    FROZEN = "frozen"  # fails or changes shape at a size that the base accepts


class SketchNode(msgspec.Struct):
    op: str
    inputs: list[int]  # earlier nodes of the same sketch


class Rewrite(msgspec.Struct):
    """One kind of change and its repeats. `removed` and `added` count nodes over all repeats."""

    label: str  # such as "Conv + BatchNormalization -> Conv" or "171 shape nodes folded"
    status: Status
    count: int = 1
    removed: int = 0
    added: int = 0
    tensors: list[str] = []  # every place, as tensors of the base
    detail: str | None = None  # why it is unverified, or how it differs
    error: float | None = None  # the worst relative error on the probes
    proof: str | None = None  # how the models themselves were shown to disagree
    conditional: bool = False  # in a branch, in a loop or at a size that a run may not reach
    needs_right_padding: bool = False  # it differs if a mask is padded on the left
    is_summary: bool = False  # counts loose nodes, whose status is that of the rewrites they serve
    before: list[SketchNode] = []  # one instance, if it is small enough to draw
    after: list[SketchNode] = []

    @property
    def title(self) -> str:
        return self.label if self.count == 1 else f"{self.count:,} x {self.label}"


class PrecisionChange(msgspec.Struct):
    """Activations that changed precision, such as "float32" to "int8" or to another scale."""

    before: str
    after: str
    count: int
    tensors: list[str]
    detail: str | None = None
    grade: Grade = Grade.FULL  # the coarser of the two sides
    element: str = ""  # the candidate's type alone, such as "int8"
    exact_up_to: int | None = None  # where it starts to round whole numbers that can get there
    is_calibrated: bool = False  # the candidate clips to a fixed range that the base does not have


class GraphDiff(msgspec.Struct):
    """`kept + removed` is the base's node count, and `kept + added` the candidate's.

    `changed` counts the kept nodes whose attributes, operands or precision differ.
    """

    kept: int = 0
    changed: int = 0
    removed: int = 0
    added: int = 0
    rewrites: list[Rewrite] = []
    precision: list[PrecisionChange] = []
    is_lossy_in_a_branch: bool = False  # of an If whose condition a run cannot choose
    lengths: list[int] = []  # windows and tables that only one model has, for a run to go beyond

    @property
    def is_calibrated(self) -> bool:
        return any(change.is_calibrated for change in self.precision)


class Checkpoint(msgspec.Struct):
    """A float tensor that both models compute, under these names."""

    base: str
    candidate: str
    node: str  # the name of the base's node that produces it, as a quantizer's options take it
    op: str
    upstream: list[int]  # the nearest earlier checkpoints that it depends on
