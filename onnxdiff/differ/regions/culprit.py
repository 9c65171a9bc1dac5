"""Names the attribute that makes a rewrite wrong, by finding a value that would make it right."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from onnxdiff.differ.regions.checker import Checker
from onnxdiff.differ.regions.region import Region
from onnxdiff.evaluate.feeds import HIDDEN
from onnxdiff.evaluate.kernels.signatures import signature
from onnxdiff.ir.graph import Op, Origin
from onnxdiff.ir.kinds import kind_of
from onnxdiff.ir.traits import POSITION_BIAS
from onnxdiff.words import code

_MOST_TRIALS = 120


def wrong_attribute(region: Region, checker: Checker) -> str | None:
    """Tries the numbers that occur in the base, one attribute at a time."""
    if [op.op for op in region.base] == [op.op for op in region.candidate]:
        return None  # the report lists the attributes that changed
    for op, name, now, value in islice(_alternatives(region, checker), _MOST_TRIALS):
        attributes = {**op.kind.attributes, name: value}
        mended = replace(op, kind=kind_of(op.op, op.kind.opset, attributes, op.kind.outputs))
        ops = [mended if other is op else other for other in region.candidate]
        if checker.check(Region(region.cuts, region.base, ops)).is_equivalent:
            stated = "not set" if name not in op.kind.attributes else f"{now:.7g}"
            return f"{code(name)} is {stated}, and the base computes what {value:.7g} would"
    return None


def _attributes(op: Op) -> dict[str, Any]:
    """With 0 for an absent one, which may be a flag or a number."""
    types = {} if op.traits.is_control else signature(op.op, op.kind.opset).attributes
    return {name: kind() for name, kind in types.items() if kind in (int, float)} | dict(
        op.kind.attributes
    )


def _alternatives(region: Region, checker: Checker) -> Iterator[tuple[Op, str, Any, float]]:
    assert region.judgement.lead
    trace = checker.sizings.usual[0]
    facts = [fact for op in region.base for v in (*op.operands, *op.outputs) if (fact := trace[v])]
    scalars = [f.contents.item() for f in facts if f.contents is not None and f.size == 1]
    scalars += [value for op in region.base for value in op.kind.attributes.values()]
    whole = [*region.judgement.lengths, *(n for f in facts for n in f.shape[1:])]
    factors = [n for n in scalars if type(n) is float and 0 < n < -HIDDEN]
    fills = [n for n in scalars if type(n) is float and n < -1]
    choices: dict[type, list[Any]] = {
        int: [n for n in dict.fromkeys(whole) if n > 1],
        float: [*dict.fromkeys(k for n in factors for k in (n, 1 / n, n * n)), *fills, 0.0],
    }
    ops = [op for op in region.candidate if op.origin is Origin.DATA or op.op == POSITION_BIAS]
    ops = [op for op in ops if op not in checker.match.ops]
    options = [
        (op, name, now)
        for op in sorted(
            ops, key=lambda op: (op.origin, not op.traits.attends, not op.traits.is_product)
        )
        for name, now in _attributes(op).items()
    ]
    yield from (
        (op, n, now, 1 - now) for op, n, now in options if type(now) is int and now in (0, 1)
    )
    for op, name, now in options:  # the base has only its logarithm
        if name == "max_distance":
            yield from ((op, name, now, 2**n) for n in (7, 8, 6, 5, 9, 10) if now != 2**n)
    for op, name, now in sorted(
        options, key=lambda option: option[1] not in option[0].kind.attributes
    ):
        is_count = type(now) is int and (now not in (0, 1) or name not in op.kind.attributes)
        if is_count or type(now) is float:
            yield from ((op, name, now, value) for value in choices[type(now)] if value != now)
