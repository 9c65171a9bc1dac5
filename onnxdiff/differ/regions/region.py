"""Regions: the ops between a few cuts and the nearest paired values upstream."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

import msgspec

from onnxdiff.differ.alignment.align import Alignment, Cut
from onnxdiff.differ.records import Status
from onnxdiff.ir.graph import Op, Value

_MOST_OVERLAP = 8  # how often each op may be visited, on average, by regions that share it


class Outcome(NamedTuple):
    status: Status
    detail: str | None = None
    error: float | None = None
    proof: str | None = None
    is_misshapen: bool = False  # so the cut is wrong, and perhaps nothing else is
    is_conditional: bool = False  # a run may well not show what is in doubt


EQUIVALENT = Outcome(Status.EQUIVALENT)
OVER_BUDGET = Outcome(Status.UNVERIFIED, "over the work budget")


class Region(msgspec.Struct, eq=False):
    """Ops are in dataflow order. Two regions may share some."""

    cuts: list[Cut]
    base: list[Op]
    candidate: list[Op]
    outcome: Outcome = OVER_BUDGET
    is_whole: bool = True

    @property
    def ops(self) -> list[Op]:
        return self.base + self.candidate

    @property
    def status(self) -> Status:
        return self.outcome.status

    @property
    def sides(self) -> tuple[list[Op], list[Op]]:
        return self.base, self.candidate

    def reads(self) -> tuple[list[Value], list[Value]]:
        """For each side, the values that it takes from outside, constants among them."""
        old, new = zip(*self.cuts, strict=True)
        return _reads(self.base, old), _reads(self.candidate, new)


def carve(alignment: Alignment) -> list[Region]:
    """One region for each cut, except that the outputs of one op stay together."""
    groups: dict[Op | Cut, list[Cut]] = defaultdict(list)
    for cut in alignment.cuts:
        shared = (v.producer for v in cut if v.producer and len(v.producer.outputs) > 1)
        groups[next((op for op in shared if not op.partner), cut)].append(cut)
    regions, seen = [], set[Op]()
    visits = _MOST_OVERLAP * (len(alignment.base.ops) + len(alignment.candidate.ops))
    for cuts in groups.values():
        regions.append(region := behind(cuts, skip=seen if visits < 0 else ()))
        region.is_whole = visits >= 0
        seen.update(region.ops)
        visits -= len(region.ops)
    return regions


def behind(cuts: list[Cut], opened: Container[Value] = (), skip: Container[Op] = ()) -> Region:
    """The region that computes `cuts`. It reaches through paired values that are `opened`."""
    own = {value for cut in cuts if is_open(cut) for value in cut}

    def cone(values: Iterable[Value]) -> list[Op]:
        ops: list[Op] = []
        visited: set[Op] = set()
        stack: list[Value | Op] = [*reversed(list(values))]
        while stack:
            if type(item := stack.pop()) is Op:
                ops.append(item)
            elif type(item) is Value and (not item.partner or item in own or item in opened):
                op = item.producer
                if op and op not in visited and op not in skip:
                    visited.add(op)
                    stack += [op, *op.operands[::-1]]
        return ops

    return Region(cuts, cone(cut.base for cut in cuts), cone(cut.candidate for cut in cuts))


def is_open(cut: Cut) -> bool:
    """Whether the rest of both graphs relies on this cut, rather than a few kept ops."""
    return cut.base.partner is cut.candidate


def _reads(ops: list[Op], results: Iterable[Value]) -> list[Value]:
    inside = set(ops)
    values = [value for op in ops for value in op.operands] + list(results)
    return [value for value in dict.fromkeys(values) if value.producer not in inside]
