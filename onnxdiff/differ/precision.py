"""Where activations are held in another precision, or on another scale."""

from collections import Counter, defaultdict
from collections.abc import Callable

from onnxdiff.differ.alignment.align import Alignment
from onnxdiff.differ.normalize.form import Op, Rounding, Value
from onnxdiff.differ.normalize.plain import INTERNAL
from onnxdiff.differ.records import PrecisionChange
from onnxdiff.differ.regions.region import Region
from onnxdiff.differ.weights.views import encoding_of
from onnxdiff.words import code

_MOST_NAMES = 8


class Precision:
    """`changed` are the base's ops that read or write such an activation."""

    def __init__(
        self, alignment: Alignment, regions: list[Region], rounds_alike: Callable[[Region], bool]
    ) -> None:
        self.changed: set[Op] = set()
        self._found: dict[tuple[str, str], dict[str, str | None]] = defaultdict(dict)
        for op in alignment.base.ops:
            if other := op.partner:
                self._compare(op, other)
        for region in regions:
            self._compare_region(region, rounds_alike)

    def changes(self) -> list[PrecisionChange]:
        found = sorted(self._found.items(), key=lambda item: -len(item[1]))
        return [
            PrecisionChange(*key, len(names), list(names)[:_MOST_NAMES], next(iter(names.values())))
            for key, names in found
        ]

    def _note(self, value: Value, before: str, after: str, detail: str | None = None) -> None:
        self._found[before, after].setdefault(value.name.removesuffix(INTERNAL), detail)

    def _compare(self, op: Op, other: Op) -> None:
        old, new = op.outputs[0].dtype, other.outputs[0].dtype
        if old is not new and old.is_float and new.is_float:
            self._note(op.outputs[0], encoding_of(old), encoding_of(new))
            self.changed.add(op)
        for slot, value in enumerate(op.inputs) if op.edges or other.edges else ():
            before, after = op.roundings(slot), other.roundings(slot)
            if value and before != after:
                self._note_edge(value, before, after)
                self.changed.add(op)

    def _note_edge(
        self, value: Value, before: tuple[Rounding, ...], after: tuple[Rounding, ...]
    ) -> None:
        old, new = (
            [r for r in side if r not in rest] for side, rest in ((before, after), (after, before))
        )
        first, second = (
            side[-1].encoding if side else encoding_of(value.dtype) for side in (old, new)
        )
        if old and new and first == second:
            ranges = " -> ".join(_range(side[-1]) for side in (old, new))
            self._note(
                value, first, f"{second} on another scale", f"{code(value.name)} spans {ranges}"
            )
        else:
            self._note(value, first, second)

    def _compare_region(self, region: Region, rounds_alike: Callable[[Region], bool]) -> None:
        place = region.cuts[0].base
        old, new = (
            {v.dtype for op in ops for v in op.outputs if v.dtype.is_float}
            for ops in (region.base, region.candidate)
        )
        if old != new:
            around = {place.dtype} if place.dtype.is_float else old or new
            first, second = (
                min(side - rest or side or around, key=lambda kind: (kind.bits, kind.code))
                for side, rest in ((old, new), (new, old))
            )
            if first is not second:
                self._note(place, encoding_of(first), encoding_of(second))
        before, after = _roundings(region.base), _roundings(region.candidate)
        if before.keys() != after.keys():
            self._note_edge(place, tuple(before), tuple(after))
        elif before and not rounds_alike(region):
            encoding = next(iter(before)).encoding
            self._note(place, encoding, f"{encoding} at another place")


def _roundings(ops: list[Op]) -> Counter[Rounding]:
    return Counter(r for op in ops for edge in op.edges or () if edge for r in edge.roundings)


def _range(rounding: Rounding) -> str:
    limits = rounding.limits
    return f"[{limits[0]:.3g}, {limits[1]:.3g}]" if limits else "a range for each channel"
