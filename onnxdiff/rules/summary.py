"""What a whole report amounts to: the claims of its headline, before they are put in words."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

import msgspec

from onnxdiff.differ.contract import Change, PortDiff
from onnxdiff.differ.records import Agreement, Status
from onnxdiff.differ.tiles import Tile
from onnxdiff.inspection.profile import Profile
from onnxdiff.ir.encodings import Grade
from onnxdiff.rules.report import Checked, Finding, Report, Scope, Severity
from onnxdiff.runtime.records import Performance
from onnxdiff.words import dtype_name

_UNFELT = {Change.WIDENED, Change.STATED, Change.RELABELLED, Change.OPTIONAL}
_FLOATS = ("DOUBLE", "FLOAT", "FLOAT16", "BFLOAT16")
_CLEAR_SPEEDUP = 1.1  # a smaller change does not carry over to another machine
NOTABLE_SHARE = 0.1  # of a model's weight bytes


class Contract(StrEnum):
    KEPT = "kept"
    CHANGED = "changed"
    BROKEN = "broken"


class Leftover(msgspec.Struct, frozen=True):
    """The weights that are still in one float type, after others were narrowed."""

    dtype: str
    size_bytes: int
    tiles: list[Tile]  # the largest first


def group(finding: Finding) -> str:
    return finding.rule.partition(".")[0]


def counts(finding: Finding) -> bool:
    """Whether it bears on the verdict."""
    return not finding.waiver and finding.severity is not Severity.INFO


def decisive(findings: Iterable[Finding]) -> list[Finding]:
    """Those behind the verdict: the errors, or else the warnings."""
    counted = list(filter(counts, findings))
    return [finding for finding in counted if finding.severity is Severity.ERROR] or counted


def is_felt(port: PortDiff) -> bool:
    """Whether a caller may notice how it changed."""
    return not _UNFELT.issuperset(port.changes)


def contract(report: Report) -> Contract | None:
    """None if it was not checked."""
    if report.evidence.contract is Checked.NO:
        return None
    found = [finding for finding in report.findings if group(finding) == "contract"]
    if any(counts(finding) and finding.severity is Severity.ERROR for finding in found):
        return Contract.BROKEN
    is_doubted = any(finding.severity is not Severity.INFO for finding in found)
    return Contract.CHANGED if is_doubted or any(map(is_felt, report.contract)) else Contract.KEPT


def is_lossless(report: Report) -> bool:
    """By the facts, so that a policy which silences a rule cannot make it true."""
    graph = report.graph
    doubts = {group(f) for f in report.findings if f.severity is not Severity.INFO}
    return (
        graph is not None
        and report.scope is Scope.FULL
        and report.evidence.weights is Checked.YES
        and doubts <= {"portability"}
        and not graph.precision
        and all(rewrite.status is Status.EQUIVALENT for rewrite in graph.rewrites)
        and all(tensor.agreement.is_exact for tensor in report.weights.tensors)
    )


def new_precision(report: Report) -> str | None:
    """The type that most of the narrowed weight bytes have now, or else most such activations."""
    weights, activations = Counter[str](), Counter[str]()
    for tensor in report.weights.tensors:
        is_same = tensor.base_grade is tensor.candidate_grade and tensor.agreement.is_exact
        if tensor.candidate_grade is not Grade.FULL and not is_same:
            weights[tensor.candidate_element] += tensor.base_bytes
    for change in report.graph.precision if report.graph else []:
        if change.grade is not Grade.FULL:
            activations[change.element] += change.count
    return next((element for element, _ in (weights or activations).most_common(1)), None)


def missing_bytes(profile: Profile) -> int:
    """External data that the model refers to, and that is not there."""
    files = [file for file in profile.external_files if file.problem]
    return sum(max(file.referenced_bytes - file.size_bytes, 0) for file in files)


def main_dtypes(profile: Profile) -> list[str]:
    """The stored types that hold a notable share of the weight bytes, the largest first."""
    sizes, least = profile.initializer_bytes_by_dtype, NOTABLE_SHARE * profile.weight_bytes
    return [name for name, size in Counter(sizes).most_common() if size >= least > 0]


def leftover(report: Report) -> Leftover | None:
    """The float type that still holds most bytes, if narrowing it too would be worth while."""
    is_narrowed = any(t.agreement is Agreement.EXPLAINED for t in report.weights.tensors)
    if not is_narrowed or not (precision := new_precision(report)):
        return None
    for dtype in main_dtypes(report.candidate):
        if dtype in _FLOATS and dtype_name(dtype) != precision:
            tiles = [tile for tile in report.layout if tile.dtype == dtype]
            return Leftover(dtype, report.candidate.initializer_bytes_by_dtype[dtype], tiles)
    return None


def speedup(performance: Performance) -> float | None:
    """How many times as fast the candidate is, if the change is clear."""
    if performance.within_noise or performance.is_unreliable:
        return None
    return _clear(performance.base.median_ms, performance.candidate.median_ms)


def is_slower(performance: Performance) -> bool:
    """By enough to ask which operators took the time."""
    return (_clear(performance.base.median_ms, performance.candidate.median_ms) or 1) < 1


def decoding_speedup(performance: Performance) -> float | None:
    base, candidate = performance.base, performance.candidate
    rates = candidate.decode_tokens_per_second, base.decode_tokens_per_second
    return None if performance.is_unreliable else _clear(*rates)


def _clear(numerator: float | None, denominator: float | None) -> float | None:
    if not numerator or not denominator:
        return None
    ratio = numerator / denominator
    return ratio if max(ratio, 1 / ratio) >= _CLEAR_SPEEDUP else None
