"""Shapes of graph that some runtimes refuse, though they have every operator in them.

A table names those that its runtime refuses. `scripts/` has an example of each, to find that out.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from onnxdiff.inspection import dtypes
from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.profile import Profile
from onnxdiff.inspection.tensors import Tensor
from onnxdiff.inspection.validity.problem import repeated
from onnxdiff.ir.graph import Usage
from onnxdiff.targets.records import Lack, Obstacle
from onnxdiff.targets.table import Target

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_NORMALIZATION = ("ReduceMean", "Add", "Sqrt", "Div", "Mul")  # after a Pow
_LAYER_NORMALIZATION_OPSET = 17


class Seen(NamedTuple):
    model: Model
    profile: Profile
    usages: list[Usage]


class Pattern(NamedTuple):
    find: Callable[[Seen], Iterable[str]]  # the labels of the nodes or tensors that have it
    reason: str
    is_certain: bool = True


def refusals(target: Target, seen: Seen) -> Iterator[Obstacle]:
    for quirk in target.table.quirks:
        pattern = PATTERNS[quirk.name]
        if quirk.holds(target.release) and (labels := list(pattern.find(seen))):
            reason = pattern.reason + (f", up to {quirk.until}" if quirk.until else "")
            yield Obstacle(Lack.PATTERN, quirk.name, reason, labels, pattern.is_certain)


def stored_tensors(graphs: Iterable[Graph]) -> dict[str, Tensor]:
    """Their initializers and the values of their Constant nodes, by name."""
    stored: dict[str, Tensor] = {}
    for graph in graphs:
        stored |= graph.initializers
        for node in graph.nodes:
            if node.op == "Constant" and isinstance(value := node.attributes.get("value"), Tensor):
                stored |= dict.fromkeys(node.outputs, value)
    return stored


def _empty_graph(seen: Seen) -> Iterator[str]:
    graph = seen.model.graph
    if not graph.outputs and not graph.initializers and not any(n.outputs for n in graph.nodes):
        yield seen.model.proto.graph.name


def _function_calls(seen: Seen) -> Iterator[str]:
    return (node.label for node in seen.model.nodes if seen.model.function_called_by(node))


def _stale_shapes(seen: Seen) -> Iterator[str]:
    return (problem.subject for problem in seen.profile.problems if problem.is_stale_shape)


def _sparse_weights(seen: Seen) -> Iterator[str]:
    sparse = {weight.values.name for weight in seen.model.proto.graph.sparse_initializer}
    return (node.label for node in seen.model.nodes if sparse.intersection(node.inputs))


def _mixed_arithmetic(seen: Seen) -> Iterator[str]:
    for usage in seen.usages:
        if usage.op in _ARITHMETIC and len(set(usage.inputs) - {dtypes.UNDEFINED}) > 1:
            yield from (node.label for node in usage.nodes)


def _float_remainders(seen: Seen) -> Iterator[str]:
    for usage in seen.usages:
        is_float = any(kind and kind.is_float for kind in usage.inputs)
        if usage.op == "Mod" and is_float and not usage.attributes.get("fmod"):
            yield from (node.label for node in usage.nodes)


def _blocks_without_size(seen: Seen) -> Iterator[str]:
    stored = stored_tensors(seen.model.graphs)
    for node in seen.model.nodes:
        if node.op == "DequantizeLinear" and not node.attributes.get("block_size"):
            scales = [stored[name] for name in node.inputs[1:2] if name in stored]
            if any(sum(size > 1 for size in scale.shape) > 1 for scale in scales):
                yield node.label


def _empty_branches(seen: Seen) -> Iterator[str]:
    """Optimum's merged encoder-decoder models return such a placeholder for an unchanged cache."""

    def emptiness(branch: Graph) -> tuple[bool, ...]:
        own = stored_tensors([branch])
        return tuple(name in own and 0 in own[name].shape for name in branch.outputs)

    constants = stored_tensors(seen.model.graphs).keys()
    for node in seen.model.nodes:
        is_open = node.op == "If" and constants.isdisjoint(node.inputs)
        if is_open and len(set(map(emptiness, node.subgraphs()))) > 1:
            yield node.label


def _half_normalizations(seen: Seen) -> Iterator[str]:
    """Fusing one removes the Cast of an exponent that the others share."""
    model, readers = seen.model, defaultdict(list)
    for node in model.nodes:
        for name in node.inputs:
            readers[name].append(node)
    centred = {name for node in model.nodes if node.op == "Sub" for name in node.outputs}
    fused_sooner = centred if model.opsets.get("", 0) >= _LAYER_NORMALIZATION_OPSET else set()

    def starts_one(node: Node) -> bool:
        for op in _NORMALIZATION:
            following = [reader for name in node.outputs for reader in readers[name]]
            if [reader.op for reader in following] != [op]:
                return False
            node = following[0]
        return True

    halves = (dtypes.FLOAT16, dtypes.FLOAT16)
    powers = (n for u in seen.usages if u.op == "Pow" and u.inputs == halves for n in u.nodes)
    found = [node for node in powers if node.inputs[0] not in fused_sooner and starts_one(node)]
    return (node.label for node in found if len(found) > 1)


PATTERNS = {
    "empty-graph": Pattern(_empty_graph, "the graph computes nothing"),
    "repeated-input": Pattern(lambda s: repeated(s.model.graph.inputs), "an input is listed twice"),
    "local-function": Pattern(_function_calls, "local functions must be inlined first"),
    "stale-shape": Pattern(_stale_shapes, "a declared shape contradicts the inferred one"),
    "sparse-weight": Pattern(_sparse_weights, "sparse initializers are not read"),
    "mixed-arithmetic": Pattern(_mixed_arithmetic, "arithmetic mixes two types"),
    "float-remainder": Pattern(_float_remainders, "`Mod` of floats needs `fmod=1`"),
    "blocks-without-size": Pattern(
        _blocks_without_size, "`DequantizeLinear` has a scale for each block, and no `block_size`"
    ),
    "empty-branch": Pattern(
        _empty_branches, "`If` may not return an empty constant from one branch alone"
    ),
    "half-normalizations": Pattern(
        _half_normalizations,
        "the default optimization level fails on normalizations spelled out in float16",
        is_certain=False,
    ),
}
