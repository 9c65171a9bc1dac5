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

from onnx import GraphProto, ModelProto, TypeProto, ValueInfoProto, defs

from onnxdiff.inspection.graph import Graph, nested
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.validity import inference
from onnxdiff.inspection.validity.problem import Flaw, Problem
from onnxdiff.words import code

_STEP = 64  # of the sample sizes, so that strides divide them
_LONGER = 64  # times, for the one input axis that outweighs the rest
_MOST_SYMBOLS = 16
# Before onnx 1.24, following the values of shapes can take memory for each element of a vector.
_FOLLOWS_VALUES = defs.onnx_opset_version() >= 29

type _Types = dict[Graph, dict[str, TypeProto]]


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
        if self.twin:
            return f"{size}, as is a tensor of another size whose buffer onnxruntime may reuse"
        return f"{size} on an axis that varies, and onnxruntime folds its Shape to that"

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
    if ties and (unknown or not _FOLLOWS_VALUES or inference.complaints(sample, True)):
        ties = _lasting(ties, model, sizes, unknown)
    for claim, name in {tie.claim: tie.name for tie in reversed(ties)}.items():
        yield Problem(Flaw.SHAPE_CONFLICT, name, claim)


def _lasting(
    ties: dict[_Tie, int], model: Model, sizes: dict[str, int], unknown: set[str]
) -> dict[_Tie, int]:
    """Those of a symbol whose excess keeps its sign, whichever input axis outweighs the others."""
    ties = {tie: excess for tie, excess in ties.items() if isinstance(tie.declared, str)}
    if not ties or len(sizes) > _MOST_SYMBOLS:
        return {}
    for symbol, size in sizes.items():
        longer = _infer(model, _sample(model, sizes | {symbol: size * _LONGER}, unknown))
        ties = {tie: excess for tie, excess in ties.items() if tie.excess(longer) * excess > 0}
    return ties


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
    if not (inferred := inference.inferred(sample, _FOLLOWS_VALUES)):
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
