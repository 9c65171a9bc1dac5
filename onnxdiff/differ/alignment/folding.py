"""Folds per-channel scaling into a layer's weight, where the other model has done so."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from onnxdiff.differ.alignment import gains
from onnxdiff.differ.alignment.correspondence import Correspondence, Edit, Why
from onnxdiff.differ.alignment.gains import with_constants
from onnxdiff.differ.weights import likeness
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.tensors import whole
from onnxdiff.ir import kinds
from onnxdiff.ir.graph import Op, Value
from onnxdiff.ir.refusals import DeclinedError
from onnxdiff.ir.views.basic import FOLD_ERROR, Derived, Scaled, View
from onnxdiff.ir.views.samples import sample

_SHIFTING = {"Add", "Sub", "BatchNormalization"}
_SCALING = {"Mul", "Div", "BatchNormalization"}
_LONGEST_CHAIN = 6
_CANCELLING = 1000  # an offset this much larger than what is left of it has cost digits


class _Affine(NamedTuple):
    """What `steps` do to each output channel. `error` is what their encodings leave of `shift`."""

    steps: list[Op]
    scale: Array
    shift: Array
    error: Array

    def parts(self, ops: set[str]) -> list[View]:
        steps = [step for step in self.steps if step.op in ops]
        return [value.constant for step in steps for value in step.operands if value.constant]


class _Layer:
    """A layer, and the chain of per-channel steps that only it feeds."""

    def __init__(self, match: Correspondence, op: Op, weight: View, is_matrix: bool) -> None:
        self._match = match
        self.op, self.weight, self.groups = op, weight, op.kind.attributes.get("group", 1)
        self.channels = weight.shape[op.op != "Conv"] * (
            self.groups if op.op == "ConvTranspose" else 1
        )
        spatial = len(weight.shape) - 2
        self.bias_shape = (
            (1, self.channels, *[1] * spatial) if op.traits.slides else (self.channels,)
        )
        # Only for these is axis 1 known to be the channel axis.
        self._rank = len(weight.shape) if op.traits.slides or is_matrix else 1
        self.chain: list[Op] = []
        while len(self.chain) < _LONGEST_CHAIN and (step := self._after([op, *self.chain][-1])):
            self.chain.append(step)

    def _after(self, previous: Op) -> Op | None:
        value = previous.outputs[0]
        readers = self._match.readers_of(value)
        if len(readers) != 1 or value in self._match.values:
            return None
        if (step := readers[0]).op not in _SHIFTING | _SCALING:
            return None
        views = [operand and operand.constant for operand in step.inputs[1:]]
        if step in self._match.ops or step.edges or step.kind.opset < 7:
            return None
        if not views or None in views:
            return None
        shapes = [view.shape for view in views if view and view.dtype.is_float]
        if step.op == "BatchNormalization":
            attributes = step.kind.attributes
            is_plain = not attributes.get("training_mode") and "spatial" not in attributes
            fits = shapes == [(self.channels,)] * 4 and self._rank > 1 and len(step.outputs) == 1
            return step if is_plain and fits else None
        return step if len(shapes) == 1 and self._is_per_channel(shapes[0]) else None

    def _is_per_channel(self, shape: tuple[int, ...]) -> bool:
        padded = (1,) * (self._rank - len(shape)) + shape
        per_channel = (1,) * (self._rank - len(self.bias_shape)) + self.bias_shape
        return padded in (per_channel, (1,) * self._rank)

    def prefixes(self) -> list[_Affine]:
        found = [_Affine([], np.ones(self.channels), *np.zeros((2, self.channels)))]
        for step in self.chain:
            before, after = found[-1], _then(found[-1], step)
            if np.abs(before.shift * after.scale / before.scale).max() > _CANCELLING * (
                1 + np.abs(after.shift).max()
            ):
                break
            found.append(after)
        return found

    def scaled(self, affine: _Affine) -> View:
        if not (parts := affine.parts(_SCALING)):
            return self.weight
        factor = affine.scale[:, None] if self.op.op == "Conv" else affine.scale[None]
        if self.op.op == "ConvTranspose":
            factor = factor.reshape(self.groups, -1).repeat(self.weight.shape[0] // self.groups, 0)
        return Scaled(
            self.weight, factor.reshape(factor.shape + (1,) * (len(self.weight.shape) - 2)), parts
        )


def edits(
    match: Correspondence, base: Op, candidate: Op, has_two_axes: Callable[[Value], bool]
) -> list[Edit]:
    """The exact folds that make two matched layers most alike. Often there is none."""
    old, new = map(_weight, (base, candidate))
    if not old or not new or old.shape != new.shape or not old.dtype.is_float or old.size == 0:
        return []
    if len(old.shape) < 2 or (len(old.shape) > 2 and not base.traits.slides):
        return []
    if base.op == "MatMul" and (edit := gains.moved(match, base, candidate)):
        return [edit]
    is_matrix = any(node.op.endswith("Gemm") for node in base.sources + candidate.sources)
    if base.op == "MatMul" and not is_matrix and _feeds_batch_norm(match, base, candidate):
        is_matrix = has_two_axes(base.operands[0])
    layers = _Layer(match, base, old, is_matrix), _Layer(match, candidate, new, is_matrix)
    chains = [[step.op for step in layer.chain] for layer in layers]
    if chains[0] == chains[1] or _SCALING.isdisjoint(chains[0] + chains[1]):
        return []
    try:
        best = _best_prefixes(*layers)
    except UnreadableError, DeclinedError:
        return []
    return list(filter(None, map(_edit, layers, best, strict=False)))


def _weight(op: Op) -> View | None:
    """A lookup of rows counts as a layer, with its table for a weight."""
    if op.op == "Gather" and op.kind.attributes["axis"] != 0:
        return None
    return value.constant if (value := op.input(op.op != "Gather")) else None


def _feeds_batch_norm(match: Correspondence, *layers: Op) -> bool:
    readers = [reader for op in layers for reader in match.readers_of(op.outputs[0])]
    readers += [later for reader in readers for later in match.readers_of(reader.outputs[0])]
    return any(reader.op == "BatchNormalization" for reader in readers)


def _best_prefixes(base: _Layer, candidate: _Layer) -> tuple[_Affine, ...]:
    """How much of each chain the other model has folded, judged by samples. Empty for none."""
    options = [
        [(a, sample(layer.scaled(a))) for a in layer.prefixes()] for layer in (base, candidate)
    ]
    scores = [
        (likeness.distance(first, second), likeness.distance(old.shift, new.shift), old, new)
        for (old, first), (new, second) in product(*options)
    ]
    unfolded = scores[0][0]
    folded = [s for s in reversed(scores) if s[2].parts(_SCALING) or s[3].parts(_SCALING)]
    weights, _, *best = min(folded, key=lambda score: score[0] + score[1] / 4)
    return tuple(best) if weights <= 1.1 * unfolded or unfolded > likeness.ALIKE < weights else ()


def _then(before: _Affine, step: Op) -> _Affine:
    views = [value.constant for value in step.operands if value.constant]
    values = [view.values().ravel().astype(np.float64) for view in views]
    one, zero = np.ones(1), np.zeros(1)
    if step.op == "BatchNormalization":
        gamma, beta, mean, variance = values
        factor = gamma / np.sqrt(variance + step.kind.attributes["epsilon"])
        terms = [beta, -mean * factor]
    else:
        factor = {"Mul": values[0], "Div": 1 / values[0]}.get(step.op, one)
        terms = [{"Add": values[0], "Sub": -values[0]}.get(step.op, zero)]
    terms.append(before.shift * factor)
    relative = FOLD_ERROR + sum(view.relative_slack for view in views)
    steps = sum(np.ravel(view.slack(whole(view.shape))) for view in views)
    error = before.error * np.abs(factor) + relative * sum(map(np.abs, terms)) + steps
    return _Affine([*before.steps, step], before.scale * factor, sum(terms, zero), error)


def _edit(layer: _Layer, affine: _Affine) -> Edit | None:
    """The layer takes the scale into its weight, and the last step becomes an Add of the shift."""
    op, steps = layer.op, affine.steps
    if not affine.parts(_SCALING) and len(steps) < 2:
        return None
    sources = (*op.sources, *(node for step in steps for node in step.sources))
    scaled = with_constants(op, {op.op != "Gather": layer.scaled(affine)})
    scaled, last = replace(scaled, sources=sources), steps[-1]
    gone: dict[Op, Op | None] = dict.fromkeys(steps)
    if not (parts := affine.parts(_SHIFTING)):
        return Edit(Why.FOLD, {op: replace(scaled, outputs=last.outputs), **gone})
    shift, error = (array.reshape(layer.bias_shape) for array in (affine.shift, affine.error))
    named = parts[1] if len(parts) > 3 and steps[0].op == "BatchNormalization" else parts[0]
    bias = Derived(shift.astype(layer.weight.dtype.computed_as), [named, *parts], error)
    shifted = replace(last, kind=kinds.standard("Add", {}), inputs=[op.outputs[0], None])
    shifted = replace(with_constants(shifted, {1: bias}), sources=sources)
    return Edit(Why.FOLD, {op: scaled, **gone, last: shifted})
