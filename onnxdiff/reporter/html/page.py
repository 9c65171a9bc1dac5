"""What the page shows of one pair of models, and where each finding links to."""

from functools import cached_property
from typing import NamedTuple

from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.counts import Delta
from onnxdiff.differ.records import Rewrite, TensorDiff
from onnxdiff.inspection.profile import Profile
from onnxdiff.reporter.comparison import figures, tables, topics, verdict
from onnxdiff.reporter.document import Grid
from onnxdiff.rules.report import Finding, Report
from onnxdiff.words import code, dtype_name, size

_MOST_DRAWN = 60
_MOST_LINKS = 4
_SECTIONS = {"storage": "size", "precision": "weights", "portability": "operators"}


class Card(NamedTuple):
    label: str
    value: str
    note: str


class Page:
    """`prefix` keeps ids apart when a page has several models. `rows` limits each table."""

    def __init__(self, name: str, report: Report, prefix: str, rows: int, in_full: bool) -> None:
        self.name, self.report, self.prefix = name, report, prefix
        self.rows, self.in_full = rows, in_full

    @cached_property
    def sections(self) -> dict[str, str]:
        """The title of each section that has something to show."""
        report = self.report
        found = {
            "contract": "Contract",
            "outputs": report.run and "Outputs",
            "size": "Size",
            "weights": topics.weights(report.weights) and "Weights",
            "graph": report.graph and "Graph",
            "operators": "Operators",
        }
        return {key: title for key, title in found.items() if title and self.in_full}

    @cached_property
    def ports(self) -> list[PortDiff]:
        """In their own order, unless that would cut one that changed."""
        ports = self.report.contract
        if len(ports) > self.rows:
            return sorted(ports, key=lambda port: not port.changes)[: self.rows]
        return ports

    @cached_property
    def changed_weights(self) -> list[TensorDiff]:
        return tables.changed_weights(self.report.weights)

    @cached_property
    def weights(self) -> Grid:
        return tables.weights(self.changed_weights, self.rows, wide=True)

    @cached_property
    def outputs(self) -> Grid:
        return tables.outputs(self.report.run, self.rows) if self.report.run else Grid([], [])

    @cached_property
    def rewrites(self) -> list[Rewrite]:
        """In the order of their table."""
        worst = tables.worst_rewrites(self.report.graph) if self.report.graph else []
        return list(tables.cut(worst, min(self.rows, _MOST_DRAWN))[0])

    @cached_property
    def changed_operators(self) -> list[Delta]:
        return [row for row in self.report.operators if row.change]

    @cached_property
    def operators(self) -> Grid:
        return tables.operators(self.changed_operators, self.rows)

    @cached_property
    def _rows_by_name(self) -> dict[str, dict[str, tuple[int, str]]]:
        """For each section, the row that a name belongs to, and what to call that row."""

        def first_cells(grid: Grid) -> dict[str, tuple[int, str]]:
            return {row[0]: (index, row[0]) for index, row in enumerate(grid.rows)}

        weights = first_cells(self.weights)
        for tensor in tables.worst_weights(self.changed_weights, len(self.weights.rows)):
            weights.setdefault(code(tensor.candidate), weights[code(tensor.base)])
        return {
            "contract": {code(p.name): (i, code(p.name)) for i, p in enumerate(self.ports)},
            "outputs": first_cells(self.outputs),
            "weights": weights,
            "graph": {
                code(name): (index, rewrite.title)
                for index, rewrite in reversed(list(enumerate(self.rewrites)))
                for name in (rewrite.label, rewrite.title, *rewrite.tensors[:_MOST_LINKS])
            },
            "operators": first_cells(self.operators),
        }

    def links(self, finding: Finding) -> dict[str, str]:
        """The text and id of each row or drawing that it is about, or else of its section."""
        if (home := _SECTIONS.get(group := verdict.group(finding), group)) not in self.sections:
            return {}
        names = list(map(code, finding.subjects))
        for section in (home, "graph"):
            rows = self._rows_by_name.get(section, {})
            if found := list(dict.fromkeys(rows[name] for name in names if name in rows)):
                return {text: f"{self.prefix}{section}-{i}" for i, text in found[:_MOST_LINKS]}
        return {self.sections[home]: self.prefix + home}

    def cards(self) -> list[Card]:
        """The figures of the first screen."""
        base, candidate, run = self.report.base, self.report.candidate, self.report.run
        totals = base.total_size_bytes, candidate.total_size_bytes
        nodes = base.num_nodes, candidate.num_nodes
        runtimes = topics.oldest_runtimes(self.report)
        cards = [
            Card("Size", figures.change(*map(size, totals)), _growth(*totals)),
            Card("Precision", figures.change(_dtypes(base), _dtypes(candidate)), self._unreduced()),
            Card("Nodes", figures.change(*map(figures.count, nodes)), _growth(*nodes)),
            Card("Oldest onnxruntime", figures.change(*runtimes), topics.versions(self.report)),
        ]
        if run:
            errors = [o.relative_error for o in run.outputs if o.relative_error is not None]
            error = figures.number(max(errors), ".2g") if errors else "none measured"
            cards.append(Card("Relative output error", error, verdict.outcome(run)))
        if run and run.performance:
            times, _, effect = topics.speed(run.performance).removesuffix(")").partition(" (")
            cards.append(Card("Median latency", times, effect))
        return cards

    def _unreduced(self) -> str:
        candidate = self.report.candidate
        if not candidate.weight_bytes:
            return ""
        share = candidate.initializer_bytes_by_dtype.get("FLOAT", 0) / candidate.weight_bytes
        return f"{figures.share(share)} of weight bytes are float32"


def _growth(before: int, after: int) -> str:
    return "unchanged" if before == after else figures.growth(before, after)


def _dtypes(profile: Profile) -> str:
    """Those that hold at least a tenth of the weight bytes."""
    sizes = sorted(profile.initializer_bytes_by_dtype.items(), key=lambda pair: -pair[1])
    main = [dtype_name(name) for name, count in sizes if count * 10 >= profile.weight_bytes > 0]
    return " + ".join(main) or "no weights"
