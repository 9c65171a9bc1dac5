"""Says whether the encoding explains a weight's error, and what the likely cause is."""

from math import log10

import numpy as np

from onnxdiff.differ.records import Agreement, Fault, TensorDiff
from onnxdiff.differ.weights import stream
from onnxdiff.differ.weights.errors import Errors
from onnxdiff.differ.weights.pairs import WeightPair
from onnxdiff.inspection.tensors import tiles
from onnxdiff.ir.encodings import Grade, Scales
from onnxdiff.ir.graph import Op
from onnxdiff.ir.views.basic import Scaled, Stored, Transposed, View
from onnxdiff.ir.views.quantized import Dequantized, Grid
from onnxdiff.words import code

_POOR_DB = 25.0
_FLOOR_DB = -99.0
_OUTLIER = 10.0  # times the RMS. A million normal values reach 5.
_NOTICEABLE = 1e-3  # a share of a tensor's energy

type Verdict = tuple[Fault | None, str | None]


def describe(pair: WeightPair, base: View, candidate: View, errors: Errors) -> TensorDiff:
    result = unchanged(pair, base, candidate)
    if errors.is_zero:
        return result
    result.max_error = min(errors.largest_error, 1e308)
    is_measurable = 0 < errors.noise < 1e308 and 0 < errors.signal < 1e308
    is_finite = not (errors.new_nan or errors.new_infinite)
    decibels = (
        10 * log10(errors.signal / errors.noise) if is_measurable and is_finite else _FLOOR_DB
    )
    result.sqnr_db = round(max(decibels, _FLOOR_DB), 2)
    if not is_finite:
        result.agreement = Agreement.UNEXPLAINED
        result.fault, result.cause = _not_finite(pair.reader, candidate, errors)
    elif errors.unexplained:
        result.agreement = Agreement.UNEXPLAINED
        result.fault, result.cause = _unexplained(base, candidate, errors)
    elif scale := _oversized_scale(candidate, errors):
        result.agreement, result.fault = Agreement.UNEXPLAINED, Fault.CHANGED
        result.cause = f"one step of its scale {code(scale.name)} is more than its largest value"
    elif base.is_lossy or candidate.is_lossy or base.encoding != candidate.encoding:
        result.agreement = Agreement.EXPLAINED
        result.fault, result.cause = _explained(candidate, errors, result.sqnr_db)
    else:
        result.agreement = Agreement.LOSSLESS
    return result


def unchanged(pair: WeightPair, base: View, candidate: View) -> TensorDiff:
    old, new = base.encoding, candidate.encoding
    return TensorDiff(
        base=base.name,
        candidate=candidate.name,
        layer=pair.op.label,
        op=pair.op.sources[0].op if pair.op.sources else pair.op.op,
        shape=base.shape,
        base_encoding=str(old),
        candidate_encoding=str(new),
        is_layer_named=bool(pair.op.sources and pair.op.sources[0].name),
        base_grade=old.grade,
        candidate_grade=new.grade,
        candidate_element=new.element,
        candidate_bits=new.bits,
        has_one_scale=new.scales is Scales.PER_TENSOR,
        base_bytes=_share_of_bytes(base, pair.base.whole),
        candidate_bytes=_share_of_bytes(candidate, pair.candidate.whole),
        relation=None if type(base) is type(candidate) is Stored else _relation(base, candidate),
    )


def _relation(base: View, candidate: View) -> str | None:
    relations = [layer.relation for layer in base.layers + candidate.layers if layer.relation]
    if relations.count("transposed") % 2 == 0:
        relations = [relation for relation in relations if relation != "transposed"]
    return ", ".join(dict.fromkeys(relations)) or None


def _share_of_bytes(part: View, whole: View) -> int:
    return sum([tensor.nbytes for tensor in part.tensors]) * part.size // max(whole.size, 1)


def _quantized(view: View) -> Dequantized | None:
    return next((layer for layer in view.layers if isinstance(layer, Dequantized)), None)


def _not_finite(reader: Op, candidate: View, errors: Errors) -> Verdict:
    if quantized := _quantized(candidate):
        scale = quantized.scale.view
        if not all(np.isfinite(scale.read(box)).all() for box in tiles(scale.shape)):
            return Fault.NOT_FINITE, f"its scale {code(scale.name)} is not finite"
    if errors.new_nan:
        return Fault.NOT_FINITE, f"{_count(errors.new_nan, candidate)} now NaN"
    cause = f"{_count(errors.new_infinite, candidate)} now infinite"
    destroys = reader.traits.multiplies or (reader.traits.adds and errors.new_positive_infinite > 0)
    return Fault.NOT_FINITE if destroys or errors.unexplained else Fault.INFINITE_MASK, cause


def _unexplained(base: View, candidate: View, errors: Errors) -> Verdict:
    how_many = _count(errors.unexplained, candidate)
    if errors.clamped == errors.unexplained and candidate.encoding.grade is Grade.HALF:
        return Fault.CLAMPED, f"{how_many} clamped, from as much as {errors.largest:.3g}"
    if quantized := _quantized(candidate):
        if axis := _right_axis(base, candidate):
            return Fault.WRONG_AXIS, f"its scales belong on {axis}"
        if errors.shrunk == errors.unexplained:
            scale = quantized.scale.view
            if not all(scale.read(box).all() for box in tiles(scale.shape)):
                fault = (
                    Fault.ZERO_SCALE
                    if errors.noise > _NOTICEABLE * errors.signal
                    else Fault.CHANGED
                )
                return fault, f"its scale {code(scale.name)} is zero"
            if quantized.inner.dtype.bits == 32 or errors.unexplained < candidate.size / 2:
                return Fault.SATURATED, f"{how_many} beyond the range of {quantized.inner.encoding}"
    if errors.noise > errors.signal / 2 and errors.unexplained > max(candidate.size / 2, 8):
        return Fault.UNRELATED, "the values bear no likeness to the base's"
    return Fault.CHANGED, f"{how_many} changed, by as much as {errors.largest_error:.3g}"


def _oversized_scale(candidate: View, errors: Errors) -> View | None:
    """Such a scale explains any error, but no quantizer computed it from these values."""
    quantized = _quantized(candidate) if errors.largest_error > errors.largest / 20 else None
    if quantized is None or not quantized.inner.dtype.is_integer or quantized.inner.dtype.bits > 16:
        return None
    scale = quantized.scale.view
    is_oversized = any(np.abs(scale.read(b)).max() > 2 * errors.largest for b in tiles(scale.shape))
    return scale if is_oversized and not isinstance(candidate, Scaled) else None


def _right_axis(base: View, candidate: View) -> str | None:
    """The axis along which the same scales would explain the error, if there is one."""
    while isinstance(candidate, Transposed):
        base, candidate = Transposed(base, candidate.inverse), candidate.inner
    if not isinstance(quantized := candidate, Dequantized):
        return None
    shape, scale, zero = quantized.shape, quantized.scale.view, quantized.zero
    for axis, size in enumerate(shape):
        if scale.size in scale.shape and 1 < size == scale.size and scale.shape[axis] == 1:
            grids = [
                Grid.along(view, shape, (axis,)) for view in (scale, zero and zero.view) if view
            ]
            other = Dequantized(
                quantized.inner, grids[0], grids[-1] if zero else None, quantized.dtype
            )
            (errors,) = stream.compare_all([(base, other)])
            if isinstance(errors, Errors) and not errors.unexplained:
                return f"axis {axis}, not axis {scale.shape.index(scale.size)}"
    return None


def _explained(candidate: View, errors: Errors, decibels: float) -> Verdict:
    quantized = _quantized(candidate)
    if decibels >= _POOR_DB or not errors.signal:
        return None, None
    if quantized is None:
        if errors.largest < 1e-5 and candidate.encoding.grade is Grade.HALF:
            return Fault.FLUSHED, f"{errors.largest:.3g} is too small for {candidate.encoding}"
        return None, None
    peak = errors.largest / (errors.signal / candidate.size) ** 0.5
    if quantized.is_per_tensor and peak > _OUTLIER:
        return None, f"an outlier at {peak:.0f}x the RMS sets the one scale for the whole tensor"
    if quantized.inner.encoding.bits < 8:
        return None, f"few levels in {quantized.inner.encoding}"
    return None, "its scale is coarse for these values"


def _count(count: int, view: View) -> str:
    return "the value is" if view.size == 1 else f"{count:,} of {view.size:,} values are"
