"""The constants of a region, as arrays for both sides."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from math import prod

import numpy as np

from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.records import Fault
from onnxdiff.differ.regions import probes
from onnxdiff.differ.regions.region import Region
from onnxdiff.differ.regions.shrinking import Shrinking
from onnxdiff.differ.weights import likeness
from onnxdiff.differ.weights.pairs import WeightPair, is_parameter
from onnxdiff.evaluate.feeds import HIDDEN
from onnxdiff.evaluate.large import LowRank
from onnxdiff.evaluate.runner import Operand
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.tensors import Shape
from onnxdiff.ir.graph import Op, Origin, Value
from onnxdiff.ir.views.basic import View
from onnxdiff.ir.views.samples import sample

_RANK = 32
_WORTH_READING = 1 << 16  # elements

type PairsByKey = dict[Hashable, list[WeightPair]]


def agreeing(match: Correspondence) -> PairsByKey:
    """By the key of the candidate's constant. That a kept op's is clamped has its own finding."""
    clamped = [p for p in match.weights if p.result and p.result.fault is Fault.CLAMPED]
    found: dict[Hashable, dict[Hashable, WeightPair]] = defaultdict(dict)
    for pair in [p for p in match.weights + match.strays if p.agrees] + clamped:
        spans = pair.base.span, pair.candidate.span
        found[pair.candidate.value.key][pair.base.value.key, *spans] = pair
    return {key: list(distinct.values()) for key, distinct in found.items()}


class Constants:
    """Both sides get the base's values for a paired weight, so that its encoding drops out.

    If `is_general`, a paired weight is free: it gets random values instead. Then the outcome holds
    for any weights, and so for every layer of the same shape. A mask is never free, and nor is an
    operand of the ops in `as_they_are`.
    """

    def __init__(
        self, region: Region, pairs: PairsByKey, is_general: bool, as_they_are: Sequence[Op]
    ) -> None:
        self.views = [
            {v: v.constant for v in side if v.constant} for side in map(region.reads, (0, 1))
        ]
        present = {value.key for value in self.views[0]}
        self._pairs = {
            value.key: [pair for pair in pairs.get(value.key, ()) if pair.base.value.key in present]
            for value in self.views[1]
        }
        self._free: dict[Hashable, bool] = {}  # by the base's key: whether it is all positive
        is_one_to_one = all(
            len({pair.candidate.span for pair in group}) == len(group)
            for group in self._pairs.values()
        )
        minded = {value.key for op in region.ops for value in _whose_size_matters(op)}
        minded.update(value.key for op in as_they_are for value in op.operands)
        for own_key, group in self._pairs.items() if is_general and is_one_to_one else ():
            for view, key in ((pair.base.whole, pair.base.value.key) for pair in group):
                is_weight = view.dtype.is_float and view.size > likeness.SCALAR
                if is_weight and minded.isdisjoint((key, own_key)) and not _is_mask(view):
                    self._free[key] = _is_positive(view)
        self.drawn = {value for value in self.views[0] if value.key in self._free} | {
            value
            for value in self.views[1]
            if any(pair.base.value.key in self._free for pair in self._pairs[value.key])
        }
        self.low_rank = self._low_rank(region) if self.drawn else set()

    def signatures(self) -> dict[Value, Hashable]:
        """What the outcome can depend on, for each constant."""
        free = {key: (number, self._free[key]) for number, key in enumerate(self._free)}
        found: dict[Value, Hashable] = {
            value: (view.shape, free.get(value.key, value.key))
            for value, view in self.views[0].items()
        }
        for value, view in self.views[1].items():
            sources = [
                (free.get(p.base.value.key, p.base.value.key), p.base.how, p.candidate.how)
                for p in self._pairs[value.key]
            ]
            found[value] = (
                view.shape,
                *sources,
                self._is_covered(value, view) or self._rest(value, view),
            )
        return found

    def is_shared(self, value: Value) -> bool:
        """Whether the other side reads all that this constant holds."""
        if value in self.views[1]:
            is_same = any(value.key == other.key for other in self.views[0])
            return is_same or self._is_covered(value, self.views[1][value])
        pairs = (pair for group in self._pairs.values() for pair in group)
        spans = {pair.base.span for pair in pairs if pair.base.value.key == value.key}
        is_same = any(value.key == other.key for other in self.views[1])
        return is_same or (value in self.views[0] and _fill(spans, self.views[0][value]))

    def fixed_sizes(self) -> set[int]:
        """The sizes that must stay as they are, because actual values or slices have them."""
        pairs = [pair for group in self._pairs.values() for pair in group]
        sliced = [pair for pair in pairs if pair.base.span or pair.candidate.span]
        views = [part.whole for pair in sliced for part in (pair.base, pair.candidate)]
        views += [view for value, view in self.views[0].items() if value.key not in self._free]
        views += [
            view for value, view in self.views[1].items() if not self._is_covered(value, view)
        ]
        return {size for view in views for size in view.shape}

    def elements(self, smaller: Shrinking) -> int:
        return sum(
            prod(self._shape(v, view, smaller)) for side in self.views for v, view in side.items()
        )

    def arrays(self, smaller: Shrinking) -> list[dict[Value, Operand]]:
        old: dict[Hashable, Array] = {}
        for seed, (value, view) in enumerate(self.views[0].items()):
            if value.key not in self._free:
                old[value.key] = _actual(view, smaller)
            elif value.key not in old:
                shape = self._shape(value, view, smaller)
                drawn = probes.normal(shape, 100 + seed)
                if drawn.ndim > 1:  # so that a product is about as large as its input
                    drawn = drawn * (_RANK**-0.5 if value in self.low_rank else drawn.size**-0.25)
                drawn = np.abs(drawn) + 0.5 if self._free[value.key] else drawn
                old[value.key] = drawn.astype(view.dtype.computed_as)
        new = {}
        for value, view in self.views[1].items():
            if self._is_covered(value, view):
                new[value] = np.empty(self._shape(value, view, smaller), view.dtype.computed_as)
            else:
                new[value] = np.array(_actual(view, smaller))
            for pair in self._pairs[value.key]:
                pair.candidate.within(new[value])[...] = pair.base.within(old[pair.base.value.key])
        sides = [{value: old[value.key] for value in self.views[0]}, new]
        return [
            {v: self._as_operand(v, array, smaller) for v, array in side.items()} for side in sides
        ]

    def _rest(self, value: Value, view: View) -> Hashable:
        """What is not taken from the base, such as the zeros of a bias that only one model has."""
        if not self._pairs[value.key] or view.size > _WORTH_READING:
            return value.key
        rest = np.array(view.values())
        for pair in self._pairs[value.key]:
            pair.candidate.within(rest)[...] = 0
        return rest.tobytes()

    def _shape(self, value: Value, view: View, smaller: Shrinking) -> Shape:
        shape = smaller.shape(view.shape)
        return (_RANK, shape[1]) if value in self.low_rank else shape

    def _as_operand(self, value: Value, array: Array, smaller: Shrinking) -> Array | LowRank:
        if value not in self.low_rank or not value.constant:
            return array
        depth = smaller.shape(value.constant.shape)[0]
        return LowRank(probes.normal((depth, _RANK), 99) * np.float32(depth**-0.5), array)

    def _low_rank(self, region: Region) -> set[Value]:
        """The large free matrices, if all are weights of MatMuls that are cut only into columns.

        Each then stands as one shared matrix of few columns times a few rows of its own. That is
        as random as a full matrix, and the work no longer grows with the square of the width.
        """
        views = {value: view for side in self.views for value, view in side.items()}
        large = {
            v for v in self.drawn if len(views[v].shape) == 2 and views[v].shape[0] > 4 * _RANK
        }
        pairs = [pair for v in large if v in self.views[1] for pair in self._pairs[v.key]]
        parts = [part for pair in pairs for part in (pair.base, pair.candidate)]
        by_columns = all(
            not part.perm
            and (not part.span or part.span[0] == 1)
            and 1 not in part.whole.shape
            and len(part.whole.shape) == 2
            for part in parts
        )
        is_covered = all(self._is_covered(v, views[v]) for v in large if v in self.views[1])
        readers = (op for op in region.ops if not large.isdisjoint(op.inputs))
        as_weights = all(op.op == "MatMul" and op.inputs[0] not in large for op in readers)
        is_inside = large.isdisjoint(value for cut in region.cuts for value in cut)
        is_paired = {p.base.value.key for p in pairs} == {
            v.key for v in large if v in self.views[0]
        }
        return (
            large if by_columns and is_covered and as_weights and is_inside and is_paired else set()
        )

    def _is_covered(self, value: Value, view: View) -> bool:
        """Whether all of the candidate's constant is taken from the base's."""
        return _fill({pair.candidate.span for pair in self._pairs[value.key]}, view)


def _whose_size_matters(op: Op) -> Sequence[Value]:
    """Operands that meet a threshold or an epsilon as they are, with no input to scale them."""
    if op.op == "BatchNormalization":
        return op.operands[4:]
    is_computed = op.origin is Origin.CONSTANTS and op.traits.is_elementwise and op.op != "Cast"
    return op.operands if is_computed else ()


def _is_mask(view: View) -> bool:
    return bool(sample(view).min(initial=0) <= HIDDEN)


def _is_positive(view: View) -> bool:
    return bool(
        view.size <= _WORTH_READING and (sample(view) > 0).all() and (view.values() > 0).all()
    )


def _fill(spans: set[tuple[int, int, int] | None], view: View) -> bool:
    """Whether these pieces make up the whole."""
    if None in spans or len({span[0] for span in spans if span}) != 1:
        return None in spans
    axes, starts, stops = zip(*sorted(filter(None, spans)), strict=True)
    return (0, *stops) == (*starts, view.shape[axes[0]])


def _actual(view: View, smaller: Shrinking) -> Array:
    return smaller.numbers(view.values()) if is_parameter(view) else view.values()
