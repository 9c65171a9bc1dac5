"""One base against several candidates: the headline and the table to choose from."""

from collections import Counter

from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import measured, speed
from onnxdiff.reporter.document import Document, Grid, Paragraph, Section, State
from onnxdiff.reporter.figures import Figure
from onnxdiff.reporter.grids import cut, more, pruned
from onnxdiff.rules.report import Scope, Variant, VariantsReport, Verdict
from onnxdiff.words import code, plural

_UNREAD = "not compared"


def title(result: VariantsReport) -> str:
    """A narrower check cannot say that a model is ready."""
    passed = sum(row.verdict is Verdict.PASS for row in result.variants)
    is_whole = {report.scope for report in result.models.values()} == {Scope.FULL}
    claim = "ready to ship" if is_whole else "with no problem found"
    return f"{passed or 'None'} of {plural(len(result.variants), 'variant')} {claim}"


def clauses(result: VariantsReport) -> list[str]:
    rows, found = {row.name: row for row in result.variants}, []
    if result.smallest:
        size = _size(rows[result.smallest], result.baseline)
        found.append(f"smallest {code(result.smallest)} at {size}")
    if result.fastest and (ratio := rows[result.fastest].latency_ratio):
        effect = "as fast as the base" if ratio == 1 else f"{speed.times(1 / ratio)} than the base"
        found.append(f"fastest {code(result.fastest)} ({effect})")
    verdicts = Counter(row.verdict for row in result.variants)
    others = {Verdict.WARN: "to review", Verdict.FAIL: "not to ship", None: _UNREAD}
    return found + [f"{verdicts[key]:,} {text}" for key, text in others.items() if verdicts[key]]


def section(result: VariantsReport, most: int) -> Section:
    blocks: Document = [table(result, most), *map(Paragraph, notes(result))]
    return Section("Variants", "the base, then each candidate", blocks)


def table(result: VariantsReport, most: int) -> Grid:
    """The base comes first. Where all share a measure of quality, it heads the column."""
    qualities = {name: measured.quality(report.run) for name, report in result.models.items()}
    measures = {quality[0] for quality in qualities.values() if quality}

    def cells(row: Variant, state: str, quality: str = "") -> list[str]:
        marks = {"smallest": result.smallest, "fastest": result.fastest}
        won = [mark for mark, name in marks.items() if row.verdict and name == row.name]
        return [
            code(row.name),
            state,
            code(row.cause.rule) if row.cause else " and ".join(won),
            " + ".join(row.precision),
            row.oldest_onnxruntime or "",
            _size(row, result.baseline),
            quality,
            _latency(row),
            "" if row.peak_bytes is None else figures.size(row.peak_bytes),
        ]

    def candidate(row: Variant) -> list[str]:
        state = State(row.verdict) if row.verdict else State(_UNREAD, Verdict.FAIL)
        if not (quality := qualities.get(row.name)):
            return cells(row, state)
        measure, value = quality
        return cells(
            row, state, Figure(f"{measure} {value}", value.value) if measures - {measure} else value
        )

    shown, rest = cut(result.variants, most)
    heading = next(iter(measures)) if len(measures) == 1 else "quality"
    columns = ["Model", "Verdict", "Why", "Precision", "Oldest runtime", "Size"]
    columns += [heading[0].upper() + heading[1:], "Latency", "Memory"]
    rows = [cells(result.baseline, State("base")), *map(candidate, shown)]
    return pruned(Grid(columns, rows, 5, more(len(rest), columns)))


def notes(result: VariantsReport) -> list[str]:
    runs = [report.run for report in result.models.values() if report.run]
    timed = [run.performance for run in runs if run.performance]
    found = [f"{speed.timed_feed(timed[0])}."] if timed and timed[0].shapes else []
    if timed:
        found.append("A change of latency is from the base as timed beside that candidate.")
    if busy := sum(performance.is_unreliable for performance in timed):
        found.append(f"Timing is unreliable: the machine was busy for {busy} of {len(timed)}.")
    return [" ".join(found)] if found else []


def _size(row: Variant, base: Variant) -> str:
    if row.size_bytes is None:
        return ""
    change = "" if row is base else f" ({figures.growth(base.size_bytes or 0, row.size_bytes)})"
    return Figure(figures.size(row.size_bytes) + change, row.size_bytes)


def _latency(row: Variant) -> str:
    if row.latency_ms is None:
        return ""
    ratio = row.latency_ratio
    change = "" if ratio is None else " (same)" if ratio == 1 else f" ({figures.growth(1, ratio)})"
    return Figure(figures.duration(row.latency_ms) + change, row.latency_ms)
