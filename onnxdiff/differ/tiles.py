"""Where a model's weight bytes are: by module, and within it by tensor and dtype."""

import re
from collections import Counter

import msgspec

from onnxdiff.inspection.index import GraphIndex, carries
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.tensors import Tensor

_VISIBLE = 20_000  # a tensor under this part of the whole is a speck, and is not worth tracing
_SPECKS_PER_TILE = 10
_FEWEST_MODULES = 6
_MOST_MODULES = 48
_MOST_TENSORS = 150
_LONGEST_WAY = 8  # from a weight to its layer

type ModulePath = tuple[str, ...]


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
    indexes = model.index.walk() if visible else ()
    homes = {name: index for index in indexes for name in index.graph.weight_names()}
    readers = {t.name: _reader(homes[t.name], t.name) for t in visible if t.name in homes}
    paths = {tensor: _module_path(tensor.name, readers.get(tensor.name, "")) for tensor in visible}
    depth = _module_depth(set(paths.values()))
    modules = _modules(paths, depth)
    single = {
        t: Tile(modules.get(t), ".".join(paths[t][depth:]), t.name, t.dtype.name, t.nbytes)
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


def _reader(index: GraphIndex, name: str) -> str:
    """The name of the first node that computes with a stored tensor."""
    reader = ""
    for _ in range(_LONGEST_WAY):
        if not (readers := index.readers(name)):
            break
        index, node = readers[0]
        reader = node.name
        if not (node.outputs and (carries(node.op) or node.op == "Transpose")):
            break
        name = node.outputs[0]
    return reader


def _module_path(tensor: str, reader: str) -> ModulePath:
    """Exporters name a folded weight `onnx::MatMul_798`, and keep its module in the node's name."""
    path = reader.rpartition("/")[0].strip("/") or re.sub(r"[./]?[^./]*$", "", tensor[:500])
    return tuple(filter(None, re.split(r"/|\.(?!\d)", path)))  # `layer.0` is one step


def _module_depth(paths: set[ModulePath]) -> int:
    """The first depth at which the model falls into enough parts to be worth drawing."""
    deepest = max(map(len, paths), default=0)
    enough = (d for d in range(1, deepest) if len({s[:d] for s in paths}) >= _FEWEST_MODULES)
    return next(enough, deepest)


def _modules(paths: dict[Tensor, ModulePath], depth: int) -> dict[Tensor, str]:
    names = {tensor: ".".join(path[:depth]) for tensor, path in paths.items() if path}
    sizes: Counter[str] = Counter()
    for tensor, name in names.items():
        sizes[name] += tensor.nbytes
    largest = dict(sizes.most_common(_MOST_MODULES))
    return {tensor: name for tensor, name in names.items() if name in largest}
