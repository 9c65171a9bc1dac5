"""The nodes of a candidate that the newest onnxruntime refuses, where the base has no such flaw."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from onnxdiff.ir.graph import Usage
from onnxdiff.targets.records import Obstacle
from onnxdiff.targets.signatures import signature
from onnxdiff.targets.support import merged, obstacle, support
from onnxdiff.targets.table import ONNXRUNTIME, Target, newest


class Refusals(NamedTuple):
    everywhere: list[Obstacle]
    without_gpu: list[Obstacle]  # the CUDA provider runs these


def new_refusals(base: list[Usage], candidate: list[Usage]) -> Refusals:
    """Reads no table unless the candidate has a usage that the base lacks."""
    known = set(map(_key, base))
    if not (refused := _refused(usage for usage in candidate if _key(usage) not in known)):
        return Refusals([], [])
    excused = {found.reason for _, found in _refused(base)}
    cuda = newest(f"{ONNXRUNTIME}-cuda")
    new = [(_runs(cuda, usage), found) for usage, found in refused if found.reason not in excused]
    return Refusals(
        merged(found for has_gpu, found in new if not has_gpu),
        merged(found for has_gpu, found in new if has_gpu and not excused),
    )


def _key(usage: Usage) -> Hashable:
    """All that the table looks at."""
    stated = ((n, v if type(v) in (int, bytes) else None) for n, v in usage.attributes.items())
    return usage.op, usage.opset, usage.inputs, usage.outputs, frozenset(stated)


def _refused(usages: Iterable[Usage]) -> list[tuple[Usage, Obstacle]]:
    """Operators that no schema describes are left to the rules for validity and portability."""
    found = []
    for usage in usages:
        cpu = newest(ONNXRUNTIME)
        if signature(cpu, usage.op, usage.opset) and (lacks := support(cpu, usage).shortfall):
            found.append((usage, obstacle(cpu, usage, lacks, is_refusal=True)))
    return found


def _runs(target: Target, usage: Usage) -> bool:
    return not support(target, usage).is_refused
