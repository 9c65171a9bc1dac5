"""Tensors that are undefined, defined twice, or read before they are computed."""

from collections.abc import Iterator

from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.index import GraphIndex
from onnxdiff.inspection.validity.problem import UNSORTED, Flaw, Problem, repeated


def problems(index: GraphIndex, done: set[Node], is_main: bool = False) -> Iterator[Problem]:
    """`done` holds the nodes so far. onnxruntime sorts those of the main graph, and of no other."""
    graph, late = index.graph, {}
    yield from _redefinitions(graph)
    for node in graph.nodes:
        for name in filter(None, node.inputs):
            if not (home := index.home_of(name)).defines(name):
                yield Problem(Flaw.UNDEFINED, name, f"is read by {node.op} but never defined")
            elif name not in home.given and home.producers[name] not in done:
                late[name] = Flaw.OFF_SPEC if is_main or home is not index else Flaw.UNLOADABLE
        for inner in index.children.get(node, ()):
            yield from _subgraph(inner.graph, node, index, done)
            yield from problems(inner, done)
        done.add(node)
    for name in graph.outputs:
        if not index.home_of(name).defines(name):
            yield Problem(Flaw.UNDEFINED, name, "is an output that nothing produces")
        elif not index.defines(name):
            yield Problem(Flaw.UNLOADABLE, name, "is returned by a subgraph with no Identity node")
    if stuck := set(graph.nodes) - set(graph.dataflow_order()):
        first = next(node for node in graph.nodes if node in stuck)
        yield Problem(Flaw.UNLOADABLE, first.label, "is on a cycle, or after one")
    else:
        yield from (Problem(flaw, name, UNSORTED) for name, flaw in late.items())


def _redefinitions(graph: Graph) -> Iterator[Problem]:
    """onnxruntime reads a Constant as one more initializer, and lets the last of a name win."""
    for name in repeated(graph.inputs):
        flaw = Flaw.OFF_SPEC if name in graph.initializers else Flaw.UNLOADABLE
        yield Problem(flaw, name, "is listed as an input more than once")
    computed = _computed(graph)
    produced = [name for node in graph.nodes for name in node.outputs]
    for name in repeated([*produced, *{*graph.inputs, *graph.initializers}]):
        flaw = Flaw.UNLOADABLE if name in computed else Flaw.OFF_SPEC
        yield Problem(flaw, name, "is defined more than once")


def _subgraph(graph: Graph, node: Node, outer: GraphIndex, done: set[Node]) -> Iterator[Problem]:
    if not graph.proto.name:
        yield Problem(Flaw.UNLOADABLE, node.label, "has a subgraph with no name")
    for name in _computed(graph):
        is_given = name in outer.home_of(name).given
        if is_given or outer.producer(name) in done:
            # onnxruntime misses the clash if its own order puts the outer node later.
            flaw = Flaw.UNLOADABLE if is_given or name in node.reads() else Flaw.OFF_SPEC
            yield Problem(flaw, name, "is defined again inside a subgraph")


def _computed(graph: Graph) -> dict[str, None]:
    return {name: None for node in graph.nodes if node.op != "Constant" for name in node.outputs}
