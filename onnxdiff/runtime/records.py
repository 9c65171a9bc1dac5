"""What running both models showed."""

from enum import StrEnum

import msgspec


class Outcome(StrEnum):
    WITHIN = "within tolerance"
    INCONCLUSIVE = "inconclusive"  # the base is too noisy to judge by
    DRIFTED = "drifted"
    BROKEN = "broken"


class Symptom(StrEnum):
    """Why an output is not within tolerance."""

    ERROR = "error"
    SHAPE = "shape"
    NOT_FINITE = "not finite"
    COLLAPSED = "collapsed channel"
    TOP1 = "top class"
    UNRELATED = "unrelated"  # it does not follow the base from one input to the next
    NOISE = "noise"
    BLANK = "blank"  # the base gave nothing to compare with


class OutputDiff(msgspec.Struct, kw_only=True):
    name: str
    outcome: Outcome
    shape: list[int] | None = None
    relative_error: float | None = None  # L2, on the feed that the precision is judged by
    max_error: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    noise: float | None = None  # the base's relative error against itself
    detail: str | None = None
    symptom: Symptom | None = None
    worst_error: float | None = None  # the relative error on the worst feed


class LayerError(msgspec.Struct, kw_only=True):
    tensor: str
    node: str
    op: str
    relative_error: float
    added_error: float  # beyond that of its inputs
    output_error: float | None = None  # what the added error alone does to the outputs

    @property
    def blame(self) -> tuple[float, float]:
        """To rank layers by. A large error matters little if the outputs do not feel it."""
        return self.output_error or 0.0, self.added_error


class Timing(msgspec.Struct, kw_only=True):
    load_ms: float
    median_ms: float
    p95_ms: float
    peak_bytes: int | None


class Performance(msgspec.Struct, kw_only=True):
    base: Timing
    candidate: Timing
    within_noise: bool
    shapes: dict[str, list[int]] = {}  # of the feed that was timed


class Overflow(msgspec.Struct, kw_only=True):
    """What happens when every float16 node rounds its result, as on a GPU."""

    tensors: list[str]  # of the candidate, where an infinity first appears
    outputs: list[OutputDiff]  # those that it spoils
    failure: str | None = None  # why this could not be tried


class RunResult(msgspec.Struct, kw_only=True):
    onnxruntime: str
    provider: str
    synthetic_inputs: bool
    feeds: int = 0
    precision: str = "lossless"  # which tolerance applies
    tolerance: float = 0.0
    base_failure: str | None = None
    candidate_failure: str | None = None
    candidate_at_fault: bool = True  # False if the machine or the contract stopped it
    input_ranges: dict[str, tuple[float, float]] = {}  # synthetic floats, from a QuantizeLinear
    outputs: list[OutputDiff] = []
    unmeasured: list[str] = []  # outputs that the candidate lacks or gives in another form
    float16_overflow: Overflow | None = None
    layers: list[LayerError] = []  # in model order; measured only on drift
    first_divergence: str | None = None
    nodes_to_exclude: list[str] = []
    performance: Performance | None = None

    @property
    def within_tolerance(self) -> bool:
        """Every output was measured and agrees, and nothing else went wrong."""
        if self.base_failure or self.candidate_failure or self.unmeasured or self.float16_overflow:
            return False
        return bool(self.outputs) and all(o.outcome is Outcome.WITHIN for o in self.outputs)
