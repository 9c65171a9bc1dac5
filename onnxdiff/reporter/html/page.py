"""What the page shows of one pair of models, and where each finding links to."""

from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.counts import Delta
from onnxdiff.differ.records import Agreement, Rewrite, TensorDiff
from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import measured, speed, tables, topics
from onnxdiff.reporter.comparison.outline import cost, targets
from onnxdiff.reporter.document import Document, Grid
from onnxdiff.reporter.grids import cut
from onnxdiff.rules import summary, variants
from onnxdiff.rules.report import Finding, Report
from onnxdiff.runtime.records import RunResult
from onnxdiff.words import code, size

_MOST_DRAWN = 60
_MOST_LINKS = 4
_PORTS_IN_SIGHT = 10
# The sections that explain a rule or a group of rules, where that is not the group's own.
_SECTIONS = {
    "storage": ["size"],
    "weights.wasted": ["size"],
    "weights.redundant": ["size"],
    "precision": ["weights"],
    "precision.lossy": ["weights", "activations"],
    "contract.axis-frozen": ["graph"],
    "portability": ["operators"],
    "portability.runtime-raised": ["runtime"],
    "target": ["runtime"],
    "loading": ["runtime"],
}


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
            "speed": report.run and report.run.performance and "Speed",
            "size": "Size",
            "cost": report.costs and "Cost",
            "weights": topics.weights(report.weights) and "Weights",
            "activations": report.graph and report.graph.precision and "Activations",
            "graph": report.graph and "Graph",
            "operators": "Operators",
            "runtime": "Runtime",
        }
        return {key: title for key, title in found.items() if title and self.in_full}

    @cached_property
    def ports(self) -> list[PortDiff]:
        """In their own order, unless one that changed would be out of sight."""
        ports = self.report.contract
        if len(ports) > min(self.rows, _PORTS_IN_SIGHT):
            return sorted(ports, key=lambda port: not port.changes)[: self.rows]
        return ports

    @cached_property
    def changed_weights(self) -> list[TensorDiff]:
        return tables.changed_weights(self.report.weights)

    @cached_property
    def weights(self) -> Grid:
        """It also names those that it leaves out, the identical ones too."""
        grid = tables.weights(self.changed_weights, self.rows, wide=True)
        shown = {row[0] for row in grid.rows}
        rest = (tensor for tensor in self.report.weights.tensors if code(tensor.base) not in shown)
        return replace(grid, unlisted=[n for t in rest for n in (t.base, t.candidate, t.layer)])

    @cached_property
    def leftover(self) -> summary.Leftover | None:
        return summary.leftover(self.report)

    @cached_property
    def outputs_in_detail(self) -> Document:
        return list(measured.details(self.report.run, self.rows)) if self.report.run else []

    @cached_property
    def cost(self) -> Document:
        return list(cost(self.report))

    @cached_property
    def targets(self) -> Document:
        return list(targets(self.report, self.rows))

    @cached_property
    def speed(self) -> Document:
        performance = self.report.run and self.report.run.performance
        return list(speed.sections(performance, self.rows)) if performance else []

    @cached_property
    def outputs(self) -> Grid:
        run = self.report.run
        return measured.outputs(run, self.rows, wide=True) if run else Grid([], [])

    @cached_property
    def _all_rewrites(self) -> list[Rewrite]:
        """In the order of their table."""
        return tables.worst_rewrites(self.report.graph) if self.report.graph else []

    @cached_property
    def rewrites(self) -> list[Rewrite]:
        return list(cut(self._all_rewrites, min(self.rows, _MOST_DRAWN))[0])

    @property
    def statuses(self) -> list[str]:
        return list(map(tables.status, self.rewrites))

    @property
    def other_places(self) -> list[str]:
        """Of the rewrites that are not drawn."""
        return [
            name for rewrite in self._all_rewrites[len(self.rewrites) :] for name in rewrite.tensors
        ]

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
        for alias, row in zip(self.weights.aliases, self.weights.rows, strict=True):
            weights.setdefault(code(alias), weights[row[0]])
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
        """The text and id of each row or drawing that it is about, or else of its sections."""
        group = summary.group(finding)
        wanted = _SECTIONS.get(finding.rule) or _SECTIONS.get(group, [group])
        homes = [section for section in wanted if self._explains(section, finding)]
        names = list(map(code, finding.subjects))
        for section in homes:
            rows = self._rows_by_name.get(section, {})
            if found := list(dict.fromkeys(rows[name] for name in names if name in rows)):
                return {text: f"{self.prefix}{section}-{i}" for i, text in found[:_MOST_LINKS]}
        return {self.sections[home]: self.prefix + home for home in homes}

    def _explains(self, section: str, finding: Finding) -> bool:
        if section == "weights" and summary.group(finding) == "precision":
            is_lossy = any(t.agreement is not Agreement.LOSSLESS for t in self.changed_weights)
            return is_lossy and self.in_full
        return section in self.sections

    def other_subjects(self, finding: Finding) -> list[str]:
        """Those that it counts, and that neither its message nor its table names."""
        rows = cut(finding.table.rows, self.rows)[0] if finding.table else []
        named = {cell for row in rows for cell in row}
        others = (s for s in finding.subjects if s not in finding.message and code(s) not in named)
        return list(others) if finding.subjects[1:] else []

    def cards(self) -> list[Card]:
        """The figures of the first screen."""
        base, candidate, run = self.report.base, self.report.candidate, self.report.run
        totals = base.total_size_bytes, candidate.total_size_bytes
        missing = summary.missing_bytes(base) + summary.missing_bytes(candidate)
        saving = f"{size(missing)} of data missing" if missing else _growth(*totals)
        nodes = base.num_nodes, candidate.num_nodes
        runtimes = topics.oldest_runtimes(self.report)
        cards = [
            Card("Size", figures.change(*map(size, totals)), saving),
            Card("Precision", self._precision(), self._unreduced()),
            Card("Nodes", figures.change(*map(figures.count, nodes)), _growth(*nodes)),
            Card("Loads on onnxruntime", figures.change(*runtimes), topics.versions(self.report)),
        ]
        if run:
            cards.append(_quality(run))
        if run and (timed := run.performance):
            cards.append(
                Card(
                    "Prefill latency" if run.language else "Median latency",
                    speed.medians(timed),
                    speed.effect(timed),
                )
            )
        return cards

    def _precision(self) -> str:
        sides = variants.baseline("", [self.report]), variants.row("", self.report)
        return figures.change(*(" + ".join(side.precision) or "no weights" for side in sides))

    def _unreduced(self) -> str:
        candidate = self.report.candidate
        share = candidate.initializer_bytes_by_dtype.get("FLOAT", 0) / (candidate.weight_bytes or 1)
        return f"{figures.share(share)} of weight bytes are float32" if 0 < share < 0.99 else ""


def _growth(before: int, after: int) -> str:
    return "unchanged" if before == after else figures.growth(before, after)


def _quality(run: RunResult) -> Card:
    measure, value = measured.quality(run) or ("output error", "not measured")
    return Card(measure[0].upper() + measure[1:], value, measured.outcome(run))
