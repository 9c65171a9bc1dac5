"""One line on each topic of a comparison."""

from collections import Counter

from onnxdiff.differ.records import GraphDiff, Rewrite, TensorDiff, WeightsDiff
from onnxdiff.inspection.runtimes import vendor_releases
from onnxdiff.reporter.comparison import figures, tables, verdict
from onnxdiff.reporter.comparison.figures import change, count
from onnxdiff.rules.portability import oldest_runtime
from onnxdiff.rules.report import Report
from onnxdiff.runtime.records import Performance, RunResult
from onnxdiff.words import code, listing, names, plural


def evidence(report: Report) -> str:
    by_state: dict[str, list[str]] = {}
    for name, _, text in verdict.evidence(report):
        state, _, extent = text.partition(" (")
        by_state.setdefault(state, []).append(f"{name} ({extent}" if extent else name)
    return "; ".join(f"{state}: {', '.join(kinds)}" for state, kinds in by_state.items())


def contract(report: Report) -> str:
    sides = Counter(port.side for port in report.contract)
    changed = sum(bool(port.changes) for port in report.contract)
    ports = ", ".join(plural(number, side) for side, number in sides.items()) or "no ports"
    return f"{ports}; {changed or 'none'} changed"


def oldest_runtimes(report: Report) -> tuple[str, str]:
    return str(oldest_runtime(report.base)), str(oldest_runtime(report.candidate))


def versions(report: Report) -> str:
    base, candidate = report.base, report.candidate
    parts = [f"IR {change(str(base.ir_version), str(candidate.ir_version))}"]
    for domain, name in {"ai.onnx": "opset", "ai.onnx.ml": "ML opset"}.items():
        if domain in base.opset or domain in candidate.opset:
            opsets = (str(profile.opset.get(domain, "none")) for profile in (base, candidate))
            parts.append(f"{name} {change(*opsets)}")
    has_vendor = vendor_releases(base.needed_operators | candidate.needed_operators)
    return ", ".join(parts + ["vendor operators"] * bool(has_vendor))


def runtime(report: Report) -> str:
    old, new = oldest_runtimes(report)
    both = " for both" if old == new else ""
    return f"oldest onnxruntime {change(old, new)}{both}, going by {versions(report)}"


def operators(report: Report) -> str:
    changed = sum(bool(row.change) for row in report.operators)
    nodes = change(count(report.base.num_nodes), count(report.candidate.num_nodes))
    kinds = plural(len(report.operators), "operator count")
    return f"{nodes} {'node' if nodes == '1' else 'nodes'}; {changed or 'none'} of {kinds} changed"


def graph(diff: GraphDiff) -> str:
    changed = f" ({diff.changed:,} of them changed)" if diff.changed else ""
    return (
        f"{plural(diff.kept, 'node')} kept{changed}, {diff.removed:,} removed, {diff.added:,} added"
    )


def rewrites(diff: GraphDiff) -> str:
    """The worst kinds. Those that are left out are no worse than the last."""
    return listing((f"{r.title} [{r.status}]" for r in tables.worst_rewrites(diff)), 3, "; ")


def notes(rewrite: Rewrite) -> list[str]:
    others = f" and {rewrite.count - 1:,} more" * (rewrite.count > 1)
    found = [
        rewrite.detail,
        rewrite.proof,
        f"Largest relative error on the probes: {rewrite.error:.2g}" if rewrite.error else "",
        "Inside a branch or a loop, which a run may not enter" * rewrite.conditional,
        f"At {code(rewrite.tensors[0])}{others}" if rewrite.tensors else "",
    ]
    return [note for note in found if note]


def weights(diff: WeightsDiff) -> str:
    found = Counter([tensor.agreement for tensor in diff.tensors])
    parts = [f"{found[kind]:,} {text}" for kind, text in tables.AGREEMENTS.items() if found[kind]]
    parts += [f"{len(diff.not_compared):,} not compared"] if diff.not_compared else []
    return ", ".join(parts)


def lowest_sqnr(tensors: list[TensorDiff]) -> str:
    level = figures.decibels(min(map(tables.fidelity, tensors), default=None))
    return f"lowest SQNR {level}" if level else ""


def conditions(run: RunResult) -> str:
    where = f"onnxruntime {run.onnxruntime}, {run.provider.removesuffix('ExecutionProvider')}"
    if failure := run.base_failure or run.candidate_failure:
        return f"{verdict.outcome(run)} on {where}: {failure}"
    feeds = plural(run.feeds, "synthetic feed" if run.synthetic_inputs else "real feed")
    parts = [f"{feeds} on {where}", f"tolerance {run.tolerance:g} ({run.precision})"]
    if run.input_ranges:
        ranges = run.input_ranges.items()
        parts.append(listing(f"{code(n)} drawn from [{a:.3g}, {b:.3g}]" for n, (a, b) in ranges))
    if run.unmeasured:
        parts.append(f"not measured: {names(run.unmeasured)}")
    if overflow := run.float16_overflow:
        where = f" at {code(overflow.tensors[0])}" if overflow.tensors else ""
        parts.append(
            "float16 overflow not ruled out" if overflow.failure else f"float16 overflows{where}"
        )
    return "; ".join(parts)


def drift(run: RunResult) -> str:
    first = (
        f"; the first to diverge is {code(run.first_divergence)}" if run.first_divergence else ""
    )
    return f"{plural(len(run.layers), 'activation')} measured{first}"


def timed_feed(performance: Performance) -> str:
    feed = listing(f"{code(name)} {shape}" for name, shape in performance.shapes.items())
    return f"Timed with {feed}" if feed else "Latency and memory"


def speed(performance: Performance) -> str:
    times = performance.base.median_ms, performance.candidate.median_ms
    effect = "within noise" if performance.within_noise else figures.growth(*times)
    return f"{' -> '.join(map(figures.duration, times))} ({effect})"
