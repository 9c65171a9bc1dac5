"""Widens a region that differs, since its neighbours may make up for the difference.

Upstream ops can keep its inputs in a range where the sides agree. Downstream ops can undo what it
does, as when a scale or a Reshape has moved across a layer.
"""

from collections.abc import Iterator
from typing import NamedTuple

from onnxdiff.differ.alignment.correspondence import Correspondence, Cut
from onnxdiff.differ.regions.region import Region, behind, with_partners
from onnxdiff.evaluate.runner import Runner
from onnxdiff.ir.graph import Op, Value
from onnxdiff.ir.traits import OUTPUT

_MOST_OPS = 600
_NEAR = 4  # ops


class Reach(NamedTuple):
    """How many kept ops to take in."""

    upstream: int
    downstream: int


# From the smallest. The last ones span an attention whose insides were matched wrongly.
REACHES = [
    *map(Reach._make, [(1, 0), (0, 1), (0, 2), (2, 0), (0, 3), (4, 0), (0, 4), (2, 2), (0, 6)]),
    *map(Reach._make, [(0, 8), (4, 4), (0, 12), (16, 0), (16, 8), (16, 16)]),
]


class Growth(NamedTuple):
    region: Region
    in_context: Region  # with upstream ops too, which stay kept
    dropped: set[Value]  # paired values that are no longer claimed to be equal


def grown(
    match: Correspondence, region: Region, reach: Reach, doubtful: set[Value], runner: Runner
) -> Growth | None:
    """It also reaches through the base's `doubtful` values that it meets."""
    cuts, dropped = region.cuts, set[Value]()
    for _ in range(reach.downstream):
        cuts = _advanced(match, cuts, dropped)
    larger = behind(match, cuts, dropped)
    while cuts and len(larger.ops) <= _MOST_OPS and (met := _met(match, larger, doubtful)):
        if not (onward := _advanced(match, met, dropped)):
            return None
        cuts = _in_order(match, {c for c in (*cuts, *onward) if _stands(match, c, dropped)})
        larger = behind(match, cuts, dropped)
    if not cuts or len(larger.ops) > _MOST_OPS:
        return None
    in_context, opened = larger, set(dropped)
    for _ in range(reach.upstream):
        reads = [value for side in (0, 1) for value in in_context.reads(side)]
        opened |= with_partners(match, (v for v in reads if _is_light(match, v, runner)))
        in_context = behind(match, cuts, opened)
    return Growth(larger, in_context, dropped)


def dependents(match: Correspondence, cut: Cut) -> list[Op]:
    """The ops whose results rest on the cut."""
    readers, kept = match.readers_of(cut.base), match.ops
    if match.is_open(cut):
        return [*readers, *match.readers_of(cut.candidate)]
    return [op for op in readers if op in kept and cut.candidate in kept[op].inputs]


def downstream(match: Correspondence, region: Region) -> Iterator[list[Op]]:
    """The nearest ops that rest on the region, a step at a time, by way of elementwise ones."""
    ops = [op for cut in region.cuts for op in dependents(match, cut)]
    for _ in range(_NEAR):
        yield ops
        passing = (op for op in ops if op.traits.is_elementwise or op.traits.picks)
        readers = (r for op in passing for value in op.outputs for r in match.readers_of(value))
        ops = list(dict.fromkeys(readers))


def exits(match: Correspondence, region: Region) -> set[Value]:
    """The first values of the base that rest on the region."""
    found = {cut.base for cut in region.cuts if match.is_open(cut)}
    closed = (cut for cut in region.cuts if not match.is_open(cut))
    return found.union(v for cut in closed for op in dependents(match, cut) for v in op.outputs)


def _advanced(match: Correspondence, cuts: list[Cut], dropped: set[Value]) -> list[Cut]:
    """Gives up `cuts`, and returns the next ones down that must hold in their place."""
    dropped.update(value for cut in cuts if match.is_open(cut) for value in cut)
    found: set[Cut] = set()
    stack, seen = [op for cut in cuts for op in dependents(match, cut)], set[Op]()
    while stack and len(seen) <= _MOST_OPS:
        if (op := stack.pop()) in seen:
            continue
        seen.add(op)
        order = 1 if op in match.base.members else -1
        if op.op == OUTPUT:
            found.add(Cut(*(op.operands[0], match.ops[op].operands[0])[::order]))
        for value in op.outputs:
            if value in match.values and value not in dropped:
                found.add(Cut(*(value, match.values[value])[::order]))
            else:
                stack += match.readers_of(value)
    return [] if stack else _in_order(match, found)


def _stands(match: Correspondence, cut: Cut, dropped: set[Value]) -> bool:
    is_output = any(op.op == OUTPUT for op in dependents(match, cut))
    return is_output or not (match.is_open(cut) and cut.base in dropped)


def _met(match: Correspondence, region: Region, doubtful: set[Value]) -> list[Cut]:
    values = dict.fromkeys([*region.reads(0), *map(match.values.get, region.reads(1))])
    return [Cut(v, match.values[v]) for v in values if v and v in doubtful and v in match.values]


def _in_order(match: Correspondence, cuts: set[Cut]) -> list[Cut]:
    def place(cut: Cut) -> tuple[int, str, str]:
        op = match.producers.get(cut.base)
        return op.position if op else -1, cut.base.name, cut.candidate.name

    return sorted(cuts, key=place)


def _is_light(match: Correspondence, value: Value, runner: Runner) -> bool:
    op = match.producers.get(value)
    if not op or op.traits.is_control or not runner.can_run(op):
        return False
    if op.traits.selects:
        return False  # probes from before it could select nothing
    has_weight = any(operand.constant for operand in op.operands[: 1 + op.traits.is_layer])
    # Probes would read few rows of a table, and a layer's outputs can be anything.
    return not (has_weight and (op.traits.indexes or op.traits.is_layer))
