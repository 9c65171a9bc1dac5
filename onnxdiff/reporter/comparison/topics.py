"""One line on each topic of a comparison."""

from collections import Counter

from onnxdiff.differ.records import GraphDiff, Rewrite, TensorDiff, WeightsDiff
from onnxdiff.inspection.runtimes import VENDOR
from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import tables, verdict
from onnxdiff.reporter.figures import change, count
from onnxdiff.rules.portability import oldest_runtime, oldest_without, used_domains
from onnxdiff.rules.report import Report
from onnxdiff.rules.summary import Leftover, is_felt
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
    changed = sum(map(is_felt, report.contract))
    restated = sum(bool(port.changes) for port in report.contract) - changed
    ports = ", ".join(plural(number, side) for side, number in sides.items()) or "no ports"
    aside = f", {restated:,} declared in a way that callers do not notice" if restated else ""
    return f"{ports}; {changed or 'none'} changed{aside}"


def oldest_runtimes(report: Report) -> tuple[str, str]:
    return str(oldest_runtime(report.base)), str(oldest_runtime(report.candidate))


def versions(report: Report) -> str:
    """What dates the two models. An opset that no node uses is told only if it decides."""
    sides = report.base, report.candidate
    parts = [f"IR {change(*(str(profile.ir_version) for profile in sides))}"]
    unused = {"ai.onnx.ml"}.difference(*map(used_domains, sides))
    for domain, name in {"ai.onnx": "opset", "ai.onnx.ml": "ML opset"}.items():
        opsets = [str(profile.opset[domain]) for profile in sides if domain in profile.opset]
        if opsets and domain not in unused:
            parts.append(f"{name} {change(opsets[0], opsets[-1])}")
    if any(oldest_without(profile, unused) != oldest_runtime(profile) for profile in sides):
        parts.append("an unused import")
    has_vendor = any(op.startswith(VENDOR) for side in sides for op in side.needed_operators)
    is_late = has_vendor or any(profile.late_features for profile in sides)
    return ", ".join(parts) + " and the operators" * is_late


def runtime(report: Report) -> str:
    old, new = oldest_runtimes(report)
    both = " for both" if old == new else ""
    return f"onnxruntime {change(old, new)}{both}, going by {versions(report)}"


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
    """Of those that were only rounded. An epsilon that float16 lost has its own finding."""
    rounded = (tables.fidelity(tensor) for tensor in tensors if not tensor.fault)
    level = figures.decibels(min(rounded, default=None))
    return (
        f"lowest SQNR {level}" + " from rounding" * any(t.fault for t in tensors) if level else ""
    )


def leftover(left: Leftover, report: Report) -> str:
    whole = f"{figures.part(left.size_bytes, report.candidate.weight_bytes)} of the weights"
    return f"{figures.size(left.size_bytes)} ({whole}) is in {dtype_name(left.dtype)}"


def largest(left: Leftover) -> str:
    single = [tile for tile in left.tiles if tile.tensor][:2]
    return ", ".join(f"{code(t.tensor or '')} {figures.size(t.size_bytes)}" for t in single)
