"""A scalar that changed is a setting of its operator, and so can be proven wrong like a rewrite."""

from onnxdiff.differ.alignment.correspondence import Cut
from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.region import Region
from onnxdiff.differ.weights.pairs import WeightPair
from onnxdiff.words import code


def as_region(pair: WeightPair, checker: Checker) -> Region | None:
    """The kept op that reads it, if that gives other results on some probe."""
    partners, op, other = checker.match.values, pair.op, pair.reader
    operands = zip(op.operands, other.operands, strict=True)
    if not all(old.constant or partners.get(old) is new for old, new in operands):
        return None
    region = Region(list(map(Cut, op.outputs, other.outputs)), [op], [other])
    region.judgement = checker.check(region)
    return region if region.judgement.lead else None


def told(pair: WeightPair) -> str:
    old, new = (
        ", ".join(f"{number:.7g}" for number in part.view.values().flat)
        for part in (pair.base, pair.candidate)
    )
    return f"{code(pair.base.whole.name)} {old} -> {new}"
