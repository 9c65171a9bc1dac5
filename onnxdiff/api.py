"""The Python API."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias, cast

from onnxdiff.pipeline.opening import Source, open_hashing
from onnxdiff.progress import Progress, silent

if TYPE_CHECKING:
    from onnxdiff.inspection.profile import Profile
    from onnxdiff.rules.report import DirectoryReport, Report
    from onnxdiff.runtime.options import RunOptions

PathName: TypeAlias = "str | os.PathLike[str]"


def inspect(model: Source) -> "Profile":
    """Describes one model without reading its weights. Raises OnnxdiffError on a bad file."""
    from onnxdiff.pipeline.explore import profile_view

    return cast("Profile", profile_view(model, with_custom_nodes=False).answer)


def compare(
    base: Source,
    candidate: Source,
    *,
    quick: bool = False,
    run: "bool | RunOptions" = False,
    policy: "PathName | None" = None,
    select: Sequence[str] = (),
    hashes: bool = True,
    progress: Progress = silent,
) -> "Report":
    """Tells whether `candidate` can replace `base`. Raises OnnxdiffError if it cannot tell.

    Each is a path, git's `REV:path` or a ModelProto, and `base` may be a snapshot's .json file.
    `quick` skips graph alignment and weight values. `run` also measures both models' outputs.
    `policy` is a TOML file; none is searched for. `select` names the only rules or groups to apply.
    Without `hashes`, which only JSON and HTML show, each `sha256` is empty.
    """
    with open_hashing(base, candidate, hashes=hashes) as (base_file, candidate_file):
        from onnxdiff.pipeline import pair

        plan = pair.plan(quick, run, policy, select, progress)
        report = pair.compare_files(base_file, candidate_file, plan)
        return pair.with_idle_waivers(report, plan.policy)


def compare_directories(
    base: PathName,
    candidate: PathName,
    *,
    changed_only: bool = False,
    quick: bool = False,
    run: "bool | RunOptions" = False,
    policy: "PathName | None" = None,
    select: Sequence[str] = (),
    hashes: bool = True,
    progress: Progress = silent,
) -> "DirectoryReport":
    """Pairs the models of two folders, on disk or as `REV:folder`, and compares each pair.

    With `changed_only`, both are in git, and models whose files are the same are left out.
    """
    from onnxdiff.pipeline import folders, pair

    plan = pair.plan(quick, run, policy, select, progress)
    return folders.compare_folders(
        os.fspath(base), os.fspath(candidate), plan, changed_only, hashes
    )
