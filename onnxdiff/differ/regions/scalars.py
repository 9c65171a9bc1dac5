"""A changed scalar or a misread weight is a setting of its operator, and judged like a rewrite."""

from onnxdiff.differ.alignment.correspondence import Cut
from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.region import Region
from onnxdiff.differ.weights.pairs import WeightPair
from onnxdiff.words import code


def as_regions(checker: Checker) -> list[Region]:
    """Each kept op that reads one, with its judgement."""
    match, regions = checker.match, []
    changed = (pair for pair in match.weights if pair.is_changed_setting and pair.op in match.ops)
    for op, other in dict.fromkeys((pair.op, pair.reader) for pair in changed):
        operands = zip(op.operands, other.operands, strict=True)
        if all(old.constant or match.values.get(old) is new for old, new in operands):
            regions.append(
                Region(list(map(Cut, op.outputs, other.outputs, strict=False)), [op], [other])
            )
            regions[-1].judgement = checker.check(regions[-1])
    return regions


def told(pair: WeightPair) -> str:
    if pair.result and pair.is_misread:
        return f"{code(pair.base.whole.name)}: {pair.result.cause}"
    old, new = (
        ", ".join(f"{number:.7g}" for number in part.view.values().flat)
        for part in (pair.base, pair.candidate)
    )
    return f"{code(pair.base.whole.name)} {old} -> {new}"
