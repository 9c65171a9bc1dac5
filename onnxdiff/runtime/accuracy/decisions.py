"""Outputs that follow from a choice, such as a ranking or a predicted duration.

The least rounding can change such a choice, and with it the order or the number of the results.
A large difference there does not prove that a model is broken.
"""

from typing import NamedTuple

from onnxdiff.evaluate.feeds.roles import roles
from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.model import Model
from onnxdiff.ir import traits

_SEARCHES = {f"com.microsoft::{name}" for name in ("BeamSearch", "GreedySearch", "Sampling")}
_SIZED_BY_VALUES = {"NonZero", "NonMaxSuppression", "Unique", "Range", "ConstantOfShape"}
_SIZED_BY_LATER_INPUTS = {"Reshape", "Expand", "Slice", "Tile", "Compress", "TopK", "Split"}


class Decisions(NamedTuple):
    """Names of tensors."""

    inexact: set[str]  # computed in floats from the inputs
    chosen: set[str]  # picked by an index that was
    resized: set[str]  # sized by a value that was
    unordered: frozenset[str] = frozenset()  # in the order of a TopK that promises none


def trace(model: Model) -> Decisions:
    floats = {name for name, role in roles(model).items() if role.dtype.is_float}
    found = Decisions(floats, set(), set())
    _follow(model.graph, found)
    return found._replace(unordered=_unordered(model.graph))


def _unordered(graph: Graph) -> frozenset[str]:
    found: set[str] = set()
    for node in graph.dataflow_order() if any(n.op == "TopK" for n in graph.nodes) else ():
        nature = traits.of(node.op)
        keeps_order = nature.is_elementwise or nature.picks or nature.rearranges
        is_open = node.op == "TopK" and node.attributes.get("sorted", 1) == 0
        if is_open or (keeps_order and not found.isdisjoint(node.inputs)):
            found.update(node.outputs)
    return frozenset(found)


def _rounds(op: str) -> bool:
    """It computes in floats, whatever it reads: weights are floats."""
    nature = traits.of(op)
    normalizes = nature.multiplies and not nature.is_elementwise
    return nature.is_product or nature.is_quantized or nature.is_random or normalizes


def _follow(graph: Graph, found: Decisions) -> None:
    inexact, chosen, resized, _ = found
    for node in graph.dataflow_order():
        read = node.reads()
        for inner in node.subgraphs():
            if not inexact.isdisjoint(node.inputs):
                inexact.update(inner.inputs)
            _follow(inner, found)
            read += inner.outputs
        written = [name for name in node.outputs if name]
        if _is_sized_by(node, inexact) or not resized.isdisjoint(read):
            resized.update(written)
            chosen.update(written)
        if traits.of(node.op).measures:
            continue
        is_inexact = not inexact.isdisjoint(read)
        if is_inexact or _rounds(node.op):
            inexact.update(written)
        if not chosen.isdisjoint(read) or (is_inexact and node.op in ("ArgMax", "ArgMin")):
            chosen.update(written)
        elif is_inexact and node.op == "TopK":
            chosen.update(written[1:])


def _is_sized_by(node: Node, inexact: set[str]) -> bool:
    if node.op == "Loop":
        deciding = node.inputs[:2] + [name for g in node.subgraphs() for name in g.outputs[:1]]
    elif node.op in _SIZED_BY_LATER_INPUTS:
        deciding = node.inputs[1:]
    else:
        deciding = node.inputs if node.op in _SIZED_BY_VALUES else []
    return node.op in _SEARCHES or not inexact.isdisjoint(deciding)
