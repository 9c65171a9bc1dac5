"""The tables of a comparison. Each takes the most rows to show, and sums up those that it cuts."""

from collections.abc import Sequence
from heapq import nsmallest
from math import inf, isnan

from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.counts import Delta
from onnxdiff.differ.records import Agreement, GraphDiff, Rewrite, Status, TensorDiff, WeightsDiff
from onnxdiff.differ.tiles import Tile
from onnxdiff.inspection.profile import Profile
from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import verdict
from onnxdiff.reporter.document import Grid, State
from onnxdiff.reporter.figures import count, count_change, number, size, size_change
from onnxdiff.reporter.grids import CHANGES, cut, more, pruned
from onnxdiff.rules.report import DirectoryReport, Report, Table
from onnxdiff.words import code, dtype_name, plural

AGREEMENTS = {
    Agreement.UNEXPLAINED: "unexplained",
    Agreement.EXPLAINED: "rounded by the encoding",
    Agreement.LOSSLESS: "lossless",
    Agreement.IDENTICAL: "identical",
}


def _summed(name: str, rows: Sequence[Delta]) -> Delta:
    before, after = sum(row.before for row in rows), sum(row.after for row in rows)
    return Delta(name, before, after, after - before)


def of_finding(table: Table, most: int) -> Grid:
    shown, rest = cut(table.rows, most)
    return Grid(table.columns, list(shown), footer=more(len(rest), table.columns))


def ports(diffs: list[PortDiff], most: int) -> Grid:
    def row(diff: PortDiff) -> list[str]:
        names = [code(port.name) for port in (diff.base, diff.candidate) if port]
        types = [code(port.type_text) if port else "" for port in (diff.base, diff.candidate)]
        name = f"{diff.side} {figures.change(names[0], names[-1])}"
        return [name, *types, ", ".join(diff.changes)]

    shown, rest = cut(diffs, most)
    columns = ["Port", *CHANGES]
    return pruned(Grid(columns, list(map(row, shown)), footer=more(len(rest), columns)))


def size_parts(report: Report) -> list[Delta]:
    """They add up to each model's size, unless its files hold less than its tensors declare."""

    def beside_tensors(model: Profile) -> tuple[int, int]:
        """The graph and the other bytes. A trifle of those counts as graph."""
        rest = model.total_size_bytes - model.weight_bytes
        if abs(model.other_bytes) * 100 > model.total_size_bytes or rest < 0:
            return model.graph_bytes, max(model.other_bytes, 0)
        return rest, 0

    parts = [(dtype_name(row.name), row.before, row.after) for row in report.dtypes]
    sides = beside_tensors(report.base), beside_tensors(report.candidate)
    parts += zip(["graph", "other"], *sides, strict=True)
    return [Delta(name, old, new, new - old) for name, old, new in parts if old or new]


def tensors(tiles: list[Tile], whole: int, most: int) -> Grid:
    """The largest one by one, then a row for all the rest. Shares are of `whole`."""

    def sized(size_bytes: int) -> list[str]:
        return [size(size_bytes), figures.part(size_bytes, whole)]

    single = [tile for tile in tiles if tile.tensor]
    shown, rest = single[:most], [*single[most:], *(tile for tile in tiles if not tile.tensor)]
    rows = [
        [code(t.tensor or ""), _beyond_name(t), dtype_name(t.dtype), *sized(t.size_bytes)]
        for t in shown
    ]
    others = plural(sum(tile.count for tile in rest), "smaller tensor")
    footer = [[others, "", "", *sized(sum(tile.size_bytes for tile in rest))]] if rest else []
    return pruned(Grid(["Tensor", "In", "Type", "Size", "Share"], rows, 3, footer))


def _beyond_name(tile: Tile) -> str:
    """Its place, unless its own name tells it."""
    is_told = not place(tile) or bool(tile.module and (tile.tensor or "").startswith(tile.module))
    return "" if is_told else code(place(tile))


def place(tile: Tile) -> str:
    return ".".join(filter(None, [tile.module, tile.layer]))


def sizes(report: Report, most: int) -> Grid:
    def row(part: Delta) -> list[str]:
        return [part.name, size(part.before), size(part.after), size_change(part.change)]

    parts = sorted(size_parts(report), key=lambda part: -max(part.before, part.after))
    shown, rest = cut(parts, most)
    remainder = [_summed(f"{len(rest)} smaller parts", rest)] if rest else []
    return Grid(["Bytes", *CHANGES], list(map(row, shown)), 1, list(map(row, remainder)))


def operators(deltas: list[Delta], most: int) -> Grid:
    def row(name: str, delta: Delta) -> list[str]:
        return [name, count(delta.before), count(delta.after), count_change(delta.change)]

    shown, rest = cut(deltas, most)
    footer = [row(f"and {len(rest):,} more", _summed("", rest))] if rest else []
    rows = [row(code(delta.name), delta) for delta in shown]
    return Grid(["Operator", *CHANGES], rows, 1, footer, unlisted=[delta.name for delta in rest])


def status(rewrite: Rewrite) -> str:
    """Loose nodes that serve a doubtful rewrite add no doubt, and no finding counts them."""
    is_sound = rewrite.status in (Status.EQUIVALENT, Status.REENCODED)
    return "supporting" if rewrite.is_summary and not is_sound else rewrite.status


def worst_rewrites(graph: GraphDiff) -> list[Rewrite]:
    rank = {status: -index for index, status in enumerate(Status)}
    return sorted(
        graph.rewrites, key=lambda r: (rank[r.status], r.is_summary, -r.removed - r.added)
    )


def rewrites(graph: GraphDiff, most: int) -> Grid:
    """The last two columns add up to the nodes that were removed and added."""

    def row(name: str, group: Sequence[Rewrite]) -> list[str]:
        statuses = ", ".join(dict.fromkeys(map(status, group)))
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
    named = [name for change in graph.precision for name in change.tensors]
    return pruned(Grid(["Activations", "Detail", "Tensors"], rows, 2, footer, unlisted=named))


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
        cells = [code(tensor.base), encoding + relation, cause, figures.decibels(tensor.sqnr_db)]
        if wide:
            cells.insert(1, code(tensor.layer))
            error = None if tensor.fault and not tensor.max_error else tensor.max_error
            cells += [number(error, ".2g"), size(tensor.candidate_bytes)]
        return cells

    columns = ["Weight", "Encoding", "Difference", "SQNR"]
    if wide:
        columns = [columns[0], "Layer", *columns[1:], "Max error", "Size"]
    shown = worst_weights(tensors, len(cut(tensors, most)[0]))
    footer, aliases = more(len(tensors) - len(shown), columns), [t.candidate for t in shown]
    return Grid(columns, list(map(row, shown)), columns.index("SQNR"), footer, aliases)


def not_compared(weights: WeightsDiff, most: int) -> Grid:
    shown, rest = cut(sorted(weights.not_compared, key=lambda note: -note.size_bytes), most)
    rows = [[code(note.name), note.note, size(note.size_bytes)] for note in shown]
    left_out = size(sum(note.size_bytes for note in rest))
    footer = [[f"and {len(rest):,} more", "", left_out]] if rest else []
    unlisted = [note.name for note in rest]
    return Grid(["Not compared", "Why", "Size"], rows, 2, footer, unlisted=unlisted)


def models(result: DirectoryReport, most: int) -> Grid:
    def row(name: str, report: Report) -> list[str]:
        return [code(name), State(report.verdict), ", ".join(verdict.clauses(report))]

    shown, rest = cut(list(verdict.pairs(result).items()), most)
    verdicts = ", ".join(dict.fromkeys(report.verdict for _, report in rest))
    footer = [[f"and {len(rest):,} more", verdicts, ""]] if rest else []
    return Grid(["Model", "Verdict", "Summary"], [row(*model) for model in shown], None, footer)
