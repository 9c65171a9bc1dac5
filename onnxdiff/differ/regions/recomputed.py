"""One side of a region may read a value that the other side works out anew, from further back.

An optimizer leaves the ops of such a value in place if something else reads it. They are then kept
ops, and probes would give the value no relation to what it is made from.
"""

from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.regions.region import Region, behind, with_partners
from onnxdiff.ir.graph import Op, Origin, Value, cone

_MOST_OPS = 64


def with_common_inputs(match: Correspondence, region: Region) -> Region | None:
    """With the kept ops that lead from what only one side reads to what only the other does."""
    old, new = (
        with_partners(match, (v for v in region.reads(side) if v.origin is Origin.DATA))
        for side in (0, 1)
    )
    opened: set[Value] = set()
    for own, other, side in ((old - new, new - old, 0), (new - old, old - new, 1)):
        for value in (value for value in region.reads(side) if value in own and other):
            opened.update(v for op in _way_back(match, value, other) for v in op.outputs)
    return behind(match, region.cuts, with_partners(match, opened)) if opened else None


def _way_back(match: Correspondence, value: Value, sources: set[Value]) -> list[Op]:
    """The ops that make `value` of `sources` and no other data, if there are only a few."""
    met: set[Value] = set()

    def step_back(value: Value) -> Op | None:
        if value.origin is not Origin.DATA or value in sources:
            return None
        met.add(value)
        return match.producers.get(value) if len(met) <= _MOST_OPS else None

    ops = cone([value], step_back)
    is_closed = met <= {value for op in ops for value in op.outputs}
    return ops if is_closed and any(not sources.isdisjoint(op.inputs) for op in ops) else []
