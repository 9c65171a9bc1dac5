"""The nodes of a candidate that the newest onnxruntime refuses, where the base has no such flaw."""

from collections.abc import Iterable

from onnxdiff.ir.graph import Usage
from onnxdiff.targets.records import Obstacle
from onnxdiff.targets.signatures import signature
from onnxdiff.targets.support import merged, obstacle, support
from onnxdiff.targets.table import ONNXRUNTIME, Target, newest


def new_refusals(base: list[Usage], added: list[Usage]) -> tuple[list[Obstacle], list[Obstacle]]:
    """Those on every provider, and those that the CUDA provider runs."""
    if not (refused := _refused(added)):
        return [], []
    excused = {found.reason for _, found in _refused(base)}
    cuda = newest(f"{ONNXRUNTIME}-cuda")
    new = [(_runs(cuda, usage), found) for usage, found in refused if found.reason not in excused]
    return (
        merged(found for has_gpu, found in new if not has_gpu),
        merged(found for has_gpu, found in new if has_gpu and not excused),
    )


def _refused(usages: Iterable[Usage]) -> list[tuple[Usage, Obstacle]]:
    """Operators that no schema describes are left to the rules for validity and portability."""
    found, cpu = [], newest(ONNXRUNTIME)
    for usage in usages:
        if signature(cpu, usage.op, usage.opset) and (lacks := support(cpu, usage).shortfall):
            found.append((usage, obstacle(cpu, usage, lacks, is_refusal=True)))
    return found


def _runs(target: Target, usage: Usage) -> bool:
    return not support(target, usage).is_refused
