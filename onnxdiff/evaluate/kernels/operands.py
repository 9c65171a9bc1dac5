"""The checks that kernels share. A kernel takes operands by position and attributes by keyword.

`name` is always the operand as the operator's documentation calls it, for the complaint.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from onnxdiff.inspection.dtypes import Array
from onnxdiff.ir.refusals import RejectedError, decline_unless, reject_unless

type Table = dict[str, Callable[..., Any]]
type Ints = tuple[int, ...]

_LARGEST_RESULT = 1 << 27  # elements: half a gigabyte of floats


def affordable(shape: Sequence[int], limit: int = _LARGEST_RESULT) -> Ints:
    """The shape of a result whose size the operands' values decide."""
    reject_unless(min(shape, default=0) >= 0, f"the result would have the shape {list(shape)}")
    decline_unless(prod(max(int(size), 1) for size in shape) <= limit, "the result is too large")
    return tuple(shape)


def ranked(x: Array, name: str, *ranks: int) -> Array:
    if x.ndim not in ranks:
        allowed = " or ".join(map(str, ranks))
        raise RejectedError(f"{name} has rank {x.ndim}, and must have rank {allowed}")
    return x


def at_least(x: Array, name: str, rank: int) -> Array:
    reject_unless(x.ndim >= rank, f"{name} has rank {x.ndim}, and must have at least {rank}")
    return x


def shaped(x: Array, name: str, *shape: int | None) -> Array:
    """None stands for any size."""
    ranked(x, name, len(shape))
    needed = [size if want is None else want for size, want in zip(x.shape, shape, strict=True)]
    if list(x.shape) != needed:
        raise RejectedError(f"{name} has the shape {list(x.shape)}, and must have {needed}")
    return x


def scalar(x: Array, name: str, lenient: bool = False) -> Any:
    """Where onnxruntime is `lenient`, it may just read the first of several elements."""
    check = decline_unless if lenient else reject_unless
    check(x.size == 1 and x.ndim < 2, f"{name} has the shape {list(x.shape)}, and must be a scalar")
    return x.item()


def ints(operand: Array | None) -> Ints:
    """A list operand, such as a shape or some axes. An absent one is empty."""
    if operand is None:
        return ()
    decline_unless(operand.ndim < 2, "only some operators take a matrix for a list")
    return tuple(operand.reshape(-1).tolist())


def axis_of(x: Array, axis: int, more: int = 0) -> int:
    """Counted from the front, in a tensor that has `more` axes than `x`."""
    if not -(rank := x.ndim + more) <= axis < rank:
        raise RejectedError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(x: Array, axes: Ints, more: int = 0) -> Ints:
    found = tuple(axis_of(x, axis, more) for axis in axes)
    reject_unless(len(set(found)) == len(found), f"the axes {list(axes)} name one axis twice")
    return found


def axis_set(x: Array, axes: Array | None) -> Ints:
    """The axes to reduce or squeeze, which may be given twice."""
    listed = () if axes is None else ints(ranked(axes, "axes", 1))
    return tuple({axis_of(x, axis) for axis in listed})


def within(indices: Array, name: str, size: int, wraps: bool = True) -> Array:
    """Positions on an axis of `size`. If it `wraps`, a negative one counts from the end."""
    reject_unless(indices.dtype.kind in "iu", f"{name} must hold integers")
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -size * wraps <= index < size:
            raise RejectedError(f"{name} holds {index}, which is out of range for size {size}")
    return indices


def broadcast(*shapes: Ints) -> Ints:
    sizes = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(sizes) - len(shape)):
            if size != 1:
                if sizes[axis] not in (1, size):
                    listed = " and ".join(str(list(shape)) for shape in shapes)
                    raise RejectedError(f"the shapes {listed} do not broadcast")
                sizes[axis] = size
    return tuple(sizes)


def onto(operand: Array, name: str, shape: Ints) -> Array:
    """Broadcasting in one direction only."""
    pairs = zip(operand.shape[::-1], shape[::-1], strict=False)
    if operand.ndim > len(shape) or any(size not in (1, needed) for size, needed in pairs):
        raise RejectedError(
            f"{name} has the shape {list(operand.shape)}, and must broadcast to {list(shape)}"
        )
    return operand


def along(vector: Array, name: str, x: Array, axis: int = 1) -> Array:
    """`vector`, which has one value for each index of `axis`, shaped to broadcast against `x`."""
    axis = axis_of(x, axis)
    return shaped(vector, name, x.shape[axis]).reshape(vector.shape + (1,) * (x.ndim - axis - 1))


def quotient(size: int, what: str, parts: int, name: str) -> int:
    """`size` in equal `parts`, whose number the attribute `name` gives."""
    reject_unless(
        parts > 0 and not size % parts, f"{name} is {parts}, which does not divide {what} ({size})"
    )
    return size // parts
