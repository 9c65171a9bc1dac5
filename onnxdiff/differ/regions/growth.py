"""Widens a region that differs, since its neighbours may make up for the difference.

Upstream ops can keep its inputs in a range where the sides agree. Downstream ops can undo what it
does, as when a scale or a Reshape has moved across a layer.
"""

from collections.abc import Iterator
from typing import NamedTuple

from onnxdiff.differ.alignment.align import Cut
from onnxdiff.differ.alignment.folding import LINEAR
from onnxdiff.differ.regions.region import Region, behind, is_open
from onnxdiff.evaluate.runner import Runner
from onnxdiff.ir.graph import INDEXING, OUTPUT, Op, Value

_REACHES = [
    (1, 0),
    (0, 1),
    (0, 2),
    (2, 0),
    (0, 3),
    (4, 0),
    (0, 4),
    (2, 2),
    (0, 6),
    (0, 8),
    (4, 4),
    (0, 12),
]
_MOST_OPS = 600


class Growth(NamedTuple):
    region: Region
    in_context: Region  # with upstream ops too, which stay kept
    dropped: set[Value]  # paired values that are no longer claimed to be equal

    def adopt(self) -> None:
        for value in self.dropped:
            value.partner = None
        for op in self.region.ops:
            if other := op.partner:
                op.partner = other.partner = None


def growths(region: Region, doubtful: set[Value], runner: Runner) -> Iterator[Growth]:
    """Ever larger regions. They reach through the base's `doubtful` values that they meet."""
    for upstream, downstream in _REACHES:
        cuts, dropped = region.cuts, set[Value]()
        for _ in range(downstream):
            cuts = _advanced(cuts, dropped)
        grown = behind(cuts, dropped)
        while len(grown.ops) <= _MOST_OPS and (met := _met(grown, doubtful)):
            cuts = [cut for cut in {*cuts, *_advanced(met, dropped)} if _stands(cut, dropped)]
            grown = behind(sorted(cuts, key=_place), dropped)
        if len(grown.ops) <= _MOST_OPS and grown.cuts:
            in_context, opened = grown, set(dropped)
            for _ in range(upstream):
                reads = (value for side in in_context.reads() for value in side)
                opened.update(v for r in reads if _is_light(r, runner) for v in (r, r.partner) if v)
                in_context = behind(grown.cuts, opened)
            yield Growth(grown, in_context, dropped)


def dependents(cut: Cut) -> list[Op]:
    """The ops whose results rest on the cut."""
    if is_open(cut):
        return cut.base.users + cut.candidate.users
    return [op for op in cut.base.users if op.partner and cut.candidate in op.partner.inputs]


def exits(region: Region) -> set[Value]:
    """The first values of the base that rest on the region."""
    found = {cut.base for cut in region.cuts if is_open(cut)}
    readers = (op for cut in region.cuts if not is_open(cut) for op in dependents(cut))
    return found.union(value for op in readers for value in op.outputs)


def _advanced(cuts: list[Cut], dropped: set[Value]) -> list[Cut]:
    """Gives up `cuts`, and returns the next ones down that must hold in their place."""
    dropped.update(value for cut in cuts if is_open(cut) for value in cut)
    found: set[Cut] = set()
    stack, seen = [op for cut in cuts for op in dependents(cut)], set[Op]()
    while stack and len(seen) <= _MOST_OPS:
        if (op := stack.pop()) not in seen:
            seen.add(op)
            if op.op == OUTPUT and op.partner:
                found.add(_cut(op.operands[0], op.partner.operands[0], op))
            for value in op.outputs:
                if value.partner and value not in dropped:
                    found.add(_cut(value, value.partner, op))
                else:
                    stack += value.users
    return [] if stack else sorted(found, key=_place)


def _cut(value: Value, other: Value, op: Op) -> Cut:
    return Cut(value, other) if op.is_base else Cut(other, value)


def _stands(cut: Cut, dropped: set[Value]) -> bool:
    is_output = any(op.op == OUTPUT for op in dependents(cut))
    return is_output or not (is_open(cut) and cut.base in dropped)


def _met(region: Region, doubtful: set[Value]) -> list[Cut]:
    old, new = region.reads()
    values = dict.fromkeys([*old, *(value.partner for value in new)])
    return [
        Cut(value, value.partner)
        for value in values
        if value in doubtful and value and value.partner
    ]


def _place(cut: Cut) -> tuple[int, str, str]:
    return (
        cut.base.producer.position if cut.base.producer else -1,
        cut.base.name,
        cut.candidate.name,
    )


def _is_light(value: Value, runner: Runner) -> bool:
    op = value.producer
    if not op or not op.partner or op.op in LINEAR or not runner.can_run(op):
        return False
    return not (op.op in INDEXING and op.operands[0].constant)  # probes would read few rows
