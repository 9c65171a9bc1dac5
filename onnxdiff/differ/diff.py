"""Puts the comparisons together."""

from collections.abc import Callable, Sequence

import msgspec

from onnxdiff.differ import contract, counts, mappings
from onnxdiff.differ.records import Checkpoint, GraphDiff, WeightsDiff
from onnxdiff.differ.tiles import Tile, tiles
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.profile import Profile, TensorSummary
from onnxdiff.inspection.validity.problem import Problem
from onnxdiff.ir.graph import Usage
from onnxdiff.progress import Progress
from onnxdiff.targets.records import TargetDiff


class Diff(msgspec.Struct):
    """`graph` and `weights` are None until `compare_contents` has run, or if it cannot."""

    base: Profile
    candidate: Profile
    ports: list[contract.PortDiff]
    operators: list[counts.Delta]
    dtypes: list[counts.Delta]
    metadata: list[mappings.KeyChange]
    new_tensors: list[TensorSummary] = []
    layout: list[Tile] = []
    graph: GraphDiff | None = None
    weights: WeightsDiff | None = None
    checkpoints: Callable[[], list[Checkpoint]] = list  # in dataflow order
    witness: dict[str, Array] | None = None  # valid inputs of the base that show a proven fault
    usages: tuple[list[Usage], list[Usage]] = ([], [])  # of the base, and of the candidate
    conflicts: Sequence[Problem] = ()  # of the candidate's types, which only its flat graph shows
    targets: list[TargetDiff] = []  # one for each of the policy's


def compare_profiles(base: Profile, candidate: Profile) -> Diff:
    return Diff(
        base,
        candidate,
        contract.compare(base, candidate),
        counts.deltas(base.operator_histogram, candidate.operator_histogram),
        counts.deltas(base.initializer_bytes_by_dtype, candidate.initializer_bytes_by_dtype),
        mappings.changes(base.metadata, candidate.metadata),
    )


def compare_storage(diff: Diff, base: Model, candidate: Model) -> None:
    diff.layout = tiles(candidate)
    if diff.candidate.weight_bytes > diff.base.weight_bytes:
        diff.new_tensors = counts.new_tensors(base.storage.tensors, candidate.storage.tensors)


def compare_contents(diff: Diff, base: Model, candidate: Model, progress: Progress) -> None:
    """Aligns the graphs, compares the weights and verifies what was rewritten."""
    from onnxdiff.differ import contents  # a quick comparison does not wait for this import

    if found := contents.compare(base, candidate, diff.ports, progress):
        diff.graph, diff.weights, diff.checkpoints, diff.usages, diff.witness, diff.conflicts = (
            found
        )
