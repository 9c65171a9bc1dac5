"""One base against several candidates: the headline and the table to choose from."""

from collections import Counter

from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import measured, speed
from onnxdiff.reporter.document import Document, Grid, Paragraph, Section, State
from onnxdiff.reporter.figures import Figure
from onnxdiff.reporter.grids import cut, more, pruned
from onnxdiff.rules.report import Scope, Variant, VariantsReport, Verdict
from onnxdiff.runtime.records import Measure, RunResult
from onnxdiff.words import code, plural

_UNREAD = "not compared"
_SIDE_FIGURES = {
    Measure.RELATIVE_ERROR: "relative_error",
    Measure.KL_DIVERGENCE: "kl_divergence",
    Measure.TOP1_AGREEMENT: "top1_agreement",
    Measure.COSINE: "cosine",
}


def title(result: VariantsReport) -> str:
    """A narrower check cannot say that a model is ready."""
    passed = sum(row.verdict is Verdict.PASS for row in result.variants)
    is_whole = {report.scope for report in result.models.values()} == {Scope.FULL}
    claim = "ready to ship" if is_whole else "with no problem found"
    return f"{passed or 'None'} of {plural(len(result.variants), 'variant')} {claim}"


def clauses(result: VariantsReport) -> list[str]:
    rows, found = {row.name: row for row in result.variants}, []
    verdicts = Counter(row.verdict for row in result.variants)
    is_choice = verdicts[Verdict.PASS] > 1
    if result.smallest:
        size = _size(rows[result.smallest], result.baseline)
        found.append("smallest " * is_choice + f"{code(result.smallest)} at {size}")
    if result.fastest and (ratio := rows[result.fastest].latency_ratio):
        effect = "as fast as the base" if ratio == 1 else f"{speed.times(1 / ratio)} than the base"
        who = (
            "also the fastest"
            if result.fastest == result.smallest
            else f"fastest {code(result.fastest)}"
        )
        found.append(f"{who} ({effect})" if is_choice else effect)
    others = {Verdict.WARN: "to review", Verdict.FAIL: "not to ship", None: _UNREAD}
    return found + [f"{verdicts[key]:,} {text}" for key, text in others.items() if verdicts[key]]


def section(result: VariantsReport, most: int) -> Section:
    blocks: Document = [table(result, most), Paragraph(notes(result))]
    return Section("Variants", "the base, then each candidate", blocks)


def qualities(result: VariantsReport) -> tuple[Measure, dict[str, float]] | None:
    """One measure for all, so that they compare: that which judged most of the lossy variants."""
    runs = {name: report.run for name, report in result.models.items() if report.run}
    judged = Counter(run.deciding.measure for run in runs.values() if run.deciding)
    if not judged:
        return None
    measure = max(judged, key=lambda m: (m is not Measure.RELATIVE_ERROR, judged[m]))
    values = {name: _worst(run, measure) for name, run in runs.items()}
    return measure, {name: value for name, value in values.items() if value is not None}


def _worst(run: RunResult, measure: Measure) -> float | None:
    """Of the outputs that `measure` judged, or else of those that have it as a side figure."""
    outputs, field = [o for o in run.outputs if not o.members], _SIDE_FIGURES.get(measure)
    judged = [o.value for o in outputs if o.measure is measure and o.value is not None]
    values = judged or [getattr(output, field) for output in outputs if field]
    return max((value for value in values if value is not None), key=measure.loss, default=None)


def table(result: VariantsReport, most: int) -> Grid:
    """The base comes first."""
    measure, values = qualities(result) or (Measure.RELATIVE_ERROR, {})
    passes = sum(row.verdict is Verdict.PASS for row in result.variants)

    def cells(row: Variant, state: str, quality: str = "") -> list[str]:
        marks = {"smallest": result.smallest, "fastest": result.fastest} if passes > 1 else {}
        won = [mark for mark, name in marks.items() if row.verdict and name == row.name]
        return [
            code(row.name),
            state,
            code(row.cause.rule) if row.cause else ", ".join(won),
            " + ".join(row.precision),
            f"{row.oldest_onnxruntime}+" if row.oldest_onnxruntime else "",
            _size(row, result.baseline),
            quality,
            _latency(row),
            "" if row.peak_bytes is None else figures.size(row.peak_bytes),
        ]

    def candidate(row: Variant) -> list[str]:
        state = State(row.verdict) if row.verdict else State(_UNREAD, Verdict.FAIL)
        if row.name not in values and row.name in result.models:
            own = measured.quality(result.models[row.name].run)
            return cells(row, state, "{} {}".format(*own) if own else "")
        return cells(row, state, measured.figure(measure, values.get(row.name)))

    shown, rest = cut(result.variants, most)
    columns = ["Model", "Verdict", "Why", "Precision", "Runtime", "Size"]
    columns += [measure[0].upper() + measure[1:], "Latency", "Memory"]
    rows = [cells(result.baseline, State("base")), *map(candidate, shown)]
    return pruned(Grid(columns, rows, 5, more(len(rest), columns)))


def notes(result: VariantsReport) -> str:
    runs = [report.run for report in result.models.values() if report.run]
    timed = [run.performance for run in runs if run.performance]
    found = ["Runtime gives the releases of onnxruntime that load it."]
    found += [f"{speed.timed_feed(timed[0])}."] if timed and timed[0].shapes else []
    if any(row.latency_ratio for row in result.variants):
        found.append("A change of latency is from the base as timed beside that candidate.")
    if busy := sum(performance.is_unreliable for performance in timed):
        found.append(f"Timing is unreliable: the machine was busy for {busy} of {len(timed)}.")
    return " ".join(found)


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
