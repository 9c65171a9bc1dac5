"""How many nodes fall back to the CPU, and in how many pieces."""

from collections.abc import Collection, Iterator

from onnxdiff.inspection.graph import Graph, Node
from onnxdiff.inspection.model import Model
from onnxdiff.ir import traits


def working_nodes(model: Model) -> set[Node]:
    """Those that compute on data. onnxruntime folds the constant ones when it loads the model,
    except DequantizeLinear, and keeps arithmetic on shapes on the CPU on purpose.
    """
    return {node for body in _bodies(model) for node in _working(body, set())}


def _working(graph: Graph, outer: set[str]) -> Iterator[Node]:
    idle = {"", *outer, *graph.initializers}
    for node in graph.dataflow_order():
        kind, inner = traits.of(node.op), node.subgraphs()
        stays = kind.is_random or inner or node.proto.op_type == "DequantizeLinear"
        if kind.measures or (idle.issuperset(node.inputs) and not stays):
            idle.update(node.outputs)
        else:
            yield node
        for subgraph in inner:
            yield from _working(subgraph, idle)


def count_pieces(model: Model, nodes: Collection[Node]) -> int:
    """Nodes are one piece where one reads another's output. Joins them by union and find."""
    leader = {node: node for node in nodes}

    def find(node: Node) -> Node:
        while leader[node] is not node:
            leader[node] = node = leader[leader[node]]
        return node

    for graph in (graph for body in _bodies(model) for graph in body.walk()):
        members = [node for node in graph.nodes if node in leader]
        producers = {name: node for node in members for name in node.outputs if name}
        for node in members:
            for name in producers.keys() & node.inputs:
                leader[find(node)] = find(producers[name])
    return len(set(map(find, nodes)))


def _bodies(model: Model) -> list[Graph]:
    return [model.graph, *(function.body for function in model.functions.values())]
