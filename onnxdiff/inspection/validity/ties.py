"""Declared shapes that claim two different sizes to be one.

onnxruntime believes them: tensors of one declared shape share a buffer, and a Shape node is folded
to the declared numbers. Inference cannot tell, since it merges a symbol with anything. So the
inputs' symbols get sample sizes, the shapes are inferred without the declarations, and tensors that
are declared alike must come out alike.

The samples may be no valid inputs, as when a mask must be as long as two others together. So unless
inference vouches for them, only a symbol counts, and only if no input, however long, evens it out.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from onnx import GraphProto, ModelProto, TypeProto, ValueInfoProto

from onnxdiff.inspection.graph import Graph, nested
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.validity import inference
from onnxdiff.inspection.validity.problem import Flaw, Problem
from onnxdiff.words import code

_STEP = 64  # of the sample sizes, so that strides divide them
_LONGER = 64  # times, for the one input axis that outweighs the rest
_MOST_SYMBOLS = 16

_Types = dict[Graph, dict[str, TypeProto]]


class _Tie(NamedTuple):
    """One axis of `name` has a declared size, and so has that of `twin`, if there is one."""

    graph: Graph
    name: str
    axis: int
    declared: str | int
    twin: str | None = None

    @property
    def claim(self) -> str:
        size = f"is declared with the size {code(str(self.declared))}"
        return f"{size}, as is a tensor of another size" if self.twin else f"{size}, which varies"

    def excess(self, inferred: _Types) -> int:
        """0 also if a size is unknown."""
        types = inferred.get(self.graph, {})
        own = _size(types.get(self.name), self.axis)
        other = _size(types.get(self.twin), self.axis) if self.twin else int(self.declared)
        return own - other if own and other else 0


def problems(model: Model) -> Iterator[Problem]:
    if not any(graph.proto.value_info for graph in model.graphs):
        return
    inputs = model.proto.graph.input
    dims = (dim for info in inputs for dim in info.type.tensor_type.shape.dim)
    symbols = dict.fromkeys(dim.dim_param for dim in dims if dim.dim_value <= 0)
    if not symbols:
        return
    sizes = {symbol: _STEP * count for count, symbol in enumerate(symbols, 1)}
    unknown = inference.unknown_operators(model)
    inferred = _infer(model, sample := _sample(model, sizes, unknown))
    ties = {
        tie: excess
        for graph, types in inferred.items()
        for tie in (*_shared(model, graph, types), *_fixed(graph))
        if (excess := tie.excess(inferred))
    }
    if ties and (unknown or inference.complaints(sample, follows_values=True)):
        if len(symbols) > _MOST_SYMBOLS:
            return
        ties = {tie: excess for tie, excess in ties.items() if isinstance(tie.declared, str)}
        for symbol in symbols if ties else ():
            longer = _infer(
                model, _sample(model, sizes | {symbol: sizes[symbol] * _LONGER}, unknown)
            )
            ties = {tie: excess for tie, excess in ties.items() if tie.excess(longer) * excess > 0}
    for claim, name in {tie.claim: tie.name for tie in reversed(ties)}.items():
        yield Problem(Flaw.SHAPE_CONFLICT, name, f"{claim}, and onnxruntime relies on that")


def _shared(model: Model, graph: Graph, inferred: dict[str, TypeProto]) -> Iterator[_Tie]:
    """One tensor for each way in which those of one declared type come out. Outputs, whose
    declarations are often loose, have buffers of their own."""
    groups: dict[bytes, dict[bytes, ValueInfoProto]] = defaultdict(dict)
    outputs = set(graph.outputs)
    for info in [*model.proto.graph.input, *graph.proto.value_info]:
        if (name := info.name) in inferred and name not in outputs:
            found = inferred[name].SerializeToString()
            groups[info.type.SerializeToString()].setdefault(found, info)
    for group in groups.values():
        dims = next(iter(group.values())).type.tensor_type.shape.dim
        if len(group) > 1 and all(dim.dim_param or dim.dim_value > 0 for dim in dims):
            for axis, dim in enumerate(dims):
                known = [i.name for i in group.values() if _size(inferred[i.name], axis)]
                size = dim.dim_param or dim.dim_value
                yield from (_Tie(graph, name, axis, size, known[0]) for name in known[1:])


def _fixed(graph: Graph) -> Iterator[_Tie]:
    measured = {name for node in graph.nodes if node.op == "Shape" for name in node.inputs}
    for info in graph.proto.value_info if measured else ():
        dims = info.type.tensor_type.shape.dim if info.name in measured else ()
        if all(dim.dim_value > 0 for dim in dims):
            yield from (_Tie(graph, info.name, at, dim.dim_value) for at, dim in enumerate(dims))


def _sample(model: Model, sizes: dict[str, int], unknown: set[str]) -> bytes:
    """The model at these input sizes. Only what an unknown operator yields is still declared."""
    copy = ModelProto.FromString(model.skeleton)
    for graph, proto in _graphs(model, copy):
        trusted = {name for node in graph.nodes if node.op in unknown for name in node.outputs}
        kept = [info for info in proto.value_info if info.name in trusted] if trusted else []
        del proto.value_info[:]
        proto.value_info.extend(kept)
        for info in proto.output:
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
        for info in [*proto.input, *proto.value_info]:
            for dim in info.type.tensor_type.shape.dim:
                is_named = dim.dim_param or (graph is model.graph and info.name not in trusted)
                if is_named and dim.dim_value <= 0 and dim.dim_param in sizes:
                    dim.dim_value = sizes[dim.dim_param]
    return copy.SerializeToString()


def _infer(model: Model, sample: bytes) -> _Types:
    if not (inferred := inference.inferred(sample, follows_values=True)):
        return {}
    return {
        graph: {info.name: info.type for info in [*inferred.graph.input, *proto.value_info]}
        for graph, proto in _graphs(model, inferred)
    }


def _graphs(model: Model, copy: ModelProto) -> Iterator[tuple[Graph, GraphProto]]:
    return zip(model.graphs, nested(copy.graph), strict=False)


def _size(kind: TypeProto | None, axis: int) -> int:
    dims = kind.tensor_type.shape.dim if kind else ()
    return max(dims[axis].dim_value, 0) if axis < len(dims) else 0
