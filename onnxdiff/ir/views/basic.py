"""Constants as lazy views of stored bytes: rearranged, converted or scaled, a box at a time."""

from collections.abc import Hashable, Sequence
from functools import cache
from math import prod

import ml_dtypes
import numpy as np

from onnxdiff.inspection.dtypes import FLOAT, Array, DType
from onnxdiff.inspection.tensors import TILE, Box, Shape, Tensor, extent, whole
from onnxdiff.ir.encodings import Encoding
from onnxdiff.ir.refusals import DeclinedError, decline_unless

type Slack = Array | float
FOLD_ERROR = 2.0**-21  # a few float32 roundings, in whatever order an optimizer made them
_MOST_CANCELLED = 2.0**-12  # of a tensor's largest value: half of float32's digits
_LEAST_SIZE = 2.0**-4  # which a tensor is taken to have, as ordinary terms may cancel to nothing


def float_info(kind: DType) -> np.finfo[np.floating]:
    return ml_dtypes.finfo(kind.numpy)  # type: ignore[no-untyped-call]


@cache
def float_error(kind: DType) -> tuple[float, float]:
    """The relative and absolute error of rounding to `kind`. float32 counts as exact."""
    if not kind.is_float or kind.bits >= 32:
        return 0.0, 0.0
    info = float_info(kind)
    # Twice the smallest value, because float16 converters raise tiny values to 1e-7.
    return float(info.eps), 2 * float(info.smallest_subnormal)


class View:
    """`identity` is equal only for views that are sure to hold the same values."""

    __slots__ = ("dtype", "identity", "inner", "pieces", "sampled", "shape", "size")
    dtype: DType
    identity: Hashable
    sampled: Array  # set by `sample`, when it is first asked for
    pieces: dict[Hashable, View]  # likewise, by the comparison of weights
    relation: str | None = None

    def __init__(self, inner: View, shape: Shape, how: Hashable, kind: DType | None = None):
        self.inner, self.shape, self.size = inner, shape, prod(shape)
        self.dtype = kind or inner.dtype
        self.identity = (type(self).__name__, inner.identity, shape, how)

    def read(self, box: Box) -> Array:
        """The values in `box`, as `dtype.computed_as`. The caller must not write to them."""
        raise NotImplementedError

    def values(self) -> Array:
        return self.read(whole(self.shape))

    def slack(self, box: Box) -> Slack:
        """The absolute error that the encoding explains, broadcastable to `box`."""
        return self.inner.slack(box)

    def covers(self, gap: Array, largest: float, box: Box) -> bool:
        """A quick way to see that `slack` explains all of `gap`. False may mean there is none."""
        return False

    @property
    def relative_slack(self) -> float:
        return self.inner.relative_slack

    @property
    def encoding(self) -> Encoding:
        return self.inner.encoding

    @property
    def is_lossy(self) -> bool:
        return self.inner.is_lossy

    @property
    def order(self) -> Sequence[int]:
        """The axes from the slowest to the fastest in storage."""
        return self.inner.order

    @property
    def tensors(self) -> list[Tensor]:
        """Every stored tensor behind it, the main one first."""
        return self.inner.tensors

    @property
    def name(self) -> str:
        return self.tensors[0].name

    @property
    def layers(self) -> list[View]:
        return [self, *self.inner.layers]


class Encoded(View):
    """Values whose own type is the only rounding in them."""

    def slack(self, box: Box) -> Slack:
        return float_error(self.dtype)[1]

    @property
    def relative_slack(self) -> float:
        return float_error(self.dtype)[0]

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.dtype)


class Stored(Encoded):
    """`origin` is the model's tensor that `tensor` reinterprets. `same_as` has the same bytes."""

    __slots__ = ("origin", "same_as", "tensor")

    def __init__(
        self, tensor: Tensor, origin: Tensor | None = None, same_as: Tensor | None = None
    ) -> None:
        self.tensor, self.origin, self.same_as = tensor, origin or tensor, same_as or tensor
        self.dtype, self.shape, self.size = tensor.dtype, tensor.shape, tensor.size
        content = tensor.content
        self.identity = (
            tensor.dtype.code,
            self.shape,
            self.same_as if content is None else content,
        )

    def reinterpreted(self, kind: DType, shape: Shape) -> Stored:
        if (
            not (kind.bits and is_shape(shape))
            or kind.byte_count(prod(shape)) != self.tensor.nbytes
        ):
            raise DeclinedError(f"{self.name} does not hold {kind.name} {shape}")
        return Stored(
            Tensor(self.name, kind, shape, self.tensor.payload), self.origin, self.same_as
        )

    def read(self, box: Box) -> Array:
        return self.tensor.read(box)

    @property
    def is_lossy(self) -> bool:
        return self.dtype.is_float and self.dtype.bits < 32

    @property
    def order(self) -> Sequence[int]:
        return range(len(self.shape))

    @property
    def tensors(self) -> list[Tensor]:
        return [self.origin]

    @property
    def layers(self) -> list[View]:
        return [self]


class Derived(Stored):
    """Values worked out from `parts` and held in memory, exact to within `error`.

    Terms that cancel widen that, but only so far: digits that a model loses are really lost.
    """

    __slots__ = ("error", "parts")
    relation = "folded"

    def __init__(self, array: Array, parts: list[View], error: Slack = 0.0) -> None:
        super().__init__(Tensor.of(parts[0].name if parts else "", array))
        self.parts = parts
        if np.any(error) and not self.is_lossy:
            largest = np.abs(array).max(initial=_LEAST_SIZE, where=np.isfinite(array))
            error = np.minimum(error, _MOST_CANCELLED * largest)
        self.error = np.broadcast_to(error, array.shape)

    def slack(self, box: Box) -> Slack:
        return self.error[box]

    @property
    def relative_slack(self) -> float:
        return FOLD_ERROR + sum(part.relative_slack for part in self.parts)

    @property
    def encoding(self) -> Encoding:
        lossy = (part.encoding for part in self.parts if part.is_lossy)
        return next(lossy, Encoding(FLOAT if self.dtype.is_float else self.dtype))

    @property
    def is_lossy(self) -> bool:
        return any(part.is_lossy for part in self.parts)

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for part in self.parts for tensor in part.tensors] or [self.tensor]


class Converted(View):
    def __init__(self, inner: View, kind: DType) -> None:
        decline_unless(inner.dtype.bits and kind.bits, "only numbers are converted")
        super().__init__(inner, inner.shape, kind.code, kind)
        self._narrows = kind.is_float and kind.bits < 32 and kind is not inner.dtype

    def read(self, box: Box) -> Array:
        values = self.inner.read(box).astype(self.dtype.numpy, copy=False)
        return values.astype(self.dtype.computed_as, copy=False)

    def slack(self, box: Box) -> Slack:
        return self.inner.slack(box) + float_error(self.dtype)[1]

    def covers(self, gap: Array, largest: float, box: Box) -> bool:
        return self.inner.covers(gap, largest, box)

    @property
    def relative_slack(self) -> float:
        return self.inner.relative_slack + float_error(self.dtype)[0]

    @property
    def encoding(self) -> Encoding:
        is_first_loss = self._narrows and not self.inner.is_lossy
        return Encoding(self.dtype) if is_first_loss else self.inner.encoding

    @property
    def is_lossy(self) -> bool:
        return self._narrows or self.inner.is_lossy


class Transposed(View):
    relation = "transposed"

    def __init__(self, inner: View, perm: Sequence[int]) -> None:
        if not is_shape(perm) or sorted(perm) != list(range(len(inner.shape))):
            raise DeclinedError(f"{perm} is no permutation of the axes")
        super().__init__(inner, tuple(inner.shape[axis] for axis in perm), tuple(perm))
        self.perm = tuple(perm)
        self.inverse = [self.perm.index(axis) for axis in range(len(perm))]

    def read(self, box: Box) -> Array:
        return self.inner.read(tuple(box[axis] for axis in self.inverse)).transpose(self.perm)

    def slack(self, box: Box) -> Slack:
        slack = self.inner.slack(tuple(box[axis] for axis in self.inverse))
        return slack.transpose(self.perm) if isinstance(slack, np.ndarray) else slack

    @property
    def order(self) -> Sequence[int]:
        return [self.inverse[axis] for axis in self.inner.order]


class Sliced(View):
    relation = "sliced"

    def __init__(self, inner: View, axis: int, start: int, stop: int) -> None:
        is_axis = is_shape((axis, start, stop)) and axis < len(inner.shape)
        if not (is_axis and start <= stop <= inner.shape[axis]):
            raise DeclinedError(f"{start}:{stop} on axis {axis} is outside the tensor")
        shape = (*inner.shape[:axis], stop - start, *inner.shape[axis + 1 :])
        super().__init__(inner, shape, (axis, start))
        self.axis, self.start, self.stop = axis, start, stop

    def read(self, box: Box) -> Array:
        return self.inner.read(self.shifted(box))

    def slack(self, box: Box) -> Slack:
        return self.inner.slack(self.shifted(box))

    def covers(self, gap: Array, largest: float, box: Box) -> bool:
        return self.inner.covers(gap, largest, self.shifted(box))

    def shifted(self, box: Box) -> Box:
        span = slice(box[self.axis].start + self.start, box[self.axis].stop + self.start)
        return (*box[: self.axis], span, *box[self.axis + 1 :])


class Reshaped(View):
    """Use `reshaped`, which needs this class only over a view that is not plain storage."""

    def __init__(self, inner: View, shape: Shape) -> None:
        super().__init__(inner, shape, None)

    def read(self, box: Box) -> Array:
        return self._gather(box, is_slack=False)

    def slack(self, box: Box) -> Slack:
        return self._gather(box, is_slack=True) if self.is_lossy else 0.0

    @property
    def order(self) -> Sequence[int]:
        return range(len(self.shape))

    def _gather(self, box: Box, is_slack: bool) -> Array:
        size = extent(box)
        if not all(size):
            return np.empty(size, self.dtype.computed_as)
        inner_box, first = self._covering(box)
        covered = extent(inner_box)
        if prod(covered) > max(4 * prod(size), TILE) and prod(size) > 1:
            axis = next(axis for axis, length in enumerate(size) if length > 1)
            start, middle = box[axis].start, box[axis].start + size[axis] // 2
            halves = (slice(start, middle), slice(middle, box[axis].stop))
            boxes = [(*box[:axis], half, *box[axis + 1 :]) for half in halves]
            return np.concatenate([self._gather(part, is_slack) for part in boxes], axis)
        block = self.inner.slack(inner_box) if is_slack else self.inner.read(inner_box)
        flat = np.broadcast_to(block, covered).ravel()[first:]
        strides = [prod(self.shape[axis + 1 :]) * flat.itemsize for axis in range(len(size))]
        return np.lib.stride_tricks.as_strided(flat, size, strides, writeable=False)

    def _covering(self, box: Box) -> tuple[Box, int]:
        """A contiguous box of the inner view that holds `box`, and where in it `box` starts."""
        first = last = 0
        for span, size in zip(box, self.shape, strict=True):
            first, last = first * size + span.start, last * size + span.stop - 1
        spans, shape = [], self.inner.shape
        for axis in range(len(shape)):
            stride = prod(shape[axis + 1 :])
            (low, first), (high, last) = divmod(first, stride), divmod(last, stride)
            spans.append(slice(low, high + 1))
            if low != high:
                break
        return (*spans, *whole(shape[len(spans) :])), first


class Scaled(View):
    """`factor` has the view's rank, and comes from `parts`."""

    relation = "folded"

    def __init__(self, inner: View, factor: Array, parts: list[View]) -> None:
        fits = factor.ndim == len(inner.shape) and all(
            length in (1, size) for length, size in zip(factor.shape, inner.shape, strict=True)
        )
        decline_unless(fits and inner.dtype.is_number, "the factor does not fit the tensor")
        super().__init__(inner, inner.shape, (factor.shape, factor.tobytes()))
        self._factor, self._parts = factor.astype(inner.dtype.computed_as), parts

    def read(self, box: Box) -> Array:
        return np.asarray(self.inner.read(box) * self._within(box))

    def slack(self, box: Box) -> Slack:
        underflow = float(np.finfo(np.float32).smallest_normal)
        return np.asarray(self.inner.slack(box) * np.abs(self._within(box)) + underflow)

    @property
    def relative_slack(self) -> float:
        return FOLD_ERROR + sum(view.relative_slack for view in [self.inner, *self._parts])

    @property
    def is_lossy(self) -> bool:
        return any(view.is_lossy for view in [self.inner, *self._parts])

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for view in [self.inner, *self._parts] for tensor in view.tensors]

    def _within(self, box: Box) -> Array:
        spans = zip(box, self._factor.shape, strict=True)
        return self._factor[tuple(span if size > 1 else slice(None) for span, size in spans)]


def is_shape(sizes: object) -> bool:
    """Whether it is a sequence of natural numbers. An attribute can hold anything."""
    return isinstance(sizes, tuple | list | range) and all(
        isinstance(size, int | np.integer) and size >= 0 for size in sizes
    )


def reshaped(view: View, shape: Shape) -> View:
    if not is_shape(shape) or prod(shape) != view.size:
        raise DeclinedError(f"{view.shape} cannot become {shape}")
    if shape == view.shape:
        return view
    if isinstance(view, Reshaped):
        return reshaped(view.inner, shape)
    if type(view) is Stored and type(view.tensor) is Tensor and view.dtype.bits:
        return view.reinterpreted(view.dtype, shape)
    return Reshaped(view, shape)


def transposed(view: View, perm: Sequence[int]) -> View:
    """Two transpositions become one, or none."""
    if is_shape(perm) and list(perm) == list(range(len(view.shape))):
        return view
    turned = Transposed(view, perm)  # which declines a `perm` that is not valid
    if isinstance(view, Transposed):
        return transposed(view.inner, [view.perm[axis] for axis in perm])
    return turned


def of_array(array: Array, name: str = "") -> Stored:
    return Stored(Tensor.of(name, array))
