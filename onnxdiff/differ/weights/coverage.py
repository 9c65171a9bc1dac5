"""Says how much of the weights was compared, and looks at those that were not."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from onnxdiff.differ.records import TensorNote, WeightsDiff
from onnxdiff.differ.weights.pairs import WeightPair, is_parameter
from onnxdiff.differ.weights.summary import note, stored_size
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.tensors import Tensor, tiles
from onnxdiff.ir.graph import FlatGraph, Op
from onnxdiff.ir.views.basic import View

_PACKED_WEIGHT = 256  # elements
_WORTH_A_NOTE = 1024  # bytes


class Unverified(NamedTuple):
    base: list[Op]  # that were not evaluated
    candidate: list[Op]  # that were not shown to be harmless


def fill(
    summary: WeightsDiff,
    base: FlatGraph,
    candidate: FlatGraph,
    pairs: list[WeightPair],
    ops: Unverified,
    kept: Mapping[Op, Op],
) -> None:
    compared = [pair for pair in sorted(pairs, key=lambda p: p.op.position) if pair.result]
    results = {
        (r.base, r.candidate, r.shape, r.agreement): r for p in compared[::-1] if (r := p.result)
    }
    summary.tensors = list(results.values())[::-1]
    missed = {t: "cannot be read" for p in pairs if not p.result for t in p.base.whole.tensors}
    if ops.base or ops.candidate:
        seen = {part.value.key for pair in compared for part in (pair.base, pair.candidate)}
        for view in _weights(ops.base, seen):
            missed |= dict.fromkeys(view.tensors, "has no counterpart in the candidate")
        _look_at_unpaired(summary, base, ops.candidate, seen)
    summary.not_compared = [note(tensor, why) for tensor, why in missed.items()]
    total = sum(map(stored_size, _tensors(_weights(base.ops, set())))) if missed else 0
    summary.compared_fraction = 1 - sum(map(stored_size, missed)) / total if total else 1.0
    summary.bad_scales = [
        TensorNote(name, 0, problem)
        for name, problem in candidate.notes.bad_scales.items()
        if name not in base.notes.bad_scales
        and len(candidate.notes.bad_scales) > len(base.notes.bad_scales)
    ]
    summary.overrides_lost = list(_overrides_lost(base, candidate, kept))
    summary.unused = _new_waste(_unused, base, candidate)
    summary.duplicated = _new_waste(_duplicated, base, candidate)


def _new_waste(
    find: Callable[[FlatGraph], list[TensorNote]], base: FlatGraph, candidate: FlatGraph
) -> list[TensorNote]:
    found = find(candidate)
    wasted = sum(entry.size_bytes for entry in found)
    return found if found and wasted > sum(entry.size_bytes for entry in find(base)) else []


def _unused(graph: FlatGraph) -> list[TensorNote]:
    model = graph.model
    large = (t for g in model.graphs for t in g.initializers.values() if t.nbytes >= _WORTH_A_NOTE)
    return [note(t, "is never read") for t in large if t.name not in model.read_names]


def _duplicated(graph: FlatGraph) -> list[TensorNote]:
    copies = [(t, first) for t, first in graph.notes.copies.items() if t.nbytes >= _WORTH_A_NOTE]
    views = _weights(graph.ops, set()) if copies else []
    # Scales and zero points repeat in every sound quantization.
    incidental = {graph.notes.copies.get(t, t) for view in views for t in view.tensors[1:]}
    unused = {entry.name for entry in _unused(graph)} if copies else set()
    return [
        note(tensor, f"repeats {first.name}")
        for tensor, first in copies
        if first not in incidental and unused.isdisjoint([tensor.name, first.name])
    ]


def _weights(ops: Iterable[Op], seen: set[Hashable]) -> list[View]:
    values = (value for op in ops for value in op.operands if value.key not in seen)
    views = {value.key: value.constant for value in values if value.constant}
    return [view for view in views.values() if not is_parameter(view)]


def _tensors(views: Iterable[View]) -> set[Tensor]:
    return {tensor for view in views for tensor in view.tensors}


def _look_at_unpaired(
    summary: WeightsDiff, base: FlatGraph, ops: list[Op], seen: set[Hashable]
) -> None:
    for op in ops:
        for view in _weights([op], seen):
            seen.add(view.identity)
            if view.dtype.is_float and _has_nan(view):
                summary.not_finite.append(note(view.tensors[0], "holds NaN"))
            elif view.dtype.bits <= 8 and view.size >= _PACKED_WEIGHT and "::" in op.op:
                summary.unknown_layouts.append(note(view.tensors[0], op.op))
    if summary.not_finite and any(map(_has_nan, _weights(base.ops, set()))):
        summary.not_finite = []


def _has_nan(view: View) -> bool:
    try:
        return view.dtype.is_float and any(np.isnan(view.read(b)).any() for b in tiles(view.shape))
    except UnreadableError:
        return False


def _overrides_lost(
    base: FlatGraph, candidate: FlatGraph, kept: Mapping[Op, Op]
) -> Iterator[TensorNote]:
    """Defaults that can still be fed, but that the candidate does not read where the base does."""
    names = set(base.model.overridable_inputs).intersection(candidate.model.overridable_inputs)
    if not names:
        return
    readers: list[dict[str, set[Op]]] = [{name: set() for name in names} for _ in range(2)]
    for side, graph in zip(readers, (base, candidate), strict=True):
        for op in graph.ops:
            for tensor in _tensors(value.constant for value in op.operands if value.constant):
                if tensor.name in names:
                    side[tensor.name].add(op if graph is base else kept.get(op, op))
    for name in sorted(names):
        before, after = (side[name] & kept.keys() for side in readers)
        if before != after or (readers[0][name] and not readers[1][name]):
            yield TensorNote(name, 0, "is no longer read where it was")
