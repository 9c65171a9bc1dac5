"""The input sizes to count at: the user's, and usual ones for the rest."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import prod

import numpy as np

from onnxdiff.evaluate import feeds, masks
from onnxdiff.evaluate.feeds import Feed, Padding, axes, sizes
from onnxdiff.evaluate.feeds.axes import Axis, Shapes
from onnxdiff.evaluate.feeds.roles import element_type, roles
from onnxdiff.evaluate.shapes.facts import Tracer
from onnxdiff.evaluate.shapes.trace import Trace, trace
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.ports import Port
from onnxdiff.ir.graph import FlatGraph

_TOKENS, _FEW_TOKENS, _SIDE = 128, 16, 224
_MOST_PLANS = 8
_LARGEST_MASK = 1 << 20  # elements: a larger one is left unknown


def inputs(model: Model) -> list[Port]:
    return [role.port for role in roles(model).values()]


def axis_names(ports: Sequence[Port]) -> dict[Axis, str]:
    """Each dynamic axis, as `--dim` names it."""
    return {
        axis: str((port.shape or ())[axis.position] or axis.name)
        for port in ports
        for axis in axes.dynamic_axes(port)
    }


def frozen(ports: Sequence[Port], others: Sequence[Model]) -> dict[str, int]:
    """The sizes that other models fix for axes which are dynamic in `ports`."""
    fixed = {
        Axis(port.name, position): size
        for other in others
        for port in inputs(other)
        for position, size in enumerate(port.shape or ())
        if isinstance(size, int)
    }
    return {name: fixed[axis] for axis, name in axis_names(ports).items() if axis in fixed}


def traced(graph: FlatGraph, dims: Mapping[str, int], tracer: Tracer) -> Trace:
    """At the first sizes that the graph accepts, or else at the usual ones."""
    tried: list[Shapes] = []
    first = None
    for shapes in _plans(inputs(graph.model), dims):
        if shapes not in tried:
            tried.append(shapes)
            found = trace(graph, shapes, tracer, contents=_contents(graph.model, shapes))
            if not found.conflict:
                return found
            first = first or found
    return first or trace(graph, {}, tracer)


def _plans(ports: list[Port], dims: Mapping[str, int]) -> Iterator[Shapes]:
    names, (batch, _, past) = axis_names(ports), axes.find(ports)
    chosen = {name for axis, name in names.items() if name in dims or axis.name in dims}

    def plans(wanted: dict[Axis | None, int]) -> Iterator[Shapes]:
        free = {names[a]: n for a, n in wanted.items() if a in names and names[a] not in chosen}
        return sizes.plans(ports, 0, free | dict(dims), realistic=True)

    yield from islice(plans(_lengths(ports, _TOKENS) | {batch: 1, past: 0}), 1)
    yield from islice(plans(_lengths(ports, _FEW_TOKENS) | {batch: 1, past: 0}), 1)
    yield from islice(plans({batch: 1}), _MOST_PLANS)
    yield from islice(plans({}), 1)


def _lengths(ports: list[Port], tokens: int) -> dict[Axis | None, int]:
    wanted: dict[Axis | None, int] = {}
    sequence = axes.find(ports).sequence
    for port in ports:
        dynamic = [axis for axis in axes.dynamic_axes(port) if axis.position]
        if sizes.is_image(port):
            wanted |= dict.fromkeys(dynamic[-2:], _SIDE)
        elif axes.is_cross_attention(port) and len(dynamic) == 1:
            wanted[dynamic[0]] = tokens
        elif sequence in dynamic and element_type(port.dtype).is_integer:
            wanted[sequence] = tokens
    return wanted


def _contents(model: Model, shapes: Shapes) -> Feed:
    """Masks with no padding, and the switches that choose a branch."""
    if any(prod(shapes.get(name, ())) > _LARGEST_MASK for name in masks.inputs(model)):
        return _flags(model, shapes)
    switches = {
        name: role
        for name, role in roles(model).items()
        if shapes.get(name) in ((), (1,)) and (role.choices or role.dtype.name == "BOOL")
    }
    found = feeds.generate(model, shapes, 0, only=list(switches)) if switches else {}
    return found | _flags(model, shapes) | masks.generate(model, shapes, Padding.NONE)


def _flags(model: Model, shapes: Shapes) -> Feed:
    """A merged decoder's, which say whether there is a cache."""
    ports = inputs(model)
    if not (past := axes.find(ports).past):
        return {}
    flags = (p.name for p in ports if p.dtype == "BOOL" and shapes.get(p.name) in ((), (1,)))
    return {name: np.full(shapes[name], past.size(shapes) > 0) for name in flags}
