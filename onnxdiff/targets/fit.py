"""Holds a model to a target."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from onnxdiff.inspection import dtypes, runtimes
from onnxdiff.inspection.graph import Node
from onnxdiff.inspection.model import Model
from onnxdiff.inspection.profile import Profile
from onnxdiff.ir.flatten import MalformedError, flatten
from onnxdiff.ir.graph import Usage
from onnxdiff.ir.refusals import DeclinedError
from onnxdiff.targets import demands, pieces, quirks
from onnxdiff.targets.records import Fit, Lack, Loading, Obstacle, TargetDiff
from onnxdiff.targets.support import merged, obstacle, support
from onnxdiff.targets.table import Target, target_named
from onnxdiff.words import code

type Side = tuple[Model, Profile]


def compare_targets(
    names: Sequence[str], base: Side | None, candidate: Side, libraries: Collection[str] = ()
) -> list[TargetDiff]:
    """The application is taken to register the custom operators of the domains in `libraries`."""
    return [
        TargetDiff(
            str(target),
            target.table.source,
            base and fit(target, *base, libraries),
            fit(target, *candidate, libraries),
            target.table.is_onnxruntime,
        )
        for target in dict.fromkeys(map(target_named, names))
    ]


def fit(target: Target, model: Model, profile: Profile, libraries: Collection[str] = ()) -> Fit:
    """Versions and validity come first: what they refuse would also show in every operator."""
    refusals = [*demands.versions(target, profile), *demands.validity(target, profile)]
    slow: list[tuple[Usage, Obstacle]] = []
    if not any(found.subject != "ir_version" for found in refusals):
        for usage in (usages := _usages(model)):
            found = support(target, usage)
            if found.shortfall is None:
                refusals += _unrecorded(target, usage)
            elif found.falls_back:
                slow.append((usage, obstacle(target, usage, found.shortfall, is_refusal=False)))
            elif found.shortfall[0] is not Lack.LIBRARY or usage.nodes[0].domain not in libraries:
                refusals.append(obstacle(target, usage, found.shortfall, is_refusal=True))
        refusals += [*demands.ports(target, model), *demands.zeros(target, model)]
        refusals += quirks.refusals(target, quirks.Seen(model, profile, usages))
    if refusals := [*refusals, *demands.memory(target, profile)]:
        return Fit(Loading.REFUSED, merged(_as_far_as_confirmed(target, refusals)))
    return _running(model, slow)


def _as_far_as_confirmed(target: Target, refusals: list[Obstacle]) -> Iterator[Obstacle]:
    """No runtime loads an invalid model, and every build of onnxruntime has the same versions."""
    table = target.table
    for found in refusals:
        is_shared = found.lack is Lack.VALIDITY or (
            table.is_onnxruntime and found.lack is Lack.VERSION
        )
        yield found if table.is_confirmed or is_shared else replace(found, is_confirmed=False)


def _unrecorded(target: Target, usage: Usage) -> Iterator[Obstacle]:
    if not target.is_on_record and usage.op.startswith(runtimes.VENDOR):
        reason = f"{code(usage.op)} is not on record before {target.table.releases[0]}"
        yield Obstacle(Lack.RECORD, usage.op, reason, [n.label for n in usage.nodes], False)


def _running(model: Model, slow: list[tuple[Usage, Obstacle]]) -> Fit:
    working = pieces.working_nodes(model) if slow else set()
    nodes, obstacles = set(), []
    for usage, found in slow:
        if own := [node for node in dict.fromkeys(usage.nodes) if node in working]:
            nodes.update(own)
            obstacles.append(replace(found, nodes=[node.label for node in own]))
    if not nodes:
        return Fit(Loading.RUNS)
    return Fit(Loading.FALLS_BACK, merged(obstacles), len(nodes), pieces.count_pieces(model, nodes))


def _usages(model: Model) -> list[Usage]:
    """The flat graph's, and one with no types for each node that the flat graph left out."""
    typed: list[Usage] = []
    with suppress(MalformedError, DeclinedError):
        typed = flatten(model).usages
    listed = {node for usage in typed for node in usage.nodes}
    rest = [node for node in model.nodes if node not in listed and node.op != "Constant"]
    rest = [node for node in rest if not model.function_called_by(node)]
    return [*typed, *(_untyped(node, model) for node in rest)]


def _untyped(node: Node, model: Model) -> Usage:
    inputs = tuple(dtypes.UNDEFINED if name else None for name in node.inputs)
    outputs = (dtypes.UNDEFINED,) * len(node.outputs)
    return Usage(
        node.op, model.opsets.get(node.domain, 1), node.attributes, inputs, outputs, [node]
    )
