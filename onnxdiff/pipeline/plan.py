"""What the user asked for, checked before any model is read."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from onnxdiff.errors import OnnxdiffError
from onnxdiff.progress import Progress, silent
from onnxdiff.rules.policy import Policy
from onnxdiff.rules.policy_file import read_policy, require_known_targets
from onnxdiff.runtime.measure import require_runtime
from onnxdiff.runtime.options import RunOptions
from onnxdiff.sources.atomic import require_writable


class Plan(NamedTuple):
    quick: bool
    run: RunOptions | None
    policy: Policy
    cost_dims: Mapping[str, int] | None  # None if no cost is wanted
    save_inputs: Path | None
    hashes: bool
    progress: Progress

    def require_one_pair(self, pairs: int) -> None:
        if self.save_inputs and pairs > 1:
            fix = "Compare that pair alone."
            raise OnnxdiffError(f"--save-inputs keeps the feed of one model. {fix}")


def plan(
    quick: bool = False,
    run: bool | RunOptions = False,
    policy: str | os.PathLike[str] | None = None,
    select: Sequence[str] = (),
    target: Sequence[str] = (),
    costs: bool | Mapping[str, int] = False,
    save_inputs: str | os.PathLike[str] | None = None,
    hashes: bool = False,
    progress: Progress = silent,
) -> Plan:
    """Takes the options of the API, and refuses what cannot be done."""
    if quick and run:
        raise OnnxdiffError("a comparison is either quick or has a run, not both")
    in_force = _policy(policy, _listed(select), _listed(target))
    options = RunOptions() if run is True else run or None
    kept = _inputs_file(save_inputs or (options.save_inputs if options else None), quick)
    if options:
        require_runtime(options := replace(options, save_inputs=kept))
    if costs is True:
        costs = options.dims if options else {}
    return Plan(quick, options, in_force, None if costs is False else costs, kept, hashes, progress)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _policy(path: str | os.PathLike[str] | None, select: list[str], targets: list[str]) -> Policy:
    """The options replace the file's keys. No selection drops a target that an option names."""
    policy = Policy() if path is None else read_policy(path)
    policy = replace(policy, select=select or policy.select, target=targets or policy.target)
    if targets and policy.select and not any(name.startswith("target") for name in policy.select):
        policy = replace(policy, select=[*policy.select, "target"])
    require_known_targets(policy)
    return policy


def _inputs_file(name: str | os.PathLike[str] | None, quick: bool) -> Path | None:
    if name is None:
        return None
    if quick:
        raise OnnxdiffError("--save-inputs has no effect with --quick, which tries no inputs")
    if (path := Path(name)).suffix != ".npz":
        raise OnnxdiffError(f"{path}: --save-inputs needs a name that ends in .npz")
    require_writable([path], [])
    return path
