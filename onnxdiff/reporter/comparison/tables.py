"""The tables of a comparison. Each takes the most rows to show, and sums up those that it cuts."""

import sys
from collections.abc import Sequence
from heapq import nsmallest
from math import inf, isnan
from typing import TypeVar

from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.counts import Delta
from onnxdiff.differ.records import Agreement, GraphDiff, Rewrite, Status, TensorDiff, WeightsDiff
from onnxdiff.reporter.comparison import figures, verdict
from onnxdiff.reporter.comparison.figures import count, count_change, number, size, size_change
from onnxdiff.reporter.document import Grid
from onnxdiff.rules.report import DirectoryReport, Report, Table
from onnxdiff.runtime.records import Outcome, Performance, RunResult, Symptom
from onnxdiff.words import code, dtype_name

ALL = sys.maxsize - 1
AGREEMENTS = {
    Agreement.UNEXPLAINED: "unexplained",
    Agreement.EXPLAINED: "rounded by the encoding",
    Agreement.LOSSLESS: "lossless",
    Agreement.IDENTICAL: "identical",
}
_CHANGES = ["Before", "After", "Change"]
_NAMED_SYMPTOMS = set(Symptom) - {Symptom.ERROR}  # the error has a column of its own
_Row = TypeVar("_Row")


def cut(rows: Sequence[_Row], most: int) -> tuple[Sequence[_Row], Sequence[_Row]]:
    """The rows to show and the rest. A remainder never stands in for a single row."""
    return (rows, []) if len(rows) <= most + 1 else (rows[:most], rows[most:])


def _more(left_out: int, columns: Sequence[str]) -> list[list[str]]:
    return [[f"and {left_out:,} more", *[""] * (len(columns) - 1)]] if left_out else []


def _pruned(grid: Grid) -> Grid:
    """Without the columns in which no row has anything to say."""
    used = [index for index in range(len(grid.columns)) if any(row[index] for row in grid.rows)]

    def kept(row: list[str]) -> list[str]:
        return [row[index] for index in used]

    words = sum(not grid.is_numeric(index) for index in used)
    return Grid(kept(grid.columns), list(map(kept, grid.rows)), words, list(map(kept, grid.footer)))


def _summed(name: str, rows: Sequence[Delta]) -> Delta:
    before, after = sum(row.before for row in rows), sum(row.after for row in rows)
    return Delta(name, before, after, after - before)


def of_finding(table: Table, most: int) -> Grid:
    shown, rest = cut(table.rows, most)
    return Grid(table.columns, list(shown), footer=_more(len(rest), table.columns))


def ports(diffs: list[PortDiff], most: int) -> Grid:
    def row(diff: PortDiff) -> list[str]:
        names = [code(port.name) for port in (diff.base, diff.candidate) if port]
        types = [code(port.type_text) if port else "" for port in (diff.base, diff.candidate)]
        name = f"{diff.side} {figures.change(names[0], names[-1])}"
        return [name, *types, ", ".join(diff.changes)]

    shown, rest = cut(diffs, most)
    columns = ["Port", *_CHANGES]
    return _pruned(Grid(columns, list(map(row, shown)), footer=_more(len(rest), columns)))


def size_parts(report: Report) -> list[Delta]:
    """They add up to each model's total size. A trifle of other bytes counts as graph."""
    base, candidate = report.base, report.candidate
    parts = [(dtype_name(row.name), row.before, row.after) for row in report.dtypes]
    rest = [model.total_size_bytes - model.weight_bytes for model in (base, candidate)]
    other = [
        m.other_bytes * (abs(m.other_bytes) * 100 > m.total_size_bytes) for m in (base, candidate)
    ]
    parts += [("graph", rest[0] - other[0], rest[1] - other[1]), ("other", other[0], other[1])]
    return [Delta(name, old, new, new - old) for name, old, new in parts if old or new]


def sizes(report: Report, most: int) -> Grid:
    def row(part: Delta) -> list[str]:
        return [part.name, size(part.before), size(part.after), size_change(part.change)]

    parts = sorted(size_parts(report), key=lambda part: -max(part.before, part.after))
    shown, rest = cut(parts, most)
    remainder = [_summed(f"{len(rest)} smaller parts", rest)] if rest else []
    return Grid(["Bytes", *_CHANGES], list(map(row, shown)), 1, list(map(row, remainder)))


def operators(deltas: list[Delta], most: int) -> Grid:
    def row(name: str, delta: Delta) -> list[str]:
        return [name, count(delta.before), count(delta.after), count_change(delta.change)]

    shown, rest = cut(deltas, most)
    footer = [row(f"and {len(rest):,} more", _summed("", rest))] if rest else []
    return Grid(["Operator", *_CHANGES], [row(code(d.name), d) for d in shown], 1, footer)


def worst_rewrites(graph: GraphDiff) -> list[Rewrite]:
    rank = {status: -index for index, status in enumerate(Status)}
    return sorted(
        graph.rewrites, key=lambda r: (rank[r.status], r.is_summary, -r.removed - r.added)
    )


def rewrites(graph: GraphDiff, most: int) -> Grid:
    """The last two columns add up to the nodes that were removed and added."""

    def row(name: str, group: Sequence[Rewrite]) -> list[str]:
        statuses = ", ".join(dict.fromkeys(rewrite.status for rewrite in group))
        removed, added = sum(r.removed for r in group), sum(r.added for r in group)
        return [name, statuses, count(removed), count(added)]

    shown, rest = cut(worst_rewrites(graph), most)
    footer = [row(f"and {len(rest):,} more kinds", rest)] if rest else []
    rows = [row(rewrite.title, [rewrite]) for rewrite in shown]
    return Grid(["Rewrite", "Status", "Removed", "Added"], rows, 2, footer)


def activations(graph: GraphDiff, most: int) -> Grid:
    shown, rest = cut(graph.precision, most)
    rows = [[f"{p.before} -> {p.after}", p.detail or "", count(p.count)] for p in shown]
    footer = [[f"and {len(rest):,} more", "", count(sum(p.count for p in rest))]] if rest else []
    return _pruned(Grid(["Activations", "Detail", "Tensors"], rows, 2, footer))


def changed_weights(weights: WeightsDiff) -> list[TensorDiff]:
    return [t for t in weights.tensors if t.agreement is not Agreement.IDENTICAL or t.fault]


def fidelity(tensor: TensorDiff) -> float:
    """Its SQNR, where a weight that is beyond measuring, such as NaN, is the worst."""
    if tensor.sqnr_db is None or isnan(tensor.sqnr_db):
        return -inf if tensor.fault else inf
    return tensor.sqnr_db


def worst_weights(tensors: list[TensorDiff], most: int) -> list[TensorDiff]:
    def rank(tensor: TensorDiff) -> tuple[bool, bool, float]:
        return tensor.agreement is not Agreement.UNEXPLAINED, not tensor.fault, fidelity(tensor)

    return nsmallest(most, tensors, key=rank)


def weights(tensors: list[TensorDiff], most: int, wide: bool = False) -> Grid:
    def row(tensor: TensorDiff) -> list[str]:
        encoding = figures.change(tensor.base_encoding, tensor.candidate_encoding)
        relation = f", {tensor.relation}" if tensor.relation else ""
        cause = tensor.cause or tensor.fault or AGREEMENTS[tensor.agreement]
        cells = [
            code(tensor.base),
            encoding + relation,
            cause,
            figures.decibels(tensor.sqnr_db),
        ]
        if wide:
            cells.insert(1, code(tensor.layer))
            cells += [number(tensor.max_error, ".2g"), size(tensor.candidate_bytes)]
        return cells

    columns = ["Weight", "Encoding", "Difference", "SQNR"]
    if wide:
        columns = [columns[0], "Layer", *columns[1:], "Max error", "Size"]
    rows = list(map(row, worst_weights(tensors, len(cut(tensors, most)[0]))))
    return Grid(columns, rows, columns.index("SQNR"), _more(len(tensors) - len(rows), columns))


def not_compared(weights: WeightsDiff, most: int) -> Grid:
    shown, rest = cut(sorted(weights.not_compared, key=lambda note: -note.size_bytes), most)
    rows = [[code(note.name), note.note, size(note.size_bytes)] for note in shown]
    left_out = size(sum(note.size_bytes for note in rest))
    footer = [[f"and {len(rest):,} more", "", left_out]] if rest else []
    return Grid(["Not compared", "Why", "Size"], rows, 2, footer)


def outputs(run: RunResult, most: int) -> Grid:
    rank = {outcome: -index for index, outcome in enumerate(Outcome)}
    worst = sorted(run.outputs, key=lambda o: (rank[o.outcome], -(o.relative_error or 0)))
    shown, rest = cut(worst, most)
    rows = [
        [
            code(output.name),
            output.outcome + (f" ({output.symptom})" if output.symptom in _NAMED_SYMPTOMS else ""),
            number(output.relative_error, ".2g"),
            number(output.max_error, ".2g"),
            number(output.cosine, ".4f"),
            number(output.top1_agreement, ".1%"),
            number(output.noise or None, ".2g"),
        ]
        for output in shown
    ]
    columns = ["Output", "Result", "Relative error", "Max error", "Cosine", "Top-1", "Base's noise"]
    return _pruned(Grid(columns, rows, 2, _more(len(rest), columns)))


def layers(run: RunResult, most: int) -> Grid:
    shown, rest = cut(sorted(run.layers, key=lambda layer: layer.blame, reverse=True), most)
    rows = [
        [
            code(x.node or x.tensor),
            code(x.op),
            *map(number, (x.output_error, x.added_error, x.relative_error)),
        ]
        for x in shown
    ]
    columns = ["Node", "Operator", "Output error from it", "Error added", "Relative error"]
    return _pruned(Grid(columns, rows, 2, _more(len(rest), columns)))


def timings(performance: Performance) -> Grid:
    old, new = performance.base, performance.candidate
    times = {
        "median latency": (old.median_ms, new.median_ms),
        "95th percentile": (old.p95_ms, new.p95_ms),
        "load time": (old.load_ms, new.load_ms),
    }
    rows = [[name, *map(figures.duration, t), figures.growth(*t)] for name, t in times.items()]
    if old.peak_bytes and new.peak_bytes:
        peaks = old.peak_bytes, new.peak_bytes
        rows.append(["peak memory", *map(size, peaks), figures.growth(*peaks)])
    return Grid(["Measure", *_CHANGES], rows, 1)


def models(result: DirectoryReport, most: int) -> Grid:
    def row(name: str, report: Report) -> list[str]:
        return [code(name), report.verdict, ", ".join(verdict.clauses(report))]

    shown, rest = cut(list(verdict.pairs(result).items()), most)
    verdicts = ", ".join(dict.fromkeys(report.verdict for _, report in rest))
    footer = [[f"and {len(rest):,} more", verdicts, ""]] if rest else []
    return Grid(["Model", "Verdict", "Summary"], [row(*model) for model in shown], None, footer)
