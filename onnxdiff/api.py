"""The Python API."""

from __future__ import annotations  # so that `inspect.signature` needs no late import

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

from onnxdiff.pipeline.opening import Source, open_model
from onnxdiff.progress import Progress, silent

if TYPE_CHECKING:
    from onnxdiff.inspection.profile import Profile
    from onnxdiff.pipeline.lineup import Candidates
    from onnxdiff.rules.report import DirectoryReport, Report, VariantsReport
    from onnxdiff.runtime.options import RunOptions

type PathName = str | os.PathLike[str]


def inspect(model: Source, *, costs: bool | Mapping[str, int] = False) -> Profile:
    """Describes one model without reading its weights. Raises OnnxdiffError on a bad file.

    With `costs`, which may be the sizes of its dynamic axes, the profile also has a `cost`.
    """
    from onnxdiff.pipeline.explore import profile_view

    view = profile_view(model, costs=costs)
    return cast("Profile", view.costed or view.answer)


def compare(
    base: Source,
    candidate: Source,
    *,
    quick: bool = False,
    run: bool | RunOptions = False,
    policy: PathName | None = None,
    select: Sequence[str] = (),
    target: Sequence[str] = (),
    costs: bool | Mapping[str, int] = False,
    save_inputs: PathName | None = None,
    hashes: bool = True,
    progress: Progress = silent,
) -> Report:
    """Tells whether `candidate` can replace `base`. Raises OnnxdiffError if it cannot tell.

    Each is a path, git's `REV:path`, an hf:// address or a ModelProto. `base` may be a snapshot.
    `quick` skips graph alignment and weight values. `run` also measures both models' outputs.
    `policy` is a TOML file; none is searched for. `select` names the only rules or groups to apply.
    `target` names the runtimes that the candidate must load on.
    `costs` counts the work of both models, and may be the sizes of their dynamic axes.
    `save_inputs` is an .npz file for the inputs that show a proven fault, or a run's worst feed.
    Without `hashes`, which only JSON and HTML show, each `sha256` is empty.
    """
    with open_model(base, hashes) as base_file, open_model(candidate, hashes) as candidate_file:
        from onnxdiff.pipeline import pair
        from onnxdiff.pipeline.plan import plan

        asked = plan(quick, run, policy, select, target, costs, save_inputs, hashes, progress)
        report = pair.compare_files(base_file, candidate_file, asked)
        return pair.with_idle_waivers(report, asked.policy)


def compare_variants(
    base: Source,
    candidates: Candidates,
    *,
    quick: bool = False,
    run: bool | RunOptions = False,
    policy: PathName | None = None,
    select: Sequence[str] = (),
    target: Sequence[str] = (),
    costs: bool | Mapping[str, int] = False,
    save_inputs: PathName | None = None,
    hashes: bool = True,
    progress: Progress = silent,
) -> VariantsReport:
    """Compares one base with each of a folder's models, of a list, or of a dict by name.

    A candidate that cannot be compared is a row with no verdict, and an error among `findings`.
    """
    from onnxdiff.pipeline import variants
    from onnxdiff.pipeline.plan import plan

    asked = plan(quick, run, policy, select, target, costs, save_inputs, hashes, progress)
    return variants.compare_variants(base, candidates, asked)


def compare_directories(
    base: PathName,
    candidate: PathName,
    *,
    changed_only: bool = False,
    quick: bool = False,
    run: bool | RunOptions = False,
    policy: PathName | None = None,
    select: Sequence[str] = (),
    target: Sequence[str] = (),
    costs: bool | Mapping[str, int] = False,
    save_inputs: PathName | None = None,
    hashes: bool = True,
    progress: Progress = silent,
) -> DirectoryReport:
    """Pairs the models of two folders, on disk or as `REV:folder`, and compares each pair.

    With `changed_only`, both are in git, and models whose files are the same are left out.
    """
    from onnxdiff.pipeline import folders
    from onnxdiff.pipeline.plan import plan

    asked = plan(quick, run, policy, select, target, costs, save_inputs, hashes, progress)
    return folders.compare_folders(os.fspath(base), os.fspath(candidate), asked, changed_only)
