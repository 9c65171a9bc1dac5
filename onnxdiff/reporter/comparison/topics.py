"""One line on each topic of a comparison."""

from collections import Counter

from onnxdiff.differ.records import GraphDiff, Rewrite, TensorDiff, WeightsDiff
from onnxdiff.inspection.runtimes import VENDOR
from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import tables, verdict
from onnxdiff.reporter.figures import change, count
from onnxdiff.rules.portability import oldest_runtime
from onnxdiff.rules.report import Report
from onnxdiff.rules.summary import Leftover
from onnxdiff.words import code, dtype_name, listing, plural


def evidence(report: Report) -> str:
    by_state: dict[str, list[str]] = {}
    for name, state, extent in verdict.evidence(report):
        by_state.setdefault(verdict.CHECKED[state], []).append(name + extent)
    return "; ".join(f"{state}: {', '.join(kinds)}" for state, kinds in by_state.items())


def witness(path: str) -> str:
    return f"inputs that show the fault are saved in {code(path)}"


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
    has_vendor = any(
        op.startswith(VENDOR) for op in base.needed_operators | candidate.needed_operators
    )
    is_late = has_vendor or base.late_features or candidate.late_features
    return ", ".join(parts) + " and the operators" * bool(is_late)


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
    kinds = (f"{r.title} [{tables.status(r)}]" for r in tables.worst_rewrites(diff))
    return listing(kinds, 3, "; ")


def notes(rewrite: Rewrite) -> list[str]:
    others = f" and {rewrite.count - 1:,} more" * (rewrite.count > 1)
    found = [
        rewrite.detail,
        rewrite.proof,
        f"These serve a rewrite that is {rewrite.status}"
        * (tables.status(rewrite) != rewrite.status),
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


def size(report: Report) -> str:
    return verdict.size_change([report])


def leftover(left: Leftover, report: Report) -> str:
    whole = f"{figures.part(left.size_bytes, report.candidate.weight_bytes)} of the weights"
    return f"{figures.size(left.size_bytes)} ({whole}) is in {dtype_name(left.dtype)}"


def largest(left: Leftover) -> str:
    single = [tile for tile in left.tiles if tile.tensor][:2]
    return ", ".join(f"{code(t.tensor or '')} {figures.size(t.size_bytes)}" for t in single)
