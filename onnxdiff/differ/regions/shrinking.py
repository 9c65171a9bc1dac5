"""Shortens long axes, so that a region of a large model costs no more than one of a small model.

This is as sound as trying a dynamic axis at a few sizes, provided that no op treats one position
along an axis differently from another, and that the shapes agree at the real sizes.
"""

from collections.abc import Iterable

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.tensors import Shape
from onnxdiff.ir.graph import Op, Role

_SHORT = 16  # a shortened axis keeps its remainder by this, and so by every usual stride
_POSITIONAL = {"Slice", "Split", "Gather", "Scatter", "Resize", "Upsample", "TopK", "Trilu", "Tile"}
_POSITIONAL |= {"Range", "OneHot", "Rotary", "Attention", "Arg", "Grid", "Roi", "FT", "If", "LRN"}


class Shrinking(dict[int, int]):
    """Each long size, and the short one that stands for it."""

    def shape(self, shape: Iterable[int]) -> Shape:
        return tuple(self.get(size, size) for size in shape)

    def numbers(self, values: Array) -> Array:
        """The contents of a shape operand."""
        if values.dtype.kind != "i" or not self:
            return values
        return np.array(self.shape(values.ravel().tolist()), values.dtype).reshape(values.shape)


def shrinking(ops: list[Op], shapes: Iterable[Shape], fixed: set[int]) -> Shrinking:
    """Empty if the region cannot be shrunk. The `fixed` sizes are those of its actual constants."""
    found = Shrinking()
    if any(map(_is_positional, ops)):
        return found
    stated = {value for op in ops for value in op.kind.attributes.values() if type(value) is int}
    sizes = {size for shape in shapes for size in shape} | fixed | stated
    for size in sorted(sizes - fixed - stated):
        short = _SHORT + size % _SHORT
        while short in sizes or short in found.values():
            short += _SHORT
        if 2 * short <= size:
            found[size] = short
    return found


def _is_positional(op: Op) -> bool:
    attributes = op.kind.attributes
    reach = [n for name in ("pads", "kernel_shape", "dilations") for n in attributes.get(name, ())]
    strides = attributes.get("strides", ())
    if max(reach, default=0) > _SHORT // 2 or any(_SHORT % max(step, 1) for step in strides):
        return True
    if op.outputs[0].role is not Role.DATA:  # arithmetic on sizes is followed, but not a mask
        return op.outputs[0].role is Role.SHAPES and op.op in ("Range", "ConstantOfShape", "Trilu")
    return any(part in op.op for part in _POSITIONAL)
