"""What the user asked for, checked before any model is read."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from onnxdiff.errors import OnnxdiffError
from onnxdiff.progress import Progress, silent
from onnxdiff.rules.policy import Policy
from onnxdiff.runtime.measure import require_runtime
from onnxdiff.runtime.options import RunOptions


class Plan(NamedTuple):
    quick: bool
    run: RunOptions | None
    policy: Policy
    hashes: bool
    progress: Progress

    def require_one_pair(self, pairs: int) -> None:
        if self.run and self.run.save_inputs and pairs > 1:
            fix = "Compare that pair alone."
            raise OnnxdiffError(f"--save-inputs keeps the feed of one model. {fix}")


def plan(
    quick: bool = False,
    run: bool | RunOptions = False,
    policy: str | os.PathLike[str] | None = None,
    select: Sequence[str] = (),
    hashes: bool = False,
    progress: Progress = silent,
) -> Plan:
    """Takes the options of the API, and refuses what cannot be done."""
    if quick and run:
        raise OnnxdiffError("a comparison is either quick or has a run, not both")
    in_force = Policy()
    if policy is not None:
        from onnxdiff.rules.policy_file import read_policy

        in_force = read_policy(policy)
    if select:
        in_force = replace(in_force, select=[select] if isinstance(select, str) else list(select))
    if options := RunOptions() if run is True else run or None:
        require_runtime(options)
    return Plan(quick, options, in_force, hashes, progress)
