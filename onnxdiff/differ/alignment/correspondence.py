"""What two graphs have in common, kept beside them. Neither graph is changed."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from onnxdiff.differ.weights.pairs import WeightPair
from onnxdiff.ir.graph import FlatGraph, Op, Value, in_order, producers_in, readers_in


class Cut(NamedTuple):
    """Two values that must be equal, though no pair of kept ops produces them."""

    base: Value
    candidate: Value


class Why(StrEnum):
    FOLD = "fold"  # per-channel scaling goes into a layer's weight
    CLAMP = "clamp"  # a Relu or Clip is bypassed, as the other model's quantizer clips alike
    SWAP = "swap"  # the operands of a commutative op trade places


class Edit(NamedTuple):
    """A trusted rewrite of one graph. Each op in `replaced` gives way to a new one, or to None."""

    why: Why
    replaced: dict[Op, Op | None]


class Correspondence:
    """If every cut holds and every weight agrees, the models compute the same, by induction.

    The induction needs this of each pair of kept ops. They are of one kind, and each pair of their
    operands is one of: partners, equal parameters, a pair in `weights`, or a cut. And any other
    partners that something reads are inputs, results of kept ops, or a cut.

    `base`, `candidate`, `producers` and `readers` show the graphs as edited.
    """

    def __init__(self, base: FlatGraph, candidate: FlatGraph) -> None:
        self.values: dict[Value, Value] = {}  # partners, in both directions
        self.ops: dict[Op, Op] = {}  # likewise: guesses at first, and in the end the kept ops
        self.edits: list[Edit] = []
        self.cuts: list[Cut] = []
        self.weights: list[WeightPair] = []  # of kept ops
        self.strays: list[WeightPair] = []  # of other ops, paired by their values
        self.producers = producers_in(base.ops + candidate.ops)
        self.readers = readers_in(base.ops + candidate.ops)
        self.successors: dict[Op, Op | None] = {}  # of the ops that edits replaced
        self._graphs, self._edits_shown = (base, candidate), 0

    @property
    def base(self) -> FlatGraph:
        return self._edited()[0]

    @property
    def candidate(self) -> FlatGraph:
        return self._edited()[1]

    def readers_of(self, value: Value) -> Sequence[Op]:
        return self.readers.get(value, ())

    def unmatched(self, ops: Iterable[Op]) -> list[Op]:
        return [op for op in ops if op not in self.ops]

    def is_open(self, cut: Cut) -> bool:
        """Whether the rest of both graphs relies on this cut, rather than a few kept ops."""
        return self.values.get(cut.base) is cut.candidate

    def unpair(self, values: Iterable[Value] = (), ops: Iterable[Op] = ()) -> None:
        for value in values:
            if other := self.values.pop(value, None):
                del self.values[other]
        for op in ops:
            if partner := self.ops.pop(op, None):
                del self.ops[partner]

    def latest(self, op: Op) -> Op | None:
        """The op that stands in its place after all edits."""
        current: Op | None = op
        while current in self.successors:
            current = self.successors[current]
        return current

    def apply(self, edit: Edit) -> None:
        self.edits.append(edit)
        self.successors |= edit.replaced
        added = [op for op in edit.replaced.values() if op]
        for old, new in edit.replaced.items():
            for value in old.outputs:
                del self.producers[value]
            if new and (partner := self.ops.pop(old, None)):
                self.ops[new], self.ops[partner] = partner, new
        self.producers |= producers_in(added)
        joining = readers_in(added)
        for value in {value for op in (*edit.replaced, *added) for value in op.operands}:
            staying = [op for op in self.readers_of(value) if op not in edit.replaced]
            self.readers[value] = in_order([*staying, *joining.get(value, ())])

    def _edited(self) -> tuple[FlatGraph, FlatGraph]:
        if self._edits_shown < len(self.edits):
            base, candidate = (
                graph.with_ops([op for op in map(self.latest, graph.ops) if op])
                for graph in self._graphs
            )
            self._graphs, self._edits_shown = (base, candidate), len(self.edits)
        return self._graphs
