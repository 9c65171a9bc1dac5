"""What a team asks of its models: the typed objects behind `onnxdiff.toml`."""

import re
from datetime import date
from typing import Annotated

import msgspec
from msgspec import Meta

from onnxdiff.rules.report import Severity
from onnxdiff.runtime.options import Tolerances

_UNITS = {"B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "KIB": 2**10, "MIB": 2**20, "GIB": 2**30}


Positive = Annotated[float, Meta(gt=0, le=1e18)]  # the bounds keep out nan and inf
Decibels = Annotated[float, Meta(ge=-1000, le=1000)]


class _Section(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    pass


class Budgets(_Section, frozen=True):
    """Limits on the candidate. A ratio is the candidate's figure over the base's."""

    max_size: Annotated[int, Meta(gt=0)] | str | None = None  # bytes, or such as "25 MB"
    max_size_ratio: Positive | None = None
    min_sqnr_db: Decibels | None = None
    max_output_error: Annotated[float, Meta(ge=0, le=1e18)] | None = None
    max_latency_ms: Positive | None = None
    max_latency_ratio: Positive | None = None

    def __post_init__(self) -> None:
        if self.max_size is not None and self.max_bytes is None:
            raise ValueError(
                f'max-size "{self.max_size}" is not a size such as "25 MB" or "1.5 GiB"'
            )

    @property
    def max_bytes(self) -> int | None:
        if not isinstance(self.max_size, str):
            return self.max_size
        parts = re.fullmatch(r"(\d+(?:\.\d+)?) *([A-Z]+)", self.max_size.strip().upper())
        return round(float(parts[1]) * _UNITS[parts[2]]) if parts and parts[2] in _UNITS else None


class WaiverEntry(_Section, frozen=True):
    """Accepts a finding. In `subject` and `model`, `*` stands for any text."""

    rule: str
    reason: str
    subject: str = "*"
    model: str = "*"  # the end of the candidate's path
    expires: date | None = None  # the last day on which it applies

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("a waiver needs a reason")


class Settings(_Section, frozen=True):
    """The content of `onnxdiff.toml`, or of `[tool.onnxdiff]` in `pyproject.toml`."""

    select: list[str] = []
    target: str | Annotated[list[str], Meta(min_length=1)] | None = None
    max_opset: Annotated[int, Meta(gt=0)] | None = None
    allowed_domains: list[str] | None = None
    severity: dict[str, Severity] = {}  # by rule or group
    budgets: Budgets = Budgets()
    tolerances: Tolerances = Tolerances()
    waivers: list[WaiverEntry] = []

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target or []


class Policy(Settings, frozen=True):
    """Settings, and the file that they came from."""

    path: str | None = None

    def selects(self, rule: str) -> bool:
        return not self.select or rule in self.select or rule.partition(".")[0] in self.select
