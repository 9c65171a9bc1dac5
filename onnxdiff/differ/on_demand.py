"""The parts of a comparison that evaluate something. Many pairs never import or build them."""

from functools import cached_property
from typing import TYPE_CHECKING

from onnxdiff.differ.alignment.align import align
from onnxdiff.differ.contract import PortDiff, accepted_by_both
from onnxdiff.ir.graph import FlatGraph

if TYPE_CHECKING:
    from onnxdiff.differ.regions.verify import Verifier
    from onnxdiff.evaluate.ranges import Ranges
    from onnxdiff.evaluate.shapes.sizing import Sizings


class Aligned:
    """Two graphs and their correspondence, with shapes, ranges and a verifier on demand."""

    def __init__(self, base: FlatGraph, candidate: FlatGraph, ports: list[PortDiff]) -> None:
        self._ops, self._ports = (base.ops, candidate.ops), ports
        self._sizings: Sizings | None = None
        self.match = align(base, candidate, ports, lambda graph: self._sized(graph).usual[0])

    @property
    def sizings(self) -> Sizings:
        return self._sized(self.match.base)

    def _sized(self, base: FlatGraph) -> Sizings:
        """No edit changes a shape, so the first form of the base that is asked about serves all."""
        from onnxdiff.evaluate.shapes.facts import Tracer
        from onnxdiff.evaluate.shapes.sizing import Sizings

        if not self._sizings:
            attends = any(op.traits.attends for ops in self._ops for op in ops)
            self._sizings = Sizings(base, accepted_by_both(self._ports), Tracer(), attends)
        return self._sizings

    @cached_property
    def ranges(self) -> Ranges:
        from onnxdiff.evaluate.ranges import Ranges

        return Ranges.of_graph(self.match.base, lambda: self.sizings.usual)

    @cached_property
    def verifier(self) -> Verifier:
        from onnxdiff.differ.regions.checker import Checker
        from onnxdiff.differ.regions.verify import Verifier

        return Verifier(Checker(self.match, self.sizings, self.ranges))
