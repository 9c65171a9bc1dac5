"""Where a model's weight bytes are: by module, and within it by tensor and dtype."""

import re
from collections import Counter
from collections.abc import Iterable

import msgspec

from onnxdiff.inspection.graph import Node
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Tensor

_VISIBLE = 20_000  # a tensor under this part of the whole is a speck, and is not worth tracing
_SPECKS_PER_TILE = 10
_FEWEST_MODULES = 6
_MOST_MODULES = 48
_MOST_TENSORS = 150
_MOST_CARRIED = 3  # a weight, its scale and its zero point
_CARRIERS = {"DequantizeLinear", "com.microsoft::DequantizeLinear", "Cast", "Transpose", "Identity"}

Scope = tuple[str, ...]


class Tile(msgspec.Struct):
    """One large tensor, or with no `tensor`, the remaining ones of a module and dtype."""

    module: str | None  # None for those of no known module, or of a very small one
    layer: str  # the path inside the module
    tensor: str | None
    dtype: str
    size_bytes: int
    count: int = 1


def tiles(model: Model) -> list[Tile]:
    """A bounded number of tiles, the largest first, that add up to the model's weight bytes."""
    tensors = model.storage.tensors
    least = sum([tensor.nbytes for tensor in tensors]) / _VISIBLE
    visible = sorted((t for t in tensors if t.nbytes > least), key=lambda t: -t.nbytes)
    readers = _readers(model.nodes, visible) if visible else {}
    scopes = {tensor: _scope(tensor.name, readers.get(tensor.name, "")) for tensor in visible}
    depth = _module_depth(set(scopes.values()))
    modules = _modules(scopes, depth)
    single = {
        t: Tile(modules.get(t), ".".join(scopes[t][depth:]), t.name, t.dtype.name, t.nbytes)
        for t in visible[:_MOST_TENSORS]
        if t.nbytes > least * _SPECKS_PER_TILE
    }
    pooled: dict[tuple[str | None, str], Tile] = {}
    for tensor in tensors:
        if tensor.nbytes and tensor not in single:
            key = modules.get(tensor), tensor.dtype.name
            tile = pooled.get(key) or pooled.setdefault(key, Tile(key[0], "", None, key[1], 0, 0))
            tile.size_bytes += tensor.nbytes
            tile.count += 1
    return sorted([*single.values(), *pooled.values()], key=lambda tile: -tile.size_bytes)


def _readers(nodes: Iterable[Node], tensors: Iterable[Tensor]) -> dict[str, str]:
    """The name of the first node that computes with each tensor."""
    holders, readers = {tensor.name: [tensor.name] for tensor in tensors}, dict[str, str]()
    for node in nodes:
        for name in node.inputs:
            if held := holders.pop(name, None):
                readers |= dict.fromkeys(held, node.name)
                if node.op in _CARRIERS and node.outputs:
                    holders.setdefault(node.outputs[0], []).extend(held[:_MOST_CARRIED])
    return readers


def _scope(tensor: str, reader: str) -> Scope:
    """Exporters name a folded weight `onnx::MatMul_798`, and keep its module in the node's name."""
    path = reader.rpartition("/")[0].strip("/") or re.sub(r"[./]?[^./]*$", "", tensor[:500])
    return tuple(filter(None, re.split(r"/|\.(?!\d)", path)))  # `layer.0` is one step


def _module_depth(scopes: set[Scope]) -> int:
    """The first depth at which the model falls into enough parts to be worth drawing."""
    deepest = max(map(len, scopes), default=0)
    enough = (d for d in range(1, deepest) if len({s[:d] for s in scopes}) >= _FEWEST_MODULES)
    return next(enough, deepest)


def _modules(scopes: dict[Tensor, Scope], depth: int) -> dict[Tensor, str]:
    names = {tensor: ".".join(scope[:depth]) for tensor, scope in scopes.items() if scope}
    sizes: Counter[str] = Counter()
    for tensor, name in names.items():
        sizes[name] += tensor.nbytes
    largest = dict(sizes.most_common(_MOST_MODULES))
    return {tensor: name for tensor, name in names.items() if name in largest}
