"""What running both models showed."""

from enum import StrEnum

import msgspec


class Outcome(StrEnum):
    WITHIN = "within tolerance"
    INCONCLUSIVE = "inconclusive"  # the base is too noisy to judge by
    DRIFTED = "drifted"
    BROKEN = "broken"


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


class LayerError(msgspec.Struct, kw_only=True):
    tensor: str
    node: str
    op: str
    relative_error: float
    added_error: float  # beyond that of its inputs


class Timing(msgspec.Struct, kw_only=True):
    load_ms: float
    median_ms: float
    p95_ms: float
    peak_bytes: int | None


class Performance(msgspec.Struct, kw_only=True):
    base: Timing
    candidate: Timing
    within_noise: bool


class RunResult(msgspec.Struct, kw_only=True):
    onnxruntime: str
    provider: str
    synthetic_inputs: bool
    feeds: int = 0
    precision: str = "lossless"  # which tolerance applies
    tolerance: float = 0.0
    base_failure: str | None = None
    candidate_failure: str | None = None
    outputs: list[OutputDiff] = []
    layers: list[LayerError] = []  # in model order; measured only on drift
    first_divergence: str | None = None
    nodes_to_exclude: list[str] = []
    performance: Performance | None = None

    @property
    def within_tolerance(self) -> bool:
        return bool(self.outputs) and all(o.outcome is Outcome.WITHIN for o in self.outputs)
