"""Times onnxdiff beside its peers, and prints Markdown tables.

    python benchmarks/run.py pairs FOLDER...      the comparison, on each pair
    python benchmarks/run.py commands FOLDER...   every command and format, by CLI and by API

Each FOLDER holds base.onnx and candidate.onnx. Runs alternate and the best of `--repeat` counts, so
compare the ratios of one run and not the seconds of two. Needs psutil; the peer is onnxslim.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import psutil

import onnxdiff

FORMATS = ["text", "markdown", "html", "json", "junit", "github"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def launch(command):
    """Seconds, and peak megabytes. Those come from another run, as sampling takes a core."""
    start = time.perf_counter()
    status = subprocess.run(command, **QUIET).returncode
    return (time.perf_counter() - start, peak_megabytes(*command)) if status in (0, 1) else None


@cache
def peak_megabytes(*command):
    """Of the process, and what its children hold beside it, sampled every 5 ms."""
    process, peak = psutil.Popen(command, **QUIET), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            others = sum(child.memory_full_info().uss for child in process.children())
            peak = max(peak, process.memory_info().rss + others)
        time.sleep(0.005)
    return peak / 1e6


def call(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start, None


def best(repeat, *jobs):
    """For each job its fastest run, or None if there is no such job or it fails."""
    rounds = [[job and job() for job in jobs] for _ in range(repeat)]
    return [
        min(runs, key=lambda run: run[0]) if all(runs) else None
        for runs in zip(*rounds, strict=True)
    ]


def cell(run):
    if run is None:
        return "-"
    return f"{run[0]:.2f} s" + (f", {run[1]:.0f} MB" if run[1] else "")


def ratio(peer, ours):
    return f"{peer[0] / ours[0]:.1f}x" if peer and ours else "-"


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def pairs(folders, peer, repeat):
    row("Pair", "Peer", "Default", "Speed-up", "`--quick`", "Speed-up")
    row("---", *["--:"] * 5)
    for folder in folders:
        files = [folder / "base.onnx", folder / "candidate.onnx"]
        commands = [
            [peer, "--inspect", *files],
            ["onnxdiff", *files],
            ["onnxdiff", *files, "--quick"],
        ]
        theirs, full, quick = best(repeat, *(partial(launch, command) for command in commands))
        row(
            folder.name,
            cell(theirs),
            cell(full),
            ratio(theirs, full),
            cell(quick),
            ratio(theirs, quick),
        )


def commands(folders, peer, repeat):
    row("Pair", "Command", "CLI", "API", "Peer", "Speed-up")
    row("---", "---", *["--:"] * 4)
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            for name, arguments, function, theirs in jobs(folder, peer, Path(scratch)):
                ours = partial(launch, ["onnxdiff", *arguments])
                api, rival = (
                    function and partial(call, function),
                    theirs and partial(launch, theirs),
                )
                cli, api, rival = best(repeat, ours, api, rival)
                row(folder.name, f"`{name}`", cell(cli), cell(api), cell(rival), ratio(rival, cli))


def jobs(folder, peer, scratch):
    """Each job's name, its arguments, its API call and the peer's command."""
    base, candidate, snapshot = (
        folder / "base.onnx",
        folder / "candidate.onnx",
        scratch / "base.json",
    )
    both, inspect_both = [base, candidate], [peer, "--inspect", base, candidate]

    def compare(kind="text", first=base, **options):
        return lambda: onnxdiff.render(onnxdiff.compare(first, candidate, **options), kind)

    for kind in FORMATS:
        yield f"--format {kind}", [*both, "--format", kind], compare(kind), inspect_both
    yield "--quick", [*both, "--quick"], compare(quick=True), inspect_both
    select = ["--select", "contract"]
    yield " ".join(select), [*both, *select], compare(select=["contract"]), inspect_both
    yield "--cost", [*both, "--cost"], compare(costs=True), None
    for runtime in ("onnxruntime", "tensorrt"):
        yield f"--target {runtime}", [*both, "--target", runtime], compare(target=[runtime]), None
    variants = partial(onnxdiff.compare_variants, base, [candidate, base])
    yield "BASE CANDIDATE BASE", [*both, base], variants, None
    untimed = onnxdiff.RunOptions(timing=False)
    yield "--run --no-timing", [*both, "--run", "--no-timing"], compare(run=untimed), None
    for kind in ("text", "markdown", "json"):
        describe = partial(lambda kind: onnxdiff.render(onnxdiff.inspect(base), kind), kind)
        arguments = ["inspect", base, "--format", kind, "-o", snapshot]
        yield f"inspect --format {kind}", arguments, describe, [peer, "--inspect", base]
    yield "SNAPSHOT CANDIDATE", [snapshot, candidate], compare(first=snapshot), None
    largest = onnxdiff.inspect(base).largest_tensors[0].name
    yield "inspect --tensor", ["inspect", base, "--tensor", largest], None, None
    yield "inspect --nodes", ["inspect", base, "--nodes"], None, None
    loading = "import onnx, sys; [onnx.load(path) for path in sys.argv[1:]]"
    yield "ops", ["ops", folder], None, [sys.executable, "-c", loading, *both]
    yield "script", ["script", *both], None, None
    yield "rules", ["rules"], None, None
    yield "--help", ["--help"], None, [peer, "--help"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=["pairs", "commands"])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--peer", default="onnxslim")
    parser.add_argument("--repeat", type=int, default=3)
    given = parser.parse_args()
    {"pairs": pairs, "commands": commands}[given.table](given.folders, given.peer, given.repeat)
