"""Moves a normalization's gain into the MatMuls that read it, as far as the candidate has.

That is all of it where the gain was folded, and a part where SmoothQuant or AWQ has been.
"""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from onnxdiff.differ.alignment.correspondence import Correspondence, Edit, Why
from onnxdiff.differ.weights import likeness
from onnxdiff.inspection.dtypes import FLOAT, Array
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.tensors import TILE
from onnxdiff.ir.graph import Op, Origin, Value
from onnxdiff.ir.refusals import DeclinedError, decline_unless
from onnxdiff.ir.views.basic import FOLD_ERROR, Derived, Scaled, View
from onnxdiff.ir.views.samples import sample

# Which operand is the gain along the last axis, and which the offset that is added after it
_SLOTS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(["Mul", "RMSNormalization", "SimplifiedLayerNormalization"], (1, None)),
    "LayerNormalization": (1, 2),
    "com.microsoft::SkipLayerNormalization": (2, 3),
    "com.microsoft::SkipSimplifiedLayerNormalization": (2, None),
}
_SAME = 0.005  # a distance that 16-bit floats can account for
_SUMMED = 8  # times the error of one rounding, for a long sum in any order


def moved(match: Correspondence, base: Op, candidate: Op) -> Edit | None:
    """An exact edit of the base, for two matched MatMuls, if it makes their weights far more alike.

    The base gets the candidate's gain, and every reader's weight makes up for that.
    """
    old, new = (match.producers.get(op.operands[0]) for op in (base, candidate))
    if not old or not new or old.op not in _SLOTS or old.op != new.op:
        return None
    slot, weight, other = _SLOTS[old.op][0], _constant(base, 1), _constant(candidate, 1)
    gain, wanted = _constant(old, slot), _constant(new, slot)
    if not (weight and other and gain and wanted) or base.operands[0] is not old.outputs[0]:
        return None
    if not gain.shape == wanted.shape == weight.shape[:1] or "broadcast" in old.kind.attributes:
        return None
    try:
        if likeness.distance(sample(gain), sample(wanted)) < _SAME:
            return None
        target = wanted.values().astype(np.float32)
        decline_unless(target.all() and np.isfinite(target).all(), "nothing makes up for that")
        factor = gain.values().astype(np.float64) / target
        scaled = Scaled(weight, factor[:, None], [gain])
        before, after = (likeness.distance(sample(w), sample(other)) for w in (weight, scaled))
        return _edit(match, old, new, target, factor) if 2 * after < before else None
    except UnreadableError, DeclinedError:
        return None


def with_constants(op: Op, views: Mapping[int, View]) -> Op:
    """The op with other constants in some slots."""
    kind = op.outputs[0].dtype
    new = {n: Value(v.name, kind, Origin.CONSTANTS, v, v.identity) for n, v in views.items()}
    inputs, edges = (
        [new.get(slot, value) for slot, value in enumerate(values or ())]
        for values in (op.inputs, op.edges)
    )
    return replace(op, inputs=inputs, edges=edges or None)


def _edit(match: Correspondence, norm: Op, other: Op, target: Array, factor: Array) -> Edit:
    gain_slot, offset_slot = _SLOTS[norm.op]
    gain, offset = _constant(norm, gain_slot), _constant(norm, offset_slot)
    assert gain
    decline_unless(gain.dtype is FLOAT and not gain.is_lossy, "the gain is rounded")
    decline_unless(not match.base.model.overridable_inputs, "a caller may replace a constant")
    views: dict[int, View] = {gain_slot: Derived(target, [gain])}
    left_over = None  # an offset that the candidate has moved into the biases
    if offset_slot and norm.input(offset_slot):
        decline_unless(offset and offset.shape == gain.shape, "the offset is no stored vector")
        assert offset
        if (theirs := _constant(other, offset_slot)) and theirs.values().any():
            decline_unless(factor.all(), "a gain of zero leaves only the offset")
            views[offset_slot] = Scaled(offset, 1 / factor, [gain])
        else:
            views[offset_slot] = Derived(np.zeros_like(target), [offset])
            left_over = offset.values() if offset.values().any() else None
    replaced: dict[Op, Op | None] = {norm: with_constants(norm, views)}
    for reader in (op for op in match.readers_of(norm.outputs[0]) if not op.traits.measures):
        weight = _constant(reader, 1)
        is_layer = reader.op == "MatMul" and weight and weight.shape[:-1] == gain.shape
        decline_unless(is_layer and not reader.edges, "something else reads it")
        assert weight
        replaced[reader] = with_constants(reader, {1: Scaled(weight, factor[:, None], [gain])})
        if left_over is not None:
            replaced |= _biased(match, reader, weight, left_over)
    return Edit(Why.FOLD, replaced)


def _biased(match: Correspondence, layer: Op, weight: View, offset: Array) -> dict[Op, Op]:
    """The layer's bias, with what the weight makes of `offset`."""
    add, *others = match.readers_of(layer.outputs[0]) or [layer]
    bias, (rows, columns) = _constant(add, 1), weight.shape
    fits = add.op == "Add" and bias and bias.shape == (columns,) and not (others or add.edges)
    decline_unless(fits and not weight.is_lossy, "it has no bias of its own to take the offset")
    assert bias
    total = bias.values().astype(np.float64)
    terms, step = np.abs(total), max(TILE // columns, 1)
    for span in (slice(start, min(start + step, rows)) for start in range(0, rows, step)):
        part = weight.read((span, slice(0, columns)))
        total += offset[span] @ part
        terms += np.abs(offset[span]) @ np.abs(part)
    shifted = Derived(total.astype(np.float32), [bias], _SUMMED * FOLD_ERROR * terms)
    return {add: with_constants(add, {1: shifted})}


def _constant(op: Op, slot: int | None) -> View | None:
    value = None if slot is None else op.input(slot)
    return value.constant if value and value.dtype.is_float else None
