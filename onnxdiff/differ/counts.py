"""Counts and sizes, before and after."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from onnxdiff.inspection.model import Model
from onnxdiff.inspection.profile import TensorSummary
from onnxdiff.inspection.tensors import Tensor

_MOST_BLAMED = 20


class Delta(msgspec.Struct):
    name: str
    before: int
    after: int
    change: int
    nodes: list[str] = []  # of an operator: their names in either model, for JSON and HTML


def deltas(before: Mapping[str, int], after: Mapping[str, int]) -> list[Delta]:
    """One row for each key, the largest changes first."""
    counts = {name: (before.get(name, 0), after.get(name, 0)) for name in {*before, *after}}
    rows = [Delta(name, old, new, new - old) for name, (old, new) in counts.items()]
    return sorted(rows, key=lambda row: (-abs(row.change), -row.after, row.name))


def name_nodes(operators: list[Delta], *models: Model) -> None:
    """Gives each operator the nodes that it counts, so that a search of the report finds them."""
    labels = defaultdict(list)
    for model in models:
        for node in model.nodes:
            labels[node.op].append(node.label)
    for row in operators:
        row.nodes = list(dict.fromkeys(labels[row.name]))


def new_tensors(before: Iterable[Tensor], after: Iterable[Tensor]) -> list[TensorSummary]:
    """The largest tensors for which the base has none of the same dtype and shape."""
    known = {(tensor.name, tensor.dtype, tensor.shape): tensor for tensor in before}
    spare, new = Counter((tensor.dtype, tensor.shape) for tensor in known.values()), []
    for tensor in sorted(after, key=lambda t: (t.name, t.dtype, t.shape) not in known):
        spare[tensor.dtype, tensor.shape] -= 1
        if spare[tensor.dtype, tensor.shape] < 0:
            new.append(TensorSummary(tensor.name, tensor.dtype.name, tensor.shape, tensor.nbytes))
    return sorted(new, key=lambda tensor: -tensor.size_bytes)[:_MOST_BLAMED]
