"""A comparison as a Document: what it says, and in which order."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from onnxdiff.differ.records import Agreement
from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import next_step, tables, topics, verdict
from onnxdiff.reporter.document import Details, Document, Grid, Heading, Listing, Paragraph, Section
from onnxdiff.reporter.grids import ALL, cut
from onnxdiff.rules import summary
from onnxdiff.rules.report import (
    DirectoryReport,
    Finding,
    Report,
    Severity,
    VariantsReport,
    Verdict,
)
from onnxdiff.runtime.records import RunResult
from onnxdiff.words import code, plural

_LIST_PER_ROW = 1000  # characters: a format with room for more rows has room for a longer list
_ROWS_AMONG_MANY = 5


def outline(result: verdict.Result, rows: int, findings: int) -> Document:
    """`rows` and `findings` are the most to show in one table and for one model."""
    document: Document = [
        Heading(verdict.headline(result), verdict.colour(result)),
        Paragraph(verdict.byline(result)),
    ]
    if isinstance(result, VariantsReport):
        from onnxdiff.reporter.comparison import variants

        document.append(variants.section(result, max(findings, 50)))
    document += _findings(result.findings, rows, findings)
    if isinstance(result, Report):
        document += facts(result, rows)
    else:
        document += _models(result, rows, findings)
    return document + ([command] if (command := next_step.command(result)) else [])


def _findings(findings: list[Finding], rows: int, most: int) -> Document:
    notes = [finding for finding in findings if verdict.tone(finding) == Severity.INFO]
    others = [finding for finding in findings if verdict.tone(finding) != Severity.INFO]

    def listed(group: list[Finding]) -> Document:
        shown, rest = cut(group, most)
        more = [Paragraph(f"Not shown: {verdict.tally(rest)}.")] if rest else []
        return [*(_finding(finding, shown, rows) for finding in shown), *more]

    return listed(others) + [Details(verdict.tally(notes), listed(notes), brief=True)] * bool(notes)


def _finding(finding: Finding, among: Sequence[Finding], rows: int) -> Section:
    text, tone = f"{finding.message} ({code(finding.rule)})", verdict.tone(finding)
    finding = verdict.without_repeats(finding, among)
    return Section(tone, text, support(finding, rows), tone, verdict.advice(finding))


def support(finding: Finding, rows: int) -> Document:
    """Its nodes to paste and its table. The list of a finding that does not count is folded."""
    blocks: Document = []
    if finding.nodes:
        nodes = f"{plural(len(finding.nodes), 'node')} to keep in full precision"
        listing = Listing(nodes, finding.nodes)
        if len(listing.line) > rows * _LIST_PER_ROW:
            blocks.append(Paragraph(f"The JSON report lists the {nodes}."))
        else:
            blocks.append(listing)
        if not summary.counts(finding):
            blocks = [Details("Nodes as a Python list", blocks)]
    if table := finding.table:
        blocks.append(Details(f"By {table.columns[0].lower()}", [tables.of_finding(table, rows)]))
    return blocks


def _section(label: str, text: str, grid: Grid, folded: bool = True, gist: str = "") -> Section:
    return Section(label, text, [grid] if grid.rows else [], folded=folded, gist=gist)


def _changes(grid: Grid) -> str:
    """The first rows of a table whose last column is a change."""
    return ", ".join(f"{row[0]} {row[-1]}" for row in grid.rows[:3] if row[-1] != "0")


def facts(report: Report, rows: int) -> Iterator[Section]:
    """Everything that comes after the findings."""
    yield Section("Evidence", topics.evidence(report))
    if report.saved_witness:
        yield Section("Witness", topics.witness(report.saved_witness))
    producers = [code(side.producer or "unknown") for side in (report.base, report.candidate)]
    made = Details("Producer", [Paragraph(figures.change(*producers))])
    yield Section("Runtime", topics.runtime(report), [made] * (producers[0] != producers[1]))
    yield from targets(report, rows)
    felt = tables.ports(list(filter(summary.is_felt, report.contract)), rows)
    others = [port for port in report.contract if not summary.is_felt(port)]
    others.sort(key=lambda port: not port.changes)
    section = _section("Contract", topics.contract(report), felt, folded=not felt.rows)
    yield _with(section, "The same to callers", tables.ports(others, rows))
    if report.run:
        yield from _run(report.run, rows)
    totals = report.base.total_size_bytes, report.candidate.total_size_bytes
    size = verdict.size_change([report])
    if any(abs(part.change) * 100 > max(totals) for part in tables.size_parts(report)):
        parts = tables.sizes(report, max(rows - 1, 1))
        yield _section("Size", size, parts, folded=False, gist=_changes(parts))
    else:
        yield _with(
            Section("Size", size, folded=True), "Bytes by dtype", tables.sizes(report, rows)
        )
    if left := summary.leftover(report):
        largest = tables.tensors(left.tiles, report.candidate.weight_bytes, max(rows // 2, 1))
        yield _section("Left", topics.leftover(left, report), largest, gist=topics.largest(left))
    yield from cost(report)
    changed = tables.operators([row for row in report.operators if row.change], rows)
    same = tables.operators([row for row in report.operators if not row.change], rows)
    section = _section("Operators", topics.operators(report), changed, gist=_changes(changed))
    yield _with(section, "Unchanged", same)
    if graph := report.graph:
        kinds = tables.rewrites(graph, rows)
        section = _section("Graph", topics.graph(graph), kinds, gist=topics.rewrites(graph))
        yield _with(section, "Activations that changed precision", tables.activations(graph, rows))
    if agreements := topics.weights(report.weights):
        differing = tables.changed_weights(report.weights)
        lossy = [t for t in differing if t.agreement is not Agreement.LOSSLESS or t.fault]
        worst = tables.weights(lossy, rows // 2)
        section = _section("Weights", agreements, worst, gist=topics.lowest_sqnr(lossy))
        yield _with(section, "Not compared", tables.not_compared(report.weights, rows))


def targets(report: Report, rows: int) -> Iterator[Section]:
    if report.targets:
        from onnxdiff.reporter.comparison.targets import section

        yield section(report.targets, rows)


def cost(report: Report) -> Iterator[Section]:
    if report.costs:
        from onnxdiff.reporter import costs

        base, candidate = report.costs.base, report.costs.candidate
        yield costs.of_both(base, candidate) if base else costs.of_candidate(candidate)


def _with(section: Section, summary: str, grid: Grid) -> Section:
    """Adds a table that is shown only on request."""
    extra = [Details(summary, [grid])] if grid.rows else []
    return replace(section, blocks=[*section.blocks, *extra])


def _run(run: RunResult, rows: int) -> Iterator[Section]:
    from onnxdiff.reporter.comparison import measured, speed

    yield _section("Outputs", measured.conditions(run), measured.outputs(run, rows), folded=False)
    yield from measured.details(run, rows)
    if run.layers:
        section = Section("Drift", measured.drift(run), folded=True)
        yield _with(section, "Error added", measured.layers(run, rows))
    if run.performance:
        yield from speed.sections(run.performance, rows)


def _models(result: DirectoryReport, rows: int, findings: int) -> Document:
    if not result.models:
        return []
    document: Document = []
    if not isinstance(result, VariantsReport):
        grid = tables.models(result, max(findings, 50))
        document.append(Section("Models", "the worst first", [grid]))
    for name, report in verdict.pairs(result).items():
        heading = Heading(f"{code(name)}: {verdict.headline(report)}", report.verdict)
        reasons, rest = (
            _findings(report.findings, rows, findings),
            list(facts(report, rows if rows == ALL else min(rows, _ROWS_AMONG_MANY))),
        )
        if report.verdict is Verdict.PASS and not any(f.waiver for f in report.findings):
            document.append(Details(heading.text, [*reasons, *rest]))
        else:
            evidence, *rest = rest
            document += [heading, *reasons, evidence, Details(f"More on {code(name)}", [*rest])]
    return document
