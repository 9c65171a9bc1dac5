"""Where activations are held in another precision, or on another scale."""

from collections import defaultdict
from itertools import groupby
from typing import TYPE_CHECKING

from onnx import TensorProto

from onnxdiff.differ.on_demand import Aligned
from onnxdiff.differ.records import PrecisionChange
from onnxdiff.inspection import dtypes
from onnxdiff.inspection.dtypes import DType
from onnxdiff.ir.encodings import Encoding, Grade, Scales
from onnxdiff.ir.graph import Op, Rounding, Value
from onnxdiff.ir.lowerings.quantization import picks
from onnxdiff.ir.views.basic import float_error
from onnxdiff.words import code

if TYPE_CHECKING:
    from onnxdiff.differ.regions.region import Region

_RESCALED, _ELSEWHERE = "on another scale", "rounded at another place"
type _Roundings = tuple[Rounding, ...]
type _Change = tuple[Encoding, Encoding, str]


class Precision:
    """`changed` are the base's ops that read or write such an activation."""

    def __init__(self, aligned: Aligned, regions: list[Region]) -> None:
        self._aligned, match = aligned, aligned.match
        self.changed: set[Op] = set()
        self._exact_up_to: dict[Encoding, int] = {}
        self._found: dict[_Change, dict[str, str | None]] = defaultdict(dict)
        self._carried: dict[Value | None, _Roundings] = {}
        for op in match.base.ops + match.candidate.ops:
            if (op.edges or self._carried) and op.inputs and _passes_on(op):
                arriving = self._arriving(op, 0)
                if arriving and all(map(_is_elementwise, arriving)):
                    self._carried |= dict.fromkeys(op.outputs, arriving)
        for op in match.base.ops:
            if other := match.ops.get(op):
                self._compare(op, other)
        for region in regions:
            self._compare_region(region)

    def changes(self) -> list[PrecisionChange]:
        found = sorted(self._found.items(), key=lambda item: -len(item[1]))
        return [
            PrecisionChange(
                before=str(before),
                after=f"{after} {how}".strip(),
                count=len(names),
                tensors=list(names),
                detail=next(iter(names.values())),
                grade=Grade.coarsest(before.grade, after.grade),
                element=after.element,
                exact_up_to=self._exact_up_to.get(after),
                is_calibrated=after.scales is Scales.PER_TENSOR and how != _ELSEWHERE,
            )
            for (before, after, how), names in found
        ]

    def _arriving(self, op: Op, slot: int) -> _Roundings:
        """Also those from before ops that only pick elements. A repeat of one loses nothing."""
        roundings = (*self._carried.get(op.inputs[slot], ()), *op.roundings(slot))
        return tuple(rounding for rounding, _ in groupby(roundings))

    def _felt(self, op: Op) -> list[_Roundings]:
        """For each input. An op that only picks elements passes its first one's on instead."""
        if op.traits.measures or not (op.edges or self._carried):
            return [()] * len(op.inputs)
        felt = [self._arriving(op, slot) for slot in range(len(op.inputs))]
        return (
            [(), *felt[1:]] if felt and _passes_on(op) and op.outputs[0] in self._carried else felt
        )

    def _note(
        self,
        value: Value,
        before: Encoding,
        after: Encoding,
        how: str = "",
        detail: str | None = None,
    ) -> None:
        if how == _ELSEWHERE and after.dtype is dtypes.FLOAT:
            return  # every float32 op rounds so
        if after.grade is Grade.HALF and before.grade is Grade.FULL:
            self._check_counts(value, after)
        self._found[before, after, how].setdefault(value.label, detail)

    def _check_counts(self, value: Value, narrow: Encoding) -> None:
        """A narrow float skips whole numbers from some size on, which a run may never reach."""
        cast = self._aligned.match.producers.get(value)
        while cast and cast.traits.picks:
            cast = self._aligned.match.producers.get(cast.operands[0])
        if cast and cast.op == "Cast" and cast.operands[0].dtype.is_integer:
            exact = round(2 / float_error(narrow.dtype)[0])
            if self._aligned.ranges[cast.operands[0]].magnitude > exact:
                self._exact_up_to[narrow] = exact

    def _compare(self, op: Op, other: Op) -> None:
        old, new = op.outputs[0].dtype, other.outputs[0].dtype
        if old is not new and old.is_float and new.is_float:
            self._note(op.outputs[0], Encoding(old), Encoding(new))
            self.changed.add(op)
        if op.edges or other.edges or self._carried:
            for value, before, after in zip(
                op.inputs, self._felt(op), self._felt(other), strict=False
            ):
                if value and before != after and _grids(before) != _grids(after):
                    self._note_edge(value, before, after)
                    self.changed.add(op)

    def _note_edge(self, value: Value, before: _Roundings, after: _Roundings) -> None:
        old, new = [r for r in before if r not in after], [r for r in after if r not in before]
        plain = Encoding(value.dtype if value.dtype.is_float else dtypes.FLOAT)
        first, second = (side[-1].encoding if side else plain for side in (old, new))
        if first != second:
            self._note(value, first, second)
        elif old and new:
            detail = f"{code(value.name)} spans {_range(old[-1])} -> {_range(new[-1])}"
            self._note(value, first, second, _RESCALED, detail)
        elif (
            not (old or new) or value.dtype.bits >= 32
        ):  # else the other side is that narrow already
            self._note(value, first, second, _ELSEWHERE)

    def _compare_region(self, region: Region) -> None:
        place = region.cuts[0].base
        old, new = (_float_types(ops) for ops in region.sides)
        around = {place.dtype} if place.dtype.is_float else old or new
        if old != new:
            first, second = (
                _narrowest(old - new or old or around),
                _narrowest(new - old or new or around),
            )
            if first is not second:
                self._note(place, Encoding(first), Encoding(second))
        before, after = (
            tuple(dict.fromkeys(r for op in ops for felt in self._felt(op) for r in felt))
            for ops in region.sides
        )
        if set(_grids(before)) != set(_grids(after)):
            self._note_edge(place, before, after)
        elif any(
            op.edges and any(self._felt(op)) for op in region.ops
        ) and not self._aligned.verifier.rounds_alike(region):
            self._note(place, before[0].encoding, before[0].encoding, _ELSEWHERE)


def _passes_on(op: Op) -> bool:
    """Whether rounding before the op comes to the same as after it. Every grid has a zero."""
    if op.op != "Pad":
        return picks(op)
    fill = op.input(2)
    return fill is None or bool(fill.constant and not fill.constant.values().any())


def _grids(roundings: _Roundings) -> list[Rounding]:
    """int8 with some zero point holds the same values as uint8 with that plus 128."""
    return [
        r._replace(
            encoding=r.encoding._replace(dtype=dtypes.UINT8), zero=tuple(z + 128 for z in r.zero)
        )
        if r.scale and r.encoding.dtype.code == TensorProto.INT8
        else r
        for r in roundings
    ]


def _is_elementwise(rounding: Rounding) -> bool:
    """Not so for a scale for each channel, or one that is measured on the whole tensor."""
    return len(rounding.scale) <= 1 and rounding.encoding.scales is not Scales.DYNAMIC


def _float_types(ops: list[Op]) -> set[DType]:
    return {value.dtype for op in ops for value in op.outputs if value.dtype.is_float}


def _narrowest(kinds: set[DType]) -> DType:
    return min(kinds, key=lambda kind: (kind.bits, kind.code))


def _range(rounding: Rounding) -> str:
    limits = rounding.limits
    return f"[{limits[0]:.3g}, {limits[1]:.3g}]" if limits else "a range for each channel"
