"""Chooses the input sizes at which regions are checked."""

from functools import cached_property
from itertools import islice
from typing import NamedTuple

from onnxdiff.differ.alignment.align import Alignment
from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.regions.trace import Trace, Tracer
from onnxdiff.inspection.feeds import sizes
from onnxdiff.inspection.ports import Port
from onnxdiff.inspection.tensors import Shape

_MADE_UP_SIZES = (6, 9, 13, 16)
_MOST_ATTEMPTS = 12
_MOST_FITS = 4


class Sizing(NamedTuple):
    shapes: dict[str, Shape]  # by the base's input names
    base: Trace
    made_up: int


class Sizings:
    """Traces the base on first use, so a pair with nothing to evaluate pays nothing."""

    def __init__(self, alignment: Alignment, ports: list[PortDiff], tracer: Tracer) -> None:
        self._base, self._tracer = alignment.base, tracer
        self.inputs = _accepted_by_both([port for port in ports if port.side == "input"])

    @cached_property
    def two(self) -> list[Sizing]:
        first = self._first_accepted(0)
        is_static = all(isinstance(dim, int) for port in self.inputs for dim in port.shape or ())
        if is_static and not any(fact and fact.is_assumed for fact in first.base.facts.values()):
            return [first]
        return [first, self._first_accepted(1)]

    @cached_property
    def many(self) -> list[Sizing]:
        """With sizes of every remainder by 2, 3 and 4, and with a batch of one."""
        more = [self._first_accepted(variant) for variant in (2, 3) if self.two[1:]]
        return self.two + [sizing for sizing in more if sizing.base.conflict is None]

    def _first_accepted(self, variant: int) -> Sizing:
        tried = []
        for shapes in islice(sizes.plans(self.inputs, variant), _MOST_ATTEMPTS):
            tried.append(self._fitted(dict(shapes), _MADE_UP_SIZES[variant]))
            if tried[-1].base.conflict is None:
                return tried[-1]
        return tried[0]

    def _fitted(self, shapes: dict[str, Shape], made_up: int) -> Sizing:
        """An axis that is declared dynamic gets the size that a weight needs, if one does."""
        declared = {port.name: port.shape or () for port in self.inputs}
        for _ in range(_MOST_FITS):
            trace = Trace(self._tracer, self._base.model, made_up)
            trace.feed(self._base.inputs, shapes)
            trace.follow(self._base.ops)
            sizing, (found, needed) = Sizing(shapes, trace, made_up), trace.unmet or (0, 0)
            shapes = {
                name: tuple(
                    needed if size == found and not isinstance(dim, int) else size
                    for size, dim in zip(shape, declared[name], strict=True)
                )
                for name, shape in shapes.items()
            }
            if shapes == sizing.shapes:
                break
        return sizing


def _accepted_by_both(inputs: list[PortDiff]) -> list[Port]:
    """An axis that the candidate declares fixed is a matter of contract, so it is fixed here."""
    shapes = {}
    for diff in inputs:
        if diff.base:
            old, new = diff.base.shape, diff.candidate.shape if diff.candidate else None
            old = new if old is None else old
            shapes[diff.base] = old, new if old and new and len(old) == len(new) else old
    dims = [zip(old or (), new or (), strict=True) for old, new in shapes.values()]
    fixed = {a: b for pairs in dims for a, b in pairs if isinstance(a, str) and isinstance(b, int)}
    ports = []
    for port, (old, new) in shapes.items():
        pairs = zip(old or (), new or (), strict=True)
        shape = tuple(
            b if a is None else fixed.get(a, a) if isinstance(a, str) else a for a, b in pairs
        )
        ports.append(Port(port.name, port.dtype, None if old is None else shape))
    return ports
