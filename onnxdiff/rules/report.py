"""The result of a comparison: the typed objects behind the JSON report."""

from datetime import date
from enum import StrEnum
from pathlib import Path

import msgspec

from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.counts import Delta
from onnxdiff.differ.records import GraphDiff, WeightsDiff
from onnxdiff.differ.tiles import Tile
from onnxdiff.evaluate.cost.records import Cost
from onnxdiff.inspection.profile import Profile
from onnxdiff.runtime.records import Measure, RunResult
from onnxdiff.targets.records import TargetDiff

SCHEMA_VERSION = 1


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


class Verdict(StrEnum):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"


class Scope(StrEnum):
    """How much the user asked to have checked."""

    FULL = "full"
    QUICK = "quick"
    SNAPSHOT = "snapshot"
    SELECTED = "selected"


class Checked(StrEnum):
    YES = "checked"
    PARTLY = "partial"
    NO = "not_checked"


class Evidence(msgspec.Struct):
    contract: Checked
    validity: Checked
    graph: Checked
    weights: Checked
    outputs: Checked


class Table(msgspec.Struct):
    columns: list[str]
    rows: list[list[str]]


class Waiver(msgspec.Struct):
    reason: str
    expires: date | None = None  # the last day on which it applies


class Finding(msgspec.Struct, kw_only=True):
    """One cause. In `message`, `fix` and `table`, names and commands stand between backticks."""

    rule: str
    severity: Severity
    subject: str  # the first few of `subjects`
    message: str
    fix: str
    subjects: list[str]
    table: Table | None = None
    waiver: Waiver | None = None  # a waived finding keeps its severity, and does not count
    nodes: list[str] = []  # of the base, which `fix` asks to leave in full precision
    cleared_by_run: bool = False  # a run within tolerance makes it a note
    is_repairable: bool = False  # `onnxdiff script` undoes it, wholly or in part


class Costs(msgspec.Struct):
    base: Cost | None  # None for a snapshot
    candidate: Cost


class CostedProfile(Profile, kw_only=True):
    cost: Cost


class Report(msgspec.Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    verdict: Verdict
    scope: Scope
    selected: list[str] = []  # the rules and groups that the verdict is limited to, if any
    policy: str | None = None  # the policy file in force
    evidence: Evidence
    findings: list[Finding]  # the most severe first, and those waived last
    base: Profile
    candidate: Profile
    contract: list[PortDiff]
    operators: list[Delta]
    dtypes: list[Delta]  # weight bytes
    layout: list[Tile] = []  # where the candidate's weight bytes are
    graph: GraphDiff | None
    weights: WeightsDiff
    run: RunResult | None
    targets: list[TargetDiff] = []
    costs: Costs | None = None  # only if they were asked for
    saved_witness: str | None = None  # the file of inputs that show a proven fault
    has_paths: bool = True  # a command can name both models, unlike a ModelProto or git's copies
    options: dict[str, list[str]] = {}  # of the command, with their values, for the next to repeat

    @property
    def files(self) -> list[Path]:
        """Both models and their external data."""
        return [*self.base.files, *self.candidate.files]


class DirectoryReport(msgspec.Struct, kw_only=True):
    """Several pairs of models with one verdict: the worst of theirs and of `findings`."""

    schema_version: int = SCHEMA_VERSION
    verdict: Verdict
    policy: str | None = None
    base: str  # the two folders or revisions, as given
    candidate: str
    findings: list[Finding]  # about the set, such as a missing model
    models: dict[str, Report]  # by the candidate's path inside its folder; may be empty
    options: dict[str, list[str]] = {}  # as in a Report

    @property
    def saved_witness(self) -> str | None:
        return next((r.saved_witness for r in self.models.values() if r.saved_witness), None)

    @property
    def has_paths(self) -> bool:
        return all(report.has_paths for report in self.models.values())

    @property
    def files(self) -> list[Path]:
        return [path for report in self.models.values() for path in report.files]


class Variant(msgspec.Struct, kw_only=True):
    """One row of the table. A figure that was not measured is None."""

    name: str  # its key in `models`
    verdict: Verdict | None  # None if it could not be compared, and is not in `models`
    cause: Finding | None = None  # the first finding behind a verdict other than `pass`
    size_bytes: int | None = None  # with its external data
    precision: list[str] = []  # the types that hold a tenth of the weights or more, the most first
    measure: Measure | None = None  # of the output that decides the run
    quality: float | None = None  # its value
    latency_ms: float | None = None
    latency_ratio: float | None = None  # over the base's beside it; 1 if within the noise
    peak_bytes: int | None = None
    oldest_onnxruntime: str | None = None


class VariantsReport(DirectoryReport, kw_only=True):
    """One base against several candidates. `base` is its path, and `candidate` their folder."""

    baseline: Variant  # the base's own figures, with no verdict
    variants: list[Variant]  # in the order given
    smallest: str | None  # of those that pass
    fastest: str | None
    arguments: list[str]  # the candidates and folders, as given
