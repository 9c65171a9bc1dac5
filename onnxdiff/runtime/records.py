"""What running both models showed. A figure that was not measured is None."""

from enum import StrEnum

import msgspec


class Outcome(StrEnum):
    WITHIN = "within tolerance"
    INCONCLUSIVE = "inconclusive"  # these inputs settle nothing
    DRIFTED = "drifted"
    BROKEN = "broken"

    @property
    def rank(self) -> int:
        """More is worse."""
        return list(Outcome).index(self)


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
    FEW_SAMPLES = "too few samples"
    UNCALIBRATED = "needs data"  # noise says nothing about ranges that were calibrated on data


class InputKind(StrEnum):
    NOISE = "synthetic inputs"
    OWN_TEXT = "text that the base wrote"
    DATA = "real inputs"


class Precision(StrEnum):
    """The change whose tolerance applies."""

    LOSSLESS = "lossless"
    FLOAT16 = "float16"
    INTEGER = "integer"


class Measure(StrEnum):
    """What an output is judged by."""

    RELATIVE_ERROR = "relative error"  # L2, or for labels the share that differs
    KL_DIVERGENCE = "KL divergence"
    TOP1_AGREEMENT = "top-1 agreement"
    COSINE = "cosine"
    METRIC = "metric"  # the user's own score of agreement, from 0 to 1
    EFFECT = "effect on other outputs"  # a cache or a state has no measure of its own

    @property
    def is_agreement(self) -> bool:
        """More is better."""
        return self in (Measure.TOP1_AGREEMENT, Measure.COSINE, Measure.METRIC)

    def loss(self, value: float) -> float:
        """0 for no difference, and more is worse."""
        return 1 - value if self.is_agreement else value


class Levels(msgspec.Struct, frozen=True):
    """Where a measure passes and where it fails. Between the two, a reviewer has to decide."""

    passes: float
    fails: float


class SampleScore(msgspec.Struct):
    name: str  # such as "cat.jpg"
    value: float  # of the output's measure


class OutputDiff(msgspec.Struct, kw_only=True):
    name: str
    outcome: Outcome
    shape: list[int] | None = None
    relative_error: float | None = None  # L2: of the median feed if lossy, else of the worst
    max_error: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    noise: float | None = None  # the base's relative error against itself
    detail: str | None = None
    symptom: Symptom | None = None
    worst_error: float | None = None  # the relative error on the worst feed
    measure: Measure = Measure.RELATIVE_ERROR
    value: float | None = None  # of that measure
    interval: tuple[float, float] | None = None  # its 95% confidence interval
    count: int | None = None  # the tokens, frames or samples that it rests on
    levels: Levels | None = None
    worst_samples: list[SampleScore] = []  # of the user's data, the worst first
    kl_divergence: float | None = None  # from the base's next-token probabilities, in nats
    neighbours_kept: float | None = None  # the share of embeddings with the same nearest one
    members: list[str] = []  # the caches or states that this one row stands for

    @property
    def strain(self) -> float:
        """Its loss over the loss that still passes."""
        if self.value is None or self.levels is None:
            return 0.0
        return self.measure.loss(self.value) / max(self.measure.loss(self.levels.passes), 1e-12)


class Language(msgspec.Struct, kw_only=True):
    """A causal language model. Each pair holds the base's figure, then the candidate's."""

    prefill_kl: float | None = None
    cached_kl: float | None = None  # in steps where each model carries its own cache
    perplexity: tuple[float, float] | None = None  # on the user's text
    greedy_tokens: int = 0  # how many each model wrote after the same prompt
    first_parting_token: int | None = None  # counted from 1. None if the two texts are the same
    prompt: str | None = None  # as text, if there is a tokenizer
    continuations: tuple[str, str] | None = None


class Trial(msgspec.Struct, kw_only=True):
    """Inputs aimed at one weakness, on which the outputs left the tolerance or were not reached."""

    condition: str  # completes "With ...", as in "left padding" or "a context of 160 tokens"
    outputs: list[OutputDiff] = []
    failure: str | None = None  # why it could not be tried
    is_excused: bool = False  # the base does not serve such inputs either
    is_witness: bool = False  # the static comparison found these inputs


class Clipping(msgspec.Struct, kw_only=True):
    """A quantized activation whose calibrated range cuts off values of the user's data."""

    tensor: str  # of the base
    calibrated: tuple[float, float]
    seen: tuple[float, float]
    share: float  # of its values
    relative_error: float  # L2, from clipping alone


class Saturation(msgspec.Struct, kw_only=True):
    """An estimate for x86 CPUs without VNNI, which add pairs of products in 16 bits."""

    nodes: list[str]  # of the candidate, the worst first
    relative_error: float  # the largest of an output, against the base
    leaves_tolerance: bool
    without_vnni: OutputDiff | None = None  # the output that suffers most
    with_vnni: OutputDiff | None = None  # the same output, where nothing saturates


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
    prefill_tokens_per_second: float | None = None
    decode_tokens_per_second: float | None = None


class OperatorTime(msgspec.Struct, kw_only=True):
    """All nodes of one operator, in one run under onnxruntime's profiler."""

    op: str
    count: int  # in the candidate
    base_ms: float
    candidate_ms: float


class Performance(msgspec.Struct, kw_only=True):
    base: Timing
    candidate: Timing
    within_noise: bool
    shapes: dict[str, list[int]] = {}  # of the feed that was timed
    is_unreliable: bool = False  # the machine was busy with other work
    slow_operators: list[OperatorTime] = []  # if the candidate is slower: the most time lost first
    unfused_pairs: int | None = None  # quantize and dequantize pairs that ran on their own


class Overflow(msgspec.Struct, kw_only=True):
    """What happens when every float16 node rounds its result, as on a GPU."""

    tensors: list[str]  # of the candidate, where an infinity first appears
    outputs: list[OutputDiff]  # those that it spoils
    failure: str | None = None  # why this could not be tried
    nodes: list[str] = []  # that compute or read such a value, to keep in float32


class RunResult(msgspec.Struct, kw_only=True):
    onnxruntime: str
    provider: str
    synthetic_inputs: bool
    input_kind: InputKind = InputKind.NOISE
    feeds: int = 0
    precision: Precision = Precision.LOSSLESS
    tolerance: float = 0.0
    base_failure: str | None = None
    candidate_failure: str | None = None
    candidate_loads: bool | None = None
    candidate_at_fault: bool = True  # False if the machine or the contract stopped it
    input_ranges: dict[str, tuple[float, float]] = {}  # synthetic floats, from a QuantizeLinear
    outputs: list[OutputDiff] = []
    unmeasured: list[str] = []  # outputs that the candidate lacks or gives in another form
    float16_overflow: Overflow | None = None
    layers: list[LayerError] = []  # in model order; measured only on drift
    first_divergence: str | None = None
    nodes_to_exclude: list[str] = []
    performance: Performance | None = None
    language: Language | None = None
    trials: list[Trial] = []
    clipping: list[Clipping] = []  # the worst first
    saturation: Saturation | None = None

    @property
    def deciding(self) -> OutputDiff | None:
        """The output that stands for the run: the worst outcome, then the most of its allowance."""
        judged = [output for output in self.outputs if output.measure is not Measure.EFFECT]
        return max(judged, key=lambda o: (o.outcome.rank, not o.members, o.strain), default=None)

    @property
    def overflow_is_cause(self) -> bool:
        """A float16 overflow is why outputs are not finite, even on the CPU."""
        found = self.float16_overflow
        is_spoiled = any(output.symptom is Symptom.NOT_FINITE for output in self.outputs)
        return is_spoiled and found is not None and bool(found.tensors)

    @property
    def measured(self) -> list[str]:
        """The names of the base's outputs that were compared."""
        return [name for output in self.outputs for name in output.members or [output.name]]

    @property
    def within_tolerance(self) -> bool:
        """Every output was measured and agrees, and nothing else went wrong."""
        if self.base_failure or self.candidate_failure or self.unmeasured or self.float16_overflow:
            return False
        if not all(trial.is_excused for trial in self.trials):
            return False
        return bool(self.outputs) and all(o.outcome is Outcome.WITHIN for o in self.outputs)
