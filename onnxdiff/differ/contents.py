"""Accounts for every difference in what two models compute: align, compare weights, verify."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxdiff.differ.alignment.align import Alignment, align
from onnxdiff.differ.checkpoints import checkpoints
from onnxdiff.differ.contract import PortDiff
from onnxdiff.differ.ledger.account import account
from onnxdiff.differ.precision import Precision
from onnxdiff.differ.records import Checkpoint, GraphDiff, Status, WeightsDiff
from onnxdiff.differ.regions.region import Region
from onnxdiff.differ.weights import coverage, summary
from onnxdiff.differ.weights.pairs import WeightPair
from onnxdiff.inspection import validity
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.payloads import UnreadableError, files_kept_open
from onnxdiff.ir.builder import NOT_APPLICABLE
from onnxdiff.ir.flatten import MalformedError, normalize
from onnxdiff.ir.graph import Usage
from onnxdiff.ir.kinds import Kinds
from onnxdiff.progress import Progress


class Contents(NamedTuple):
    graph: GraphDiff
    weights: WeightsDiff
    checkpoints: Callable[[], list[Checkpoint]]
    usages: tuple[list[Usage], list[Usage]]


def compare(
    base: Model, candidate: Model, ports: list[PortDiff], progress: Progress
) -> Contents | None:
    """None if a model is too malformed to compute anything."""
    with np.errstate(all="ignore"), files_kept_open():
        try:
            kinds = Kinds()
            alignment = align(normalize(base, kinds), normalize(candidate, kinds), ports, kinds)
            return _account_for(alignment, ports, progress)
        except (MalformedError, UnreadableError):
            return None
        except NOT_APPLICABLE:
            if any(validity.check(model).problems for model in (base, candidate)):
                return None
            raise  # both are valid, so the fault is ours


def _account_for(alignment: Alignment, ports: list[PortDiff], progress: Progress) -> Contents:
    weights, regions, verifier = WeightsDiff(), [], None
    summary.compare_pairs(alignment.weights + alignment.strays, weights, progress)
    if alignment.cuts:
        from onnxdiff.differ.regions.verify import Verifier

        verifier = Verifier(alignment, ports)
        regions = verifier.regions(progress)
    pairs = _standing(alignment, regions)
    precision = Precision(alignment, regions, lambda r: bool(verifier and verifier.rounds_alike(r)))
    lossy = [pair for pair in pairs if pair.result and not pair.result.agreement.is_exact]
    changes = precision.changes()
    if verifier:
        verifier.prove(regions, is_lossless=not lossy and not changes)
    reencoded = {
        p.op for p in pairs if p.result and p.result.base_encoding != p.result.candidate_encoding
    }
    graph = account(alignment, regions, precision.changed | reencoded)
    graph.precision = changes
    if any(op.is_conditional for op in precision.changed.union(pair.op for pair in lossy)):
        conditions = (op.operands[0] for op in alignment.base.ops if op.op == "If")
        graph.is_lossy_in_a_branch = any(condition.producer for condition in conditions)
    coverage.fill(weights, alignment.base, alignment.candidate, pairs, _unverified(regions))
    usages = alignment.base.usages, alignment.candidate.usages
    return Contents(graph, weights, partial(checkpoints, alignment), usages)


def _standing(alignment: Alignment, regions: list[Region]) -> list[WeightPair]:
    """A weight that changed inside an equivalent region changed as a part of that rewrite."""
    explained = {op for r in regions if r.status is Status.EQUIVALENT for op in r.base}
    explained -= {op for r in regions if r.status is not Status.EQUIVALENT for op in r.base}
    return [
        pair
        for pair in alignment.weights + alignment.strays
        if pair.op not in explained or pair.op.partner or pair.agrees or pair.result is None
    ]


def _unverified(regions: list[Region]) -> coverage.Unverified:
    chosen = [region for region in regions if region.status is Status.UNVERIFIED]
    doubtful = [
        region for region in regions if region.status not in (Status.EQUIVALENT, Status.APPROXIMATE)
    ]
    return coverage.Unverified(
        [op for r in chosen for op in r.base], [op for r in doubtful for op in r.candidate]
    )
