"""A weight of the base and its counterpart in the candidate."""

from collections.abc import Hashable
from typing import NamedTuple

import msgspec

from onnxdiff.differ.records import Agreement, Fault, TensorDiff
from onnxdiff.differ.weights.likeness import SCALAR
from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.encodings import Grade
from onnxdiff.ir.graph import Op, Value
from onnxdiff.ir.views import basic as views
from onnxdiff.ir.views.basic import Sliced, View


class Part(NamedTuple):
    """A constant operand, or the piece of it that the other model keeps as one tensor."""

    value: Value
    whole: View
    span: tuple[int, int, int] | None = None  # the axis, start and stop
    perm: tuple[int, ...] | None = None
    is_squeezed: bool = False

    @property
    def how(self) -> Hashable:
        return self[2:]

    @property
    def view(self) -> View:
        """The same object each time, so that it is sampled once."""
        if not (self.span or self.perm or self.is_squeezed):
            return self.whole
        if not hasattr(self.whole, "pieces"):
            self.whole.pieces = {}
        if self.how not in self.whole.pieces:
            self.whole.pieces[self.how] = self._cut()
        return self.whole.pieces[self.how]

    def _cut(self) -> View:
        view = Sliced(self.whole, *self.span) if self.span else self.whole
        view = views.transposed(view, self.perm) if self.perm else view
        if self.is_squeezed:
            return views.reshaped(view, tuple(size for size in view.shape if size != 1))
        return view

    def within(self, array: Array) -> Array:
        """The same piece of an array that stands for the whole operand, sharing its memory."""
        if self.span:
            array = array[(*[slice(None)] * self.span[0], slice(*self.span[1:]))]
        array = array.transpose(self.perm) if self.perm else array
        return array.squeeze() if self.is_squeezed else array


class WeightPair(msgspec.Struct, eq=False):
    base: Part
    candidate: Part
    op: Op  # of the base
    reader: Op  # of the candidate
    result: TensorDiff | None = None  # None until compared, and if it is unreadable
    is_misread: bool = False  # the base's values, but in a wrong way or a wrong place

    @property
    def agrees(self) -> bool:
        return self.result is not None and self.result.agreement is not Agreement.UNEXPLAINED

    @property
    def is_scalar(self) -> bool:
        """In full precision on both sides, so that no encoding has a part in any change."""
        is_small = max(self.base.whole.size, self.candidate.whole.size) <= SCALAR
        grades = (self.result.base_grade, self.result.candidate_grade) if self.result else ()
        return is_small and grades == (Grade.FULL, Grade.FULL)

    @property
    def is_changed_setting(self) -> bool:
        """No training or pruning makes such a change, so it is judged like a rewrite."""
        is_changed = self.result is not None and self.result.fault is Fault.CHANGED
        return is_changed and (self.is_scalar or self.is_misread)


def is_parameter(view: View) -> bool:
    """Axes, shapes and the like belong to the operator. Every other constant is a weight."""
    return view.size <= 16 and not view.dtype.is_float
