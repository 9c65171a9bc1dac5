"""Tensors that are undefined, defined twice, or read before they are computed."""

from collections import ChainMap
from collections.abc import Iterator

from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.validity.problem import Flaw, Problem, repeated

Scope = ChainMap[str, Node | None]  # each visible name, and its node. Inputs and weights have none.


def problems(graph: Graph, is_main: bool) -> Iterator[Problem]:
    """onnxruntime sorts the nodes of the main graph, and of no other."""
    return _problems(graph, ChainMap(), set(), is_main)


def _problems(graph: Graph, outer: Scope, done: set[Node], is_main: bool) -> Iterator[Problem]:
    yield from _redefinitions(graph)
    producers = {name: node for node in graph.nodes for name in node.outputs if name}
    scope = outer.new_child({**producers, **dict.fromkeys([*graph.inputs, *graph.initializers])})
    late = {}
    for node in graph.nodes:
        for name in filter(None, node.inputs):
            if name not in scope:
                yield Problem(Flaw.UNDEFINED, name, f"is read by {node.op} but never defined")
            elif (producer := scope[name]) and producer not in done:
                is_forgiven = is_main or name not in producers
                late[name] = Flaw.OFF_SPEC if is_forgiven else Flaw.UNLOADABLE
        for inner in node.subgraphs():
            yield from _subgraph(inner, node, scope, done)
            yield from _problems(inner, scope, done, is_main=False)
        done.add(node)
    for name in graph.outputs:
        if name not in scope:
            yield Problem(Flaw.UNDEFINED, name, "is an output that nothing produces")
        elif name not in scope.maps[0]:
            yield Problem(Flaw.UNLOADABLE, name, "is returned by a subgraph with no Identity node")
    if stuck := set(graph.nodes) - set(graph.dataflow_order()):
        first = next(node for node in graph.nodes if node in stuck)
        yield Problem(Flaw.UNLOADABLE, first.label, "is on a cycle, or after one")
    else:
        message = "is read before the node that produces it: the nodes are not sorted"
        yield from (Problem(flaw, name, message) for name, flaw in late.items())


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


def _subgraph(graph: Graph, node: Node, outer: Scope, done: set[Node]) -> Iterator[Problem]:
    if not graph.proto.name:
        yield Problem(Flaw.UNLOADABLE, node.label, "has a subgraph with no name")
    for name in _computed(graph):
        if name in outer and (outer[name] is None or outer[name] in done):
            # onnxruntime misses the clash if its own order puts the outer node later.
            is_certain = outer[name] is None or name in node.reads()
            flaw = Flaw.UNLOADABLE if is_certain else Flaw.OFF_SPEC
            yield Problem(flaw, name, "is defined again inside a subgraph")


def _computed(graph: Graph) -> dict[str, None]:
    return {name: None for node in graph.nodes if node.op != "Constant" for name in node.outputs}
