"""Compares every paired weight."""

from collections import defaultdict
from collections.abc import Hashable

from onnxdiff.differ.records import TensorNote, WeightsDiff
from onnxdiff.differ.weights import diagnosis, refolded, stream
from onnxdiff.differ.weights.pairs import WeightPair
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.tensors import SparseTensor, Tensor
from onnxdiff.ir.views.basic import Stored, Transposed, View, transposed
from onnxdiff.progress import Progress, silent


def compare_pairs(
    pairs: list[WeightPair], summary: WeightsDiff, progress: Progress = silent
) -> None:
    """Sets each pair's `result`. A weight that many nodes read is compared once."""
    distinct: dict[Hashable, list[WeightPair]] = defaultdict(list)
    views = {}
    for pair in pairs:
        base, candidate = pair.base.view, pair.candidate.view
        if base.identity == candidate.identity and type(base) is Stored and _is_finite(base):
            pair.result = diagnosis.unchanged(pair, base, candidate)
        else:
            distinct[_key(base, candidate)].append(pair)
            views[pair] = base, candidate
    outcomes = stream.compare_all([views[group[0]] for group in distinct.values()], progress)
    for group, errors in zip(distinct.values(), outcomes, strict=True):
        base, _ = views[group[0]]
        if isinstance(errors, UnreadableError):
            summary.unreadable.append(note(base.tensors[0], str(errors)))
            continue
        if errors.not_finite_in_both:
            summary.flawed_in_both.append(note(base.tensors[0], "has values that are not finite"))
        errors = refolded.second_look(group[0].op, *views[group[0]], errors)
        for pair in group:
            pair.result = diagnosis.describe(pair, *views[pair], errors)


def _key(base: View, candidate: View) -> Hashable:
    """The same for a pair and its transpose, as where a table of embeddings is also the head."""
    if isinstance(base, Transposed):
        return base.inner.identity, transposed(candidate, base.inverse).identity
    return base.identity, candidate.identity


def _is_finite(view: Stored) -> bool:
    """A quick look at a small tensor. False only means that it needs a closer one."""
    content = view.tensor.content
    if content is None or not view.dtype.is_float:
        return content is not None
    high_bytes = content[view.dtype.bits // 8 - 1 :: max(1, view.dtype.bits // 8)]
    return view.dtype.bits >= 32 and b"\x7f" not in high_bytes and b"\xff" not in high_bytes


def stored_size(tensor: Tensor) -> int:
    if isinstance(tensor, SparseTensor):
        return tensor.entries.nbytes + tensor.indices.nbytes
    return tensor.nbytes


def note(tensor: Tensor, text: str) -> TensorNote:
    return TensorNote(tensor.name, stored_size(tensor), text)
