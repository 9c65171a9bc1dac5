"""Rules for new nodes that are valid, and that onnxruntime refuses all the same."""

from collections.abc import Hashable

from onnxdiff.differ.diff import Diff
from onnxdiff.inspection import runtimes
from onnxdiff.inspection.validity.problem import Flaw
from onnxdiff.ir.graph import Usage
from onnxdiff.rules import portability
from onnxdiff.rules.report import Severity
from onnxdiff.rules.rule import Facts, Hits, rule
from onnxdiff.rules.target import hit_for
from onnxdiff.targets.records import Obstacle

_NEWEST = runtimes.RELEASES[-1]


def _has_run(facts: Facts) -> bool:
    """Whether a real onnxruntime has shown that the candidate loads, or that it fails."""
    run = facts.run
    return bool(run and (run.outputs or (run.candidate_failure and run.candidate_at_fault)))


def _key(usage: Usage) -> Hashable:
    """All that a table looks at."""
    stated = ((n, v if type(v) in (int, bytes) else None) for n, v in usage.attributes.items())
    return usage.op, usage.opset, usage.inputs, usage.outputs, frozenset(stated)


def _added(diff: Diff) -> list[Usage]:
    """A tie to a device has its own rule."""
    known, tied = set(map(_key, diff.usages[0])), diff.candidate.hardware_operators
    return [usage for usage in diff.usages[1] if _key(usage) not in known and usage.op not in tied]


def _refusals(facts: Facts) -> tuple[list[Obstacle], list[Obstacle]]:
    """Those on every provider, and those on the CPU alone, unless another rule knows better."""
    diff = facts.diff
    new_flaws = {problem.flaw for problem in set(diff.candidate.problems) - set(diff.base.problems)}
    if (
        portability.has_targets(facts)
        or not _NEWEST.loads(0, diff.candidate.opset)
        or (new_flaws & {Flaw.TYPE_CONFLICT, Flaw.UNLOADABLE} and facts.policy.selects("validity"))
        or _has_run(facts)
        or not (added := _added(diff))
    ):
        return [], []
    from onnxdiff.targets.novelty import new_refusals

    return new_refusals(diff.usages[0], added)


@rule(
    "loading.refused",
    Severity.ERROR,
    why="The newest onnxruntime has no kernel for a new node's types or opset, on the CPU or on "
    "CUDA, or the node does not fit the schema of its com.microsoft operator.",
    fix="Keep the node's old form, or its Casts. If the model is for another runtime, name that "
    "with `--target`.",
)
def refused(facts: Facts) -> Hits:
    if found := _refusals(facts)[0]:
        yield hit_for(f"The model will not load on onnxruntime {_NEWEST.version}", found)


@rule(
    "loading.needs-gpu",
    Severity.WARNING,
    why="onnxruntime runs a new node on CUDA, but has no CPU kernel for it. The base needs no GPU.",
    fix="If the model is for a GPU, say so with `--target onnxruntime-cuda`. Otherwise optimize "
    "it for the CPU.",
)
def needs_gpu(facts: Facts) -> Hits:
    if found := _refusals(facts)[1]:
        yield hit_for("The model now needs a GPU. On onnxruntime's CPU provider", found)
