"""Sums the groups up. Every added or removed node is on exactly one line."""

from collections.abc import Hashable

from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.ledger.groups import SEVERITY, Group, Ledger
from onnxdiff.differ.ledger.lines import line_for, loose_lines, sketch_of
from onnxdiff.differ.records import GraphDiff, Rewrite
from onnxdiff.differ.regions.region import Region
from onnxdiff.ir.graph import Op


def account(match: Correspondence, regions: list[Region], reencoded: set[Op]) -> GraphDiff:
    """`reencoded` are the base's kept ops whose weights or activations changed precision."""
    ledger = Ledger(match, regions, reencoded)
    result = GraphDiff(kept=ledger.plainly_kept, changed=ledger.plainly_changed)
    lines: dict[Hashable, Rewrite] = {}
    for group in dict.fromkeys(ledger.groups.values()) | dict.fromkeys(ledger.nodeless):
        line = line_for(group)
        if not line.removed and not line.added:
            result.kept += len(group.nodes[0])
            result.changed += len(group.nodes[0]) * bool(group.regions or group.is_reencoded)
        if line.removed or line.added or group.regions:
            _tally(lines, line, group)
    rewrites = sorted(
        lines.values(), key=lambda r: (-SEVERITY.index(r.status), -r.removed - r.added)
    )
    for kind, (old, new) in ledger.loose_nodes().items():
        result.kept += (old & new).total()
        rewrites += loose_lines(
            kind, old - new, new - old, ledger.loose_status.get(kind), bool(reencoded)
        )
    result.rewrites = rewrites
    result.removed = sum(line.removed for line in rewrites)
    result.added = sum(line.added for line in rewrites)
    return result


def _tally(lines: dict[Hashable, Rewrite], line: Rewrite, group: Group) -> None:
    known = lines.setdefault((line.label, line.status, bool(line.proof), line.conditional), line)
    if known is line:
        line.before, line.after = (sketch_of(side) for side in group.nodes)
    else:
        known.count += 1
        known.removed += line.removed
        known.added += line.added
        known.tensors += line.tensors
        if (line.error or 0) > (known.error or 0):
            known.error, known.detail = line.error, line.detail
