"""Seeded feeds at several sizes, for a user who has no data at hand."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import prod

from onnxdiff.errors import OnnxdiffError
from onnxdiff.evaluate.feeds import generate, sizes
from onnxdiff.evaluate.feeds.axes import Shapes
from onnxdiff.evaluate.feeds.roles import element_type, roles
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Port
from onnxdiff.runtime.inputs.bridge import Bridge
from onnxdiff.runtime.process.requests import Values
from onnxdiff.words import code, names, suggestion

LazyFeed = Callable[[], Values]  # feeds are made again when needed, and never all held at once
Ladder = Iterator[LazyFeed]  # alternatives, to try until the base accepts one

FEEDS = 5
_MOST_ELEMENTS = 1 << 30
_LIKELY_RANKS = (2, 1, 4, 3, 0)


def ladders(base: Model, candidate: Model, bridge: Bridge, dims: Mapping[str, int]) -> list[Ladder]:
    ports = [role.port for role in roles(base).values()]
    _require_known(dims, ports)
    # An axis that the user set by its symbol is no longer the candidate's to freeze.
    chosen = {f"{p.name}:{i}" for p in ports for i, dim in enumerate(p.shape or ()) if dim in dims}
    frozen = {axis: size for axis, size in bridge.frozen_axes.items() if axis not in chosen}
    narrowed = bridge.narrowed(ports)

    def ladder(variant: int) -> Ladder:
        for rank in _LIKELY_RANKS if any(port.shape is None for port in narrowed) else [0]:
            tensors = [_as_tensor(port, rank) for port in narrowed]
            for shapes in sizes.plans(tensors, variant, frozen | dict(dims)):
                if sum(map(prod, shapes.values())) <= _MOST_ELEMENTS:
                    yield partial(_feed, base, candidate, shapes, variant)

    return [ladder(variant) for variant in range(FEEDS)]


def _require_known(dims: Mapping[str, int], ports: list[Port]) -> None:
    known = sorted(sizes.axis_names(ports), key=lambda name: (":" in name, name))
    for name in dims:
        if name not in known:
            others = f" Its dynamic axes are {names(known)}." if known else ""
            hint = suggestion(name, known) or others
            raise OnnxdiffError(f"--dim: the base has no dynamic input axis {code(name)}.{hint}")


def _as_tensor(port: Port, rank: int) -> Port:
    shape = (None,) * rank if port.shape is None else port.shape
    return Port(port.name, element_type(port.dtype).name, shape)


def _feed(base: Model, candidate: Model, shapes: Shapes, seed: int) -> Values:
    feed: Values = generate(base, shapes, seed, candidate)
    for name, role in roles(base).items():
        if "sequence(" in role.port.dtype:
            feed[name] = [feed[name], generate(base, shapes, seed + FEEDS, candidate)[name]]
    return feed
