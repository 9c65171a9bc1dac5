"""Sorts the nodes of both models into groups that stand for each other."""

from collections import Counter, defaultdict

import msgspec

from onnxdiff.differ.alignment.correspondence import Correspondence, Why
from onnxdiff.differ.records import Status
from onnxdiff.differ.regions.region import Region
from onnxdiff.inspection.graph import Node
from onnxdiff.ir.graph import FlatGraph, Op, Origin

SEVERITY = list(Status)

# Nodes that leave no op in the normal graph, by operator.
_TRANSPARENT = {
    **dict.fromkeys(["Identity", "Dropout"], "no-op"),
    **dict.fromkeys(["Cast", "CastLike"], "Cast"),
    **dict.fromkeys(
        ["QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"], "quantization"
    ),
    "Constant": "Constant",
}


class Group(msgspec.Struct, eq=False):
    """Nodes of both models that stand for each other."""

    nodes: tuple[dict[Node, int], dict[Node, int]]  # and the place of each in dataflow order
    regions: list[Region] = []
    is_reencoded: bool = False
    place: str = ""
    reader: str = ""  # the operator whose operand changed, if no node did


class Ledger:
    def __init__(self, match: Correspondence, regions: list[Region], reencoded: set[Op]) -> None:
        self.groups: dict[Node, Group] = {}
        self.nodeless: list[Group] = []
        self.loose_status: dict[str, Status] = {}
        self._readers_of = match.readers_of
        self._graphs = match.base, match.candidate
        clamps = (next(iter(edit.replaced)) for edit in match.edits if edit.why is Why.CLAMP)
        self._loose: dict[Node, str] = {node: "clamp" for op in clamps for node in op.sources}
        plain = []
        for op in match.base.ops:
            if (other := match.ops.get(op)) and op.sources:
                old, new = op.sources, other.sources
                if len(old) == 1 == len(new) and old[0].op == new[0].op:
                    plain.append((op, other))
                else:
                    self._join([op], [other], None).is_reencoded |= op in reencoded
        self._add_regions(match, regions)
        self._kept = self._add_plain(plain, reencoded)
        self.plainly_kept = len(self._kept) // 2
        changed = {op.sources[0] for op in reencoded if op.sources}
        self.plainly_changed = len(changed & self._kept.keys())

    def _add_plain(self, pairs: list[tuple[Op, Op]], reencoded: set[Op]) -> dict[Node, Node]:
        """Most nodes stand for one like node and nothing else, and need no group."""
        kept: dict[Node, Node] = {}
        for op, partner in pairs:
            old, new = op.sources[0], partner.sources[0]
            if (
                kept.get(old, new) is new
                and kept.get(new, old) is old
                and old not in self.groups
                and new not in self.groups
            ):
                kept[old], kept[new] = new, old
                continue
            group = self._join([op], [partner], None)
            group.is_reencoded |= op in reencoded
            for side, node in enumerate((old, new)):
                if other := kept.pop(node, None):
                    del kept[other]
                    group.nodes[1 - side][other], self.groups[other] = op.position, group
        return kept

    def _add_regions(self, match: Correspondence, regions: list[Region]) -> None:
        owners = Counter(op for region in regions for op in region.ops)
        results = {
            match.producers.get(value): region
            for region in regions
            for cut in region.cuts
            for value in cut
        }
        for region in regions:
            own = [
                [
                    op
                    for op in ops
                    if not self._is_loose(
                        op, owners[op] > 1 and results.get(op) is not region, region
                    )
                ]
                for ops in (region.base, region.candidate)
            ]
            if any(own) or region.status is not Status.EQUIVALENT:
                self._join(own[0], own[1], region)

    def _is_loose(self, op: Op, is_shared: bool, region: Region) -> bool:
        is_shape = op.origin < Origin.DATA and not op.outputs[0].dtype.is_float
        is_shared = is_shared and len(op.outputs) == 1  # each region may take one of its results
        if is_shape or is_shared:
            kind = "shape" if is_shape else "shared"
            self._loose |= dict.fromkeys(op.sources, kind)
            self.loose_status[kind] = _worst(
                [region.status, self.loose_status.get(kind, region.status)]
            )
        return is_shape or is_shared

    def _join(self, base: list[Op], candidate: list[Op], region: Region | None) -> Group:
        nodes = [
            {node: op.position for op in ops for node in op.sources} for ops in (base, candidate)
        ]
        place = region.cuts[0].base if region else base[0].outputs[0]
        fresh = Group(
            (nodes[0], nodes[1]),
            [region] if region else [],
            place=place.label,
        )
        met = dict.fromkeys(
            self.groups[node] for side in nodes for node in side if node in self.groups
        )
        group, *others = sorted([*met, fresh], key=lambda g: -len(g.nodes[0]) - len(g.nodes[1]))
        for other in others:
            group.regions += other.regions
            group.is_reencoded |= other.is_reencoded
            for mine, theirs in zip(group.nodes, other.nodes, strict=True):
                mine |= {node: place for node, place in theirs.items() if node not in mine}
        for other in {fresh, *others}:
            self.groups |= dict.fromkeys([*other.nodes[0], *other.nodes[1]], group)
        if not any(nodes):
            readers = (op for op in self._readers_of(place) if op.sources)
            group.reader = next((op.sources[0].op for op in readers), "the output")
            self.nodeless.append(group)
        return group

    def loose_nodes(self) -> dict[str, tuple[Counter[str], Counter[str]]]:
        """The operators of the nodes that are in no group, by kind and by side."""
        found: dict[str, tuple[Counter[str], Counter[str]]] = defaultdict(
            lambda: (Counter(), Counter())
        )
        for side, graph in enumerate(self._graphs):
            for node in graph.model.nodes:
                if node not in self._kept and node not in self.groups:
                    found[self._kind(node, graph)][side][node.op] += 1
        return found

    def _kind(self, node: Node, graph: FlatGraph) -> str:
        if kind := self._loose.get(node) or _TRANSPARENT.get(
            node.op.removeprefix("com.microsoft::")
        ):
            return kind
        return graph.notes.absorbed.get(node, "unused")


def _worst(statuses: list[Status]) -> Status:
    return max(statuses, key=SEVERITY.index)
