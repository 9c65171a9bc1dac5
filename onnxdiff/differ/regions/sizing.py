"""Chooses the input sizes at which regions are checked."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from onnxdiff.differ.alignment.align import Alignment
from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.regions.blind_spots import Side, caps_a_size
from onnxdiff.evaluate.facts import Tracer
from onnxdiff.evaluate.feeds import sizes
from onnxdiff.evaluate.trace import Trace
from onnxdiff.inspection.ports import Port
from onnxdiff.inspection.tensors import Shape

Shapes = dict[str, Shape]  # by the base's input names

_MADE_UP_SIZES = (6, 9, 13, 16)
_MOST_ATTEMPTS = 12
_MOST_FITS = 4
_ENLARGEMENTS = (8, 32, 128, 512)
_FEWEST_PIXELS = 4  # along each axis, after the last stride


class Sizing(NamedTuple):
    shapes: Shapes
    base: Trace
    made_up: int


class Sizings:
    """Traces the base on first use, so a pair with nothing to evaluate pays nothing."""

    def __init__(self, alignment: Alignment, ports: list[PortDiff], tracer: Tracer) -> None:
        self._base, self._tracer = alignment.base, tracer
        self.inputs = _accepted_by_both([port for port in ports if port.side == "input"])
        self._declared = {port.name: port.shape or () for port in self.inputs}

    @cached_property
    def usual(self) -> list[Sizing]:
        """Two sets of sizes, and one in which unnamed axes are unequal, if the base allows it."""
        first = self._first_accepted(0)
        is_static = all(isinstance(dim, int) for dims in self._declared.values() for dim in dims)
        if is_static and not any(fact and fact.is_assumed for fact in first.base.facts.values()):
            return [first]
        order = list(first.shapes)

        def untied(name: str, axis: int, size: int) -> int:
            return size + order.index(name) * (self._declared[name][axis] is None)

        return self._with([first, self._first_accepted(1)], [self._changed(first.shapes, untied)])

    @cached_property
    def many(self) -> list[Sizing]:
        """Also sizes of every remainder by 2, 3 and 4, in the opposite order, and of one."""
        if not self.usual[1:]:
            return self.usual
        more = [self._first_accepted(variant) for variant in (2, 3)]
        accepted = self.usual + [sizing for sizing in more if not sizing.base.conflict]
        return self._with(accepted, list(self._unusual(self.usual[0].shapes)))

    @cached_property
    def hide_an_axis(self) -> bool:
        """Whether an axis that is the same at all the usual sizes may still be dynamic."""
        return caps_a_size(Side(self._base.ops, [sizing.base for sizing in self.usual]))

    def _unusual(self, shapes: Shapes) -> Iterator[Shapes]:
        dynamic = [zip(shapes[name], self._declared[name], strict=True) for name in shapes]
        used = sorted({size for axes in dynamic for size, dim in axes if not isinstance(dim, int)})
        opposite = dict(zip(used, reversed(used), strict=True))
        yield self._changed(shapes, lambda name, axis, size: opposite[size])
        yield self._changed(shapes, lambda name, axis, size: 1)
        first = next(iter(shapes), None)

        def broadcast(name: str, axis: int, size: int) -> int:
            return 1 if name == first and self._declared[name][axis] is None else size

        yield self._changed(shapes, broadcast)

    def _with(self, sizings: list[Sizing], others: list[Shapes]) -> list[Sizing]:
        for shapes in others:
            if all(shapes != sizing.shapes for sizing in sizings):
                sizing = self._fitted(shapes, _MADE_UP_SIZES[0])
                sizings = sizings if sizing.base.conflict else [*sizings, sizing]
        return sizings

    def _first_accepted(self, variant: int) -> Sizing:
        tried = []
        for shapes in islice(sizes.plans(self.inputs, variant), _MOST_ATTEMPTS):
            tried.append(self._fitted(dict(shapes), _MADE_UP_SIZES[variant]))
            if tried[-1].base.conflict is None:
                return self._enlarged(tried[-1], odd=variant // 2 * variant)
        return tried[0]

    def _enlarged(self, small: Sizing, odd: int) -> Sizing:
        """Strides can leave one pixel of a small image, and on that most operators agree."""
        best = small
        for factor in _ENLARGEMENTS:
            if not self._collapsed(best.base):
                break
            shapes = self._changed(small.shapes, lambda _, axis, n: n * factor + odd if axis else n)  # noqa: B023
            larger = self._fitted(shapes, small.made_up) if shapes != small.shapes else small
            if not larger.base.conflict and self._collapsed(larger.base) < self._collapsed(
                best.base
            ):
                best = larger
        return best

    def _collapsed(self, trace: Trace) -> int:
        strided = (op for op in self._base.ops if "strides" in op.kind.attributes)
        facts = [fact for op in strided if (fact := trace[op.outputs[0]]) and not fact.is_assumed]
        return sum(size < _FEWEST_PIXELS for fact in facts for size in fact.shape[2:])

    def _fitted(self, shapes: Shapes, made_up: int) -> Sizing:
        """An axis that is declared dynamic gets the size that a weight needs, if one does."""
        for _ in range(_MOST_FITS):
            trace = Trace(self._tracer, self._base.model, made_up)
            trace.feed(self._base.inputs, shapes)
            trace.follow(self._base.ops)
            sizing, needed = Sizing(shapes, trace, made_up), dict([trace.unmet or (0, 0)])
            shapes = self._changed(shapes, lambda _, axis, size: needed.get(size, size))  # noqa: B023
            if shapes == sizing.shapes:
                break
        return sizing

    def _changed(self, shapes: Shapes, change: Callable[[str, int, int], int]) -> Shapes:
        """`change` gets the input, position and size of each dynamic axis."""
        return {
            name: tuple(
                size if isinstance(self._declared[name][axis], int) else change(name, axis, size)
                for axis, size in enumerate(shape)
            )
            for name, shape in shapes.items()
        }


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
