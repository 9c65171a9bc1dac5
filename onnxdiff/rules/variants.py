"""Rules for a set of candidates, and the choice among them."""

from collections import Counter
from collections.abc import Mapping

from onnxdiff.inspection.profile import Profile
from onnxdiff.rules.portability import oldest_runtime
from onnxdiff.rules.report import Report, Severity, Variant, Verdict
from onnxdiff.rules.rule import Hit, declare
from onnxdiff.rules.summary import NOTABLE_SHARE
from onnxdiff.runtime.records import Timing
from onnxdiff.words import dtype_name, names, plural

NOT_COMPARED = declare(
    "variants.not-compared",
    Severity.ERROR,
    why="One of several candidates could not be compared. A gate that let it through could be "
    "opened by a damaged file.",
    fix="Export or download it again, or leave it out.",
)
LEFT_OUT = declare(
    "variants.left-out",
    Severity.INFO,
    why="A folder also holds another model and its own variants, such as a decoder beside an "
    "encoder. They are not candidates for this base.",
    fix="Name the files to compare them too.",
)


def left_out(files: list[str]) -> Hit:
    what = f"{plural(len(files), 'file')} left out, as another model and its variants"
    return Hit(files, f"{what}: {names(files)}.")


def row(name: str, report: Report) -> Variant:
    timed = report.run.performance if report.run else None
    timing = timed.candidate if timed else None
    found = _figures(name, report.candidate, _candidate_types(report), timing)
    found.verdict = report.verdict
    found.cause = None if report.verdict is Verdict.PASS else report.findings[0]
    if output := report.run.deciding if report.run else None:
        found.measure, found.quality = output.measure, output.value
    if timed and timed.base.median_ms and not timed.is_unreliable:
        ratio = timed.candidate.median_ms / timed.base.median_ms
        found.latency_ratio = 1.0 if timed.within_noise else ratio
    return found


def baseline(name: str, reports: list[Report]) -> Variant:
    """The base is timed beside each candidate. The middle one of those timings stands for it."""
    timings = [r.run.performance.base for r in reports if r.run and r.run.performance]
    timings.sort(key=lambda timing: timing.median_ms)
    base, middle = reports[0].base, timings[len(timings) // 2] if timings else None
    return _figures(name, base, _stored_types(base), middle)


def smallest(rows: list[Variant]) -> str | None:
    return _least({row.name: row.size_bytes for row in rows if row.verdict is Verdict.PASS})


def fastest(rows: list[Variant]) -> str | None:
    """By the ratio, because the machine's load changes from one candidate's turn to the next.

    One unreliable timing leaves it open.
    """
    ratios = {row.name: row.latency_ratio for row in rows if row.verdict is Verdict.PASS}
    return None if None in ratios.values() else _least(ratios)


def _least(figures: Mapping[str, float | None]) -> str | None:
    known = {name: figure for name, figure in figures.items() if figure is not None}
    return min(known, key=known.__getitem__, default=None)


def _figures(name: str, profile: Profile, types: Counter[str], timing: Timing | None) -> Variant:
    least = NOTABLE_SHARE * types.total()
    return Variant(
        name=name,
        verdict=None,
        size_bytes=profile.total_size_bytes,
        precision=[kind for kind, amount in types.most_common() if amount and amount >= least],
        latency_ms=timing.median_ms if timing else None,
        peak_bytes=timing.peak_bytes if timing else None,
        oldest_onnxruntime=oldest_runtime(profile).at_most,
    )


def _candidate_types(report: Report) -> Counter[str]:
    """By the bytes that each weight had. Only its reader tells int4 from the uint8 it is in."""
    types: Counter[str] = Counter()
    for tensor in report.weights.tensors:
        types[tensor.candidate_element] += tensor.base_bytes
    return types if report.weights.compared_fraction > 0.5 else _stored_types(report.candidate)


def _stored_types(profile: Profile) -> Counter[str]:
    return Counter({dtype_name(k): size for k, size in profile.initializer_bytes_by_dtype.items()})
