"""`onnxdiff BASE CANDIDATE`"""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from onnxdiff import api
from onnxdiff.cli import cost_flags, output
from onnxdiff.cli import run_flags as flags
from onnxdiff.cli.progress import progress_bar
from onnxdiff.errors import OnnxdiffError
from onnxdiff.reporter import render
from onnxdiff.reporter.formats import WITH_HASHES, Format
from onnxdiff.sources.atomic import require_writable
from onnxdiff.sources.folder import is_folder
from onnxdiff.sources.names import printable
from onnxdiff.sources.settings import find_policy

if TYPE_CHECKING:
    from onnxdiff.rules.report import DirectoryReport, Report


class FailOn(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NEVER = "never"


_FAILING = {FailOn.ERROR: ["fail"], FailOn.WARNING: ["fail", "warn"], FailOn.NEVER: []}


def diff(
    base: Annotated[
        str,
        Argument(metavar="BASE", help="What callers use today: a model, snapshot or folder."),
    ],
    candidates: Annotated[
        list[str],
        Argument(metavar="CANDIDATE...", help="What is to ship: models or folders."),
    ],
    format: Annotated[Format, Option(help="The format on standard output.")] = Format.TEXT,
    outputs: Annotated[
        list[Path] | None,
        Option("--output", "-o", metavar="FILE", help="Also write a report, by its extension."),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Skip the graph and weight values.")] = False,
    targets: Annotated[
        list[str] | None,
        Option("--target", metavar="NAME", help="A runtime to load on, such as onnxruntime-web."),
    ] = None,
    cost: cost_flags.Cost = None,
    dims: cost_flags.Dims = None,
    save_inputs: Annotated[
        Path | None,
        Option(metavar="FILE.npz", help="Keep the inputs that show a fault, or the worst feed."),
    ] = None,
    run: flags.Run = False,
    inputs: flags.Inputs = None,
    processor: flags.Processor = None,
    metric: flags.Metric = None,
    provider: flags.Provider = None,
    provider_options: flags.ProviderOptions = None,
    provider_library: flags.ProviderLibrary = None,
    custom_ops: flags.CustomOps = None,
    threads: flags.Threads = None,
    timing: flags.Timing = True,
    timeout: flags.Timeout = None,
    policy: Annotated[
        Path | None,
        Option(help="The policy, in place of the nearest onnxdiff.toml or pyproject.toml."),
    ] = None,
    no_policy: Annotated[bool, Option("--no-policy", help="Do not search for a policy.")] = False,
    select: Annotated[
        list[str] | None,
        Option(metavar="RULES", help="Apply only these rules or groups, such as contract."),
    ] = None,
    changed: Annotated[
        bool, Option("--changed", help="Of two revisions' folders, compare only what changed.")
    ] = False,
    fail_on: Annotated[FailOn, Option(help="The least severity that exits 1.")] = FailOn.ERROR,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show every detail.")] = False,
) -> None:
    """Compare a model with one candidate or several, or two folders.

    Each is a path, git's REV:path or hf://ORG/REPO/PATH.
    Exits 0 on pass or warn, 1 on fail, 2 if it cannot tell.
    """
    formats = {path: output.format_of(path) for path in outputs or []}
    options = flags.run_options(
        run,
        dims=dims,
        inputs=inputs,
        provider=provider,
        threads=threads,
        timing=timing,
        timeout=timeout,
        processor=processor,
        metric=metric,
        provider_options=provider_options,
        provider_library=provider_library,
        custom_ops=custom_ops,
    )
    policy = policy or (None if no_policy else find_policy())
    require_writable(formats, filter(None, [base, *candidates, policy, inputs]))
    is_detailed = not WITH_HASHES.isdisjoint([format, *formats.values()])
    with progress_bar() as progress:
        report = _comparison(base, candidates, changed)(
            quick=quick,
            run=options or False,
            policy=policy,
            select=[name.strip() for names in select or [] for name in names.split(",")],
            target=targets or [],
            costs=cost_flags.wanted(cost, dims, (is_detailed or verbose) and not (quick or select)),
            save_inputs=save_inputs,
            hashes=is_detailed,
            progress=progress,
        )
    report.options = _given(
        {"--changed": changed, "--no-policy": no_policy, "--dim": dims, "--run": run}
        | {"--inputs": inputs, "--processor": processor, "--metric": metric}
        | {"--provider": provider, "--provider-option": provider_options}
        | {"--provider-library": provider_library, "--custom-ops": custom_ops}
        | {"--threads": threads, "--no-timing": not timing, "--timeout": timeout}
    )
    text = partial(render, report, verbose=verbose, fail_on=fail_on)
    output.write_files({path: text(kind) for path, kind in formats.items()}, report.files)
    output.write_stdout(text(format, color=output.wants_color()))
    if save_inputs and not run and not report.saved_witness:
        output.remark(f"{save_inputs}: was not written, as no inputs were found that show a fault")
    raise typer.Exit(report.verdict in _FAILING[fail_on])


def _given(options: dict[str, object]) -> dict[str, list[str]]:
    """As they were typed: a switch has no value, and an option that repeats has several."""

    def values(value: object) -> list[object]:
        return value if isinstance(value, list) else [] if value is True else [value]

    given = {flag: values(value) for flag, value in options.items() if value}
    return {flag: [printable(str(value)) for value in each] for flag, each in given.items()}


def _comparison(
    base: str, candidates: list[str], changed: bool
) -> Callable[..., Report | DirectoryReport]:
    if changed or is_folder(base):
        if len(candidates) > 1:
            raise OnnxdiffError(f"{base}: a folder is compared with one folder, not several")
        return partial(api.compare_directories, base, candidates[0], changed_only=changed)
    if len(candidates) > 1 or is_folder(candidates[0]):
        return partial(api.compare_variants, base, candidates)
    return partial(api.compare, base, candidates[0])
