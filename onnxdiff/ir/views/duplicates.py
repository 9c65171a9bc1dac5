"""Finds the large tensors of one model that repeat another."""

from collections import defaultdict
from collections.abc import Callable, Hashable

import xxhash

from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import UnreadableError
from onnxdiff.inspection.tensors import Tensor, tiles
from onnxdiff.ir.views.basic import Stored
from onnxdiff.ir.views.samples import sample


def digest(tensor: Tensor) -> str:
    """Equal for tensors of the same type, shape and values, however they are stored."""
    state = xxhash.xxh3_128(repr((tensor.dtype.code, tensor.shape)).encode())
    for box in tiles(tensor.shape):
        values = tensor.read(box)
        state.update(repr(values.tolist()).encode() if values.dtype == object else values.tobytes())
    return state.hexdigest()


_EVER_CLOSER_LOOKS: list[Callable[[Tensor], Hashable]] = [
    lambda tensor: (tensor.dtype.code, tensor.shape),
    lambda tensor: tensor.payload.read([0], min(tensor.nbytes, 32)).tobytes(),
    lambda tensor: sample(Stored(tensor)).tobytes(),
    digest,
]


def find(model: Model) -> dict[Tensor, Tensor]:
    """Each copy, and the first tensor like it. Those in memory are known by their bytes already."""
    groups = [[tensor for tensor in model.storage.tensors if tensor.content is None]]
    try:
        for look in _EVER_CLOSER_LOOKS:
            refined = defaultdict(list)
            for index, group in enumerate(groups):
                for tensor in group:
                    refined[index, look(tensor)].append(tensor)
            groups = [group for group in refined.values() if len(group) > 1]
    except UnreadableError:
        return {}
    return {copy: first for first, *copies in groups for copy in copies}
