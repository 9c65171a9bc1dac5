"""The branch of a merged model that a feed takes, whose tensors a run can then look at."""

from collections.abc import Callable, Iterable
from operator import attrgetter

import numpy as np

from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.model import Model
from onnxdiff.runtime.process.requests import Values

type Branch = tuple[str, bool] | None


def taken(model: Model, feed: Values) -> Branch:
    """The input that an If of the main graph reads, and its value."""
    flags = (node.inputs[0] for node in model.graph.nodes if node.op == "If")
    return next(((f, bool(np.all(feed[f]))) for f in flags if f in feed), None)


def nodes(
    model: Model, branch: Branch, order: Callable[[Graph], Iterable[Node]] = Graph.dataflow_order
) -> list[Node]:
    """Those of the main graph, with that branch's in place of its If."""
    found: list[Node] = []
    for node in order(model.graph):
        if branch and node.op == "If" and node.inputs[0] == branch[0]:
            found += order(node.attributes["then_branch" if branch[1] else "else_branch"])
        else:
            found.append(node)
    return found


def computed(model: Model, branch: Branch) -> set[str]:
    return {name for node in nodes(model, branch, attrgetter("nodes")) for name in node.outputs}
