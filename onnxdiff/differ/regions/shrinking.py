"""Shortens long axes, so that a region of a large model costs no more than one of a small model.

This is as sound as trying a dynamic axis at a few sizes, provided that no op treats one position
along an axis differently from another, and that the shapes agree at the real sizes.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from onnxdiff.differ.regions.sides import TracedOps
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.tensors import Shape
from onnxdiff.ir.graph import Op, Origin

_SHORT = 16  # a shortened axis keeps its remainder by this, and so by every usual stride


class Shrinking(dict[int, int]):
    """Each long size, and the short one that stands for it."""

    def shape(self, shape: Iterable[int]) -> Shape:
        return tuple(self.get(size, size) for size in shape)

    def numbers(self, values: Array) -> Array:
        """The contents of a shape operand."""
        if values.dtype.kind != "i" or not self:
            return values
        return np.array(self.shape(values.ravel().tolist()), values.dtype).reshape(values.shape)


def shrinking(sides: Sequence[TracedOps], fixed: set[int]) -> Shrinking:
    """Empty if nothing can be shrunk. The `fixed` sizes are those of the actual constants."""
    ops = [(op, side) for side in sides for op in side.ops]
    sizes = {n for op, side in ops for v in op.operands for f in side.facts(v) for n in f.shape}
    pinned = {size for op, side in ops for size in _pinned(op, side)}
    stated = {value for op, _ in ops for value in op.kind.attributes.values() if type(value) is int}
    taken, found = sizes | fixed | stated, Shrinking()
    for size in sorted(sizes - fixed - stated - {0}):
        short = _SHORT + size % _SHORT
        while short in taken:
            short += _SHORT
        # A factor of a pinned size, such as the width of a head, must stay too.
        if 2 * short <= size and all(whole % size for whole in pinned if whole):
            found[size] = short
            taken.add(short)
    return found


def _pinned(op: Op, side: TracedOps) -> Iterator[int]:
    """The sizes of the axes along which the op minds positions."""
    attributes = op.kind.attributes
    reach = [n for name in ("pads", "kernel_shape", "dilations") for n in attributes.get(name, ())]
    strides = attributes.get("strides", ())
    is_wide = max(reach, default=0) > _SHORT // 2 or any(_SHORT % max(n, 1) for n in strides)
    makes_a_pattern = op.op in ("Range", "ConstantOfShape", "Trilu") and op.origin is Origin.SHAPES
    if not (is_wide or makes_a_pattern) and (op.traits.is_uniform or op.origin is not Origin.DATA):
        return
    axis = -1 if op.traits.attends else attributes.get("axis") if op.op == "Split" else None
    for value in op.operands[:3] if op.traits.attends else (*op.operands, *op.outputs):
        for shape in (fact.shape for fact in side.facts(value)):
            yield from shape if axis is None else shape[axis:][:1]
