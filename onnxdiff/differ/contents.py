"""Accounts for every difference in what two models compute: align, compare weights, verify."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onnxdiff.debugging import dump_path, internal_error
from onnxdiff.differ import mistyped, spare, unguarded
from onnxdiff.differ.alignment.correspondence import Correspondence
from onnxdiff.differ.checkpoints import checkpoints
from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.ledger.account import account
from onnxdiff.differ.on_demand import Aligned
from onnxdiff.differ.precision import Precision
from onnxdiff.differ.records import Checkpoint, Fault, GraphDiff, Rewrite, Status, WeightsDiff
from onnxdiff.differ.weights import coverage, misreading, summary
from onnxdiff.differ.weights.pairs import WeightPair
from onnxdiff.inspection import validity
from onnxdiff.inspection.dtypes import Array
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import UnreadableError, files_kept_open
from onnxdiff.inspection.validity.problem import Problem
from onnxdiff.ir.flatten import MalformedError, flatten
from onnxdiff.ir.graph import FlatGraph, Op, Usage
from onnxdiff.progress import Progress

if TYPE_CHECKING:
    from onnxdiff.differ.regions.region import Region


class Contents(NamedTuple):
    graph: GraphDiff
    weights: WeightsDiff
    checkpoints: Callable[[], list[Checkpoint]] = list
    usages: tuple[list[Usage], list[Usage]] = ([], [])
    witness: dict[str, Array] | None = None
    conflicts: Sequence[Problem] = ()


def compare(
    base: Model, candidate: Model, ports: list[PortDiff], progress: Progress
) -> Contents | None:
    """None if a model is too malformed to compute anything."""
    with np.errstate(all="ignore"), files_kept_open():
        try:
            return _compare(flatten(base), flatten(candidate), ports, progress)
        except MalformedError, UnreadableError:
            return None
        except Exception as error:
            if any(validity.check(model).problems for model in (base, candidate)):
                return None
            everything = Rewrite("the whole graph", Status.UNVERIFIED, tensors=base.graph.outputs)
            everything.detail, everything.conditional = internal_error(error), True
            return Contents(GraphDiff(rewrites=[everything]), WeightsDiff())


def _compare(
    base: FlatGraph, candidate: FlatGraph, ports: list[PortDiff], progress: Progress
) -> Contents:
    aligned, weights, witness = Aligned(base, candidate, ports), WeightsDiff(), None
    match = aligned.match
    summary.compare_pairs(match.weights + match.strays, weights, progress)
    misreading.mark(match.weights + match.strays, match.base)
    has_rewrites = match.cuts or any(pair.is_changed_setting for pair in match.weights)
    regions = aligned.verifier.regions(progress) if has_rewrites else []
    pairs = _standing(match, regions)
    precision = Precision(aligned, regions)
    lossy = [pair for pair in pairs if pair.result and not pair.result.agreement.is_exact]
    changes = precision.changes()
    if any(pair.is_changed_setting for pair in lossy) or not all(
        r.judgement.is_equivalent for r in regions
    ):
        from onnxdiff.differ.regions.proof import prove

        regions, witness = prove(aligned.verifier, regions, lossy, changes)
    reencoded = {
        pair.op
        for pair in pairs
        if pair.base.view.encoding != pair.candidate.view.encoding and pair.result
    }
    graph = account(match, regions, precision.changed | reencoded)
    if found := spare.failing(base, candidate, aligned) or unguarded.failing(aligned):
        graph.rewrites.insert(0, found[0])
        witness = witness or found[1]
    graph.precision = changes
    graph.lengths = sorted({n for region in regions for n in region.judgement.lengths})
    if any(op.is_conditional for op in precision.changed.union(pair.op for pair in lossy)):
        conditions = (op.operands[0] for op in match.base.ops if op.op == "If")
        graph.is_lossy_in_a_branch = any(value in match.producers for value in conditions)
    coverage.fill(weights, match.base, match.candidate, pairs, _unverified(regions), match.ops)
    if path := dump_path():
        from onnxdiff.differ.dump import dump

        path.write_text(dump(match, regions), encoding="utf-8")
    usages, conflicts = (base.usages, candidate.usages), mistyped.new_conflicts(base, candidate)
    return Contents(graph, weights, partial(checkpoints, match), usages, witness, conflicts)


def _standing(match: Correspondence, regions: list[Region]) -> list[WeightPair]:
    """The pairs of weights that the report may speak of.

    A weight that changed inside an equivalent region changed as a part of that rewrite. And where
    another operator could not be evaluated, one that only resembles it may be a different weight.
    So is one that agrees with another weight of the base.
    """
    pairs = match.weights + match.strays
    accounted_for = {(p.candidate.value.key, p.candidate.span) for p in pairs if p.agrees}
    statuses: dict[Op, set[Status]] = defaultdict(set)
    for region in regions:
        for op in region.base:
            statuses[op].add(region.status)

    def stands(pair: WeightPair) -> bool:
        if pair.result is None or pair.agrees or pair.op in match.ops:
            return True
        if (pair.candidate.value.key, pair.candidate.span) in accounted_for:
            return False
        is_a_guess = pair.op.op != pair.reader.op and pair.result.fault is not Fault.NOT_FINITE
        is_unsure = is_a_guess and Status.UNVERIFIED in statuses[pair.op]
        return statuses[pair.op] != {Status.EQUIVALENT} and not is_unsure

    return list(filter(stands, pairs))


def _unverified(regions: list[Region]) -> coverage.Unverified:
    chosen = [region for region in regions if region.status is Status.UNVERIFIED]
    doubtful = [r for r in regions if r.status not in (Status.EQUIVALENT, Status.APPROXIMATE)]
    return coverage.Unverified(
        [op for r in chosen for op in r.base], [op for r in doubtful for op in r.candidate]
    )
