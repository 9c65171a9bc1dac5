"""Tells the change in the models' own nodes. Every added or removed node is on exactly one line."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from zlib import crc32

import msgspec
from onnx import GraphProto

from onnxdiff.differ import mappings
from onnxdiff.differ.alignment.align import Alignment
from onnxdiff.differ.normalize.form import Form, Op, Role
from onnxdiff.differ.normalize.kinds import by_value
from onnxdiff.differ.normalize.plain import INTERNAL
from onnxdiff.differ.records import GraphDiff, Rewrite, SketchNode, Status
from onnxdiff.differ.regions.region import Outcome, Region
from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.words import code, listing, plural

_SPELLED_OUT = 4
_MOST_DRAWN = 40
_SEVERITY = list(Status)

# Nodes that leave no op in the normal form, by operator.
_TRANSPARENT = {
    **dict.fromkeys(["Identity", "Dropout"], "no-op"),
    **dict.fromkeys(["Cast", "CastLike"], "Cast"),
    **dict.fromkeys(
        ["QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"], "quantization"
    ),
    "Constant": "Constant",
}


class _Group(msgspec.Struct, eq=False):
    """Nodes of both models that stand for each other."""

    nodes: tuple[dict[Node, int], dict[Node, int]]  # and the place of each in dataflow order
    regions: list[Region] = []
    is_reencoded: bool = False
    place: str = ""


def account(alignment: Alignment, regions: list[Region], reencoded: set[Op]) -> GraphDiff:
    """`reencoded` are the base's kept ops whose weights or activations changed precision."""
    ledger = _Ledger(alignment, regions, reencoded)
    result = GraphDiff(kept=ledger.plainly_kept, changed=ledger.plainly_changed)
    lines: dict[Hashable, Rewrite] = {}
    for group in dict.fromkeys(ledger.groups.values()) | dict.fromkeys(ledger.nodeless):
        line = _line(group)
        if not line.removed and not line.added:
            result.kept += len(group.nodes[0])
            result.changed += len(group.nodes[0]) * bool(group.regions or group.is_reencoded)
        if line.removed or line.added or group.regions:
            _tally(lines, line, group)
    rewrites = sorted(
        lines.values(), key=lambda r: (-_SEVERITY.index(r.status), -r.removed - r.added)
    )
    for kind, (old, new) in ledger.loose_nodes().items():
        result.kept += (old & new).total()
        rewrites += _loose_lines(
            kind, old - new, new - old, ledger.loose_status.get(kind), bool(reencoded)
        )
    result.rewrites = rewrites
    result.removed, result.added = (
        sum(getattr(r, n) for r in rewrites) for n in ("removed", "added")
    )
    return result


class _Ledger:
    def __init__(self, alignment: Alignment, regions: list[Region], reencoded: set[Op]) -> None:
        self.groups: dict[Node, _Group] = {}
        self.nodeless: list[_Group] = []
        self.loose_status: dict[str, Status] = {}
        self._forms = alignment.base, alignment.candidate
        self._loose: dict[Node, str] = {
            n: "clamp" for op in alignment.implied_clamps for n in op.sources
        }
        plain = []
        for op in alignment.base.ops:
            if (other := op.partner) and op.sources:
                old, new = op.sources, other.sources
                if len(old) == 1 == len(new) and old[0].op == new[0].op:
                    plain.append(op)
                else:
                    self._join([op], [other], None).is_reencoded |= op in reencoded
        self._add_regions(regions)
        self._kept = self._add_plain(plain, reencoded)
        self.plainly_kept = len(self._kept) // 2
        changed = {op.sources[0] for op in reencoded if op.sources}
        self.plainly_changed = len(changed & self._kept.keys())

    def _add_plain(self, ops: list[Op], reencoded: set[Op]) -> dict[Node, Node]:
        """Most nodes stand for one like node and nothing else, and need no group."""
        kept: dict[Node, Node] = {}
        for op in ops:
            assert op.partner
            old, new = op.sources[0], op.partner.sources[0]
            if (
                kept.get(old, new) is new
                and kept.get(new, old) is old
                and old not in self.groups
                and new not in self.groups
            ):
                kept[old], kept[new] = new, old
                continue
            group = self._join([op], [op.partner], None)
            group.is_reencoded |= op in reencoded
            for side, node in enumerate((old, new)):
                if other := kept.pop(node, None):
                    del kept[other]
                    group.nodes[1 - side][other], self.groups[other] = op.position, group
        return kept

    def _add_regions(self, regions: list[Region]) -> None:
        owners = Counter(op for region in regions for op in region.ops)
        results = {
            value.producer: region for region in regions for cut in region.cuts for value in cut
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
        is_shape = op.outputs[0].role < Role.DATA and not op.outputs[0].dtype.is_float
        if is_shape or is_shared:
            kind = "shape" if is_shape else "shared"
            self._loose |= dict.fromkeys(op.sources, kind)
            self.loose_status[kind] = _worst(
                [region.status, self.loose_status.get(kind, region.status)]
            )
        return is_shape or is_shared

    def _join(self, base: list[Op], candidate: list[Op], region: Region | None) -> _Group:
        nodes = [
            {node: op.position for op in ops for node in op.sources} for ops in (base, candidate)
        ]
        place = region.cuts[0].base if region else base[0].outputs[0]
        fresh = _Group(
            (nodes[0], nodes[1]),
            [region] if region else [],
            place=place.name.removesuffix(INTERNAL),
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
            self.nodeless.append(group)
        return group

    def loose_nodes(self) -> dict[str, tuple[Counter[str], Counter[str]]]:
        """The operators of the nodes that are in no group, by kind and by side."""
        found: dict[str, tuple[Counter[str], Counter[str]]] = defaultdict(
            lambda: (Counter(), Counter())
        )
        for side, form in enumerate(self._forms):
            for node in form.model.nodes:
                if node not in self._kept and node not in self.groups:
                    found[self._kind(node, form)][side][node.op] += 1
        return found

    def _kind(self, node: Node, form: Form) -> str:
        if kind := self._loose.get(node) or _TRANSPARENT.get(
            node.op.removeprefix("com.microsoft::")
        ):
            return kind
        return form.absorbed.get(node, "unused")


def _worst(statuses: list[Status]) -> Status:
    return max(statuses, key=_SEVERITY.index)


def _line(group: _Group) -> Rewrite:
    old, new = (
        _in_dataflow_order(side) if len(side) <= _SPELLED_OUT else list(side)
        for side in group.nodes
    )
    calm = Outcome(Status.REENCODED if group.is_reencoded else Status.EQUIVALENT)
    outcomes = [calm, *(region.outcome for region in group.regions)]
    outcome = max(outcomes, key=lambda found: _SEVERITY.index(found.status))
    is_kept = Counter(node.op for node in old) == Counter(node.op for node in new)
    label = f"{_spelled(old)} -> {_spelled(new)}"
    if not new and any(cut.candidate.constant for region in group.regions for cut in region.cuts):
        label = f"{_spelled(old)} -> a constant"
    if [node.op for node in old] == [node.op for node in new]:
        label = f"{_spelled(old)} changed" if old else "operand changed"
    details = [*(_attribute_changes(group.regions) if is_kept else ()), outcome.detail]
    return Rewrite(
        label=label,
        status=outcome.status,
        removed=0 if is_kept else len(old),
        added=0 if is_kept else len(new),
        tensors=[group.place],
        detail="; ".join(filter(None, details)) or None,
        error=outcome.error,
        proof=outcome.proof,
        conditional=any(map(_is_conditional, group.regions)),
    )


def _is_conditional(region: Region) -> bool:
    """Whether a run could miss it: a branch not taken, a loop not entered, a size not reached."""
    return region.outcome.is_conditional or any(op.is_conditional for op in region.ops)


def _tally(lines: dict[Hashable, Rewrite], line: Rewrite, group: _Group) -> None:
    known = lines.setdefault((line.label, line.status, bool(line.proof), line.conditional), line)
    if known is line:
        line.before, line.after = (_sketch(side) for side in group.nodes)
    else:
        known.count, known.removed, known.added = (
            known.count + 1,
            known.removed + line.removed,
            known.added + line.added,
        )
        known.tensors += line.tensors
        if (line.error or 0) > (known.error or 0):
            known.error, known.detail = line.error, line.detail


def _in_dataflow_order(places: dict[Node, int]) -> list[Node]:
    nodes = sorted(places, key=places.__getitem__)
    is_tied = len(set(places.values())) < len(nodes)  # the nodes behind one op share its place
    return Graph(nodes, [], [], {}, GraphProto()).dataflow_order() if is_tied else nodes


def _spelled(nodes: list[Node]) -> str:
    if len(nodes) > _SPELLED_OUT:
        return f"({len(nodes):,} nodes)"
    return " + ".join(node.op for node in nodes) or "nothing"


def _sketch(places: dict[Node, int]) -> list[SketchNode]:
    if len(places) > _MOST_DRAWN:
        return []
    sketch: list[SketchNode] = []
    producers: dict[str, int] = {}
    for node in _in_dataflow_order(places):
        sketch.append(
            SketchNode(node.op, sorted({producers[n] for n in node.inputs if n in producers}))
        )
        producers |= dict.fromkeys(filter(None, node.outputs), len(sketch) - 1)
    return sketch


def _attribute_changes(regions: list[Region]) -> Iterator[str]:
    for region in (r for r in regions if r.status is not Status.EQUIVALENT):
        if len(region.base) == len(region.candidate) == 1:
            old, new = region.base[0].kind, region.candidate[0].kind
            if old.op == new.op and old.opset != new.opset:
                yield f"its meaning differs from opset {min(old.opset, new.opset) + 1} on"
            before, after = (
                {k: _shown(v) for k, v in kind.attributes.items()} for kind in (old, new)
            )
            changes = mappings.changes(before, after) if old.op == new.op else []
            yield listing(
                f"{code(c.key)} {c.before or 'unset'} -> {c.after or 'unset'}" for c in changes
            )


def _shown(value: object) -> str:
    if isinstance(value, bytes | float):
        return (
            code(value.decode(errors="replace")[:40])
            if isinstance(value, bytes)
            else f"{value:.7g}"
        )
    text = str(by_value(value))
    return (
        text
        if len(text) <= 24
        else f"({len(value) if isinstance(value, tuple) else 'some'} values, {_checksum(text)})"
    )


def _checksum(text: str) -> str:
    return f"CRC {crc32(text.encode()):08x}"


_LOOSE_LABELS = {
    "shape": ("shape", "folded", "added"),
    "shared": ("shared", "replaced", "added"),
    "Constant": ("Constant", "folded or made initializers", "added"),
    "constant": ("constant", "folded", "unfolded"),
    "duplicate": ("duplicate", "merged", "added"),
    "clamp": (
        "Relu or Clip",
        "folded into quantization ranges",
        "taken out of quantization ranges",
    ),
}


def _loose_lines(
    kind: str, removed: Counter[str], added: Counter[str], status: Status | None, is_lossy: bool
) -> Iterator[Rewrite]:
    noun, gone, come = _LOOSE_LABELS.get(kind, (kind, "removed", "added"))
    if status is None or status is Status.EQUIVALENT:
        is_encoding = is_lossy and kind in ("Cast", "quantization", "clamp")
        status = Status.REENCODED if is_encoding else Status.EQUIVALENT
    for ops, verb in ((removed, gone), (added, come)):
        if count := ops.total():
            detail = listing(f"{n:,} {code(op)}" for op, n in ops.most_common())
            line = Rewrite(
                f"{plural(count, f'{noun} node')} {verb}", status, detail=detail, is_summary=True
            )
            line.removed, line.added = (count, 0) if ops is removed else (0, count)
            yield line
