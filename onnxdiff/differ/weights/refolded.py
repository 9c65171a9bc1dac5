"""Two exports that each folded a normalization round its weights in their own way."""

import numpy as np

from onnxdiff.differ.weights import stream
from onnxdiff.differ.weights.errors import Errors
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.tensors import Box
from onnxdiff.ir.graph import Op
from onnxdiff.ir.views.basic import FOLD_ERROR, Slack, View
from onnxdiff.ir.views.samples import sample

_CANCELLING = 16  # a folded bias is a difference of terms up to this many times its typical size
_FEWEST = 100  # a fold rounds more than one value in this many. A few that differ were edited.


class _Refolded(View):
    """The same values, taken to be off by the roundings of a fold."""

    def __init__(self, inner: View, absolute: float) -> None:
        super().__init__(inner, inner.shape, absolute)
        self._absolute = absolute

    def read(self, box: Box) -> Array:
        return self.inner.read(box)

    def slack(self, box: Box) -> Slack:
        return self.inner.slack(box) + self._absolute

    @property
    def relative_slack(self) -> float:
        return self.inner.relative_slack + 2 * FOLD_ERROR


def second_look(reader: Op, base: View, candidate: View, errors: Errors) -> Errors:
    """`errors`, or none that are unexplained if float32 rounding accounts for them all."""
    is_slight = 0 < errors.largest_error <= _CANCELLING * FOLD_ERROR * errors.largest
    is_widespread = errors.unexplained > base.size // _FEWEST
    if not (is_widespread and is_slight and base.dtype.bits == candidate.dtype.bits == 32):
        return errors
    sizes = np.sort(np.abs(sample(base)), axis=None)
    # Only where a value is one term of a sum does it not matter how small it is itself.
    is_summed = reader.traits.adds or reader.traits.is_product
    absolute = _CANCELLING * FOLD_ERROR * float(sizes[sizes.size // 2]) * is_summed
    (again,) = stream.compare_all([(_Refolded(base, absolute), candidate)])
    return again if isinstance(again, Errors) and not again.unexplained else errors
