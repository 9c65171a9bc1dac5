"""Counts the operators of every model in a folder tree, reading no weights and hashing nothing."""

import os
import signal
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from onnxdiff.errors import OnnxdiffError
from onnxdiff.inspection.graph import nested, operator_key
from onnxdiff.inspection.limits import LimitError
from onnxdiff.inspection.parse import parse
from onnxdiff.progress import Progress, silent
from onnxdiff.sources.file import ModelFile
from onnxdiff.sources.folder import walk
from onnxdiff.sources.names import is_model, printable

_MOST_WORKERS = 61  # all that Windows can wait for


class Survey(NamedTuple):
    files: list[Path]
    counts: dict[str, Counter[str]]  # the operator histogram of each model, by its short name
    failures: list[str]

    @property
    def operators(self) -> list[str]:
        """The default domain comes first."""
        found = {op for histogram in self.counts.values() for op in histogram}
        return sorted(found, key=lambda op: op.rpartition("::"))


def survey(folder: Path, progress: Progress = silent) -> Survey:
    files, failures = _model_files(folder)
    counts = {}
    results = zip(short_names(files, folder), _count_all(files), strict=True)
    for done, (name, result) in enumerate(results, 1):
        if isinstance(result, str):
            failures.append(result)
        else:
            counts[name] = result
        progress("Reading models", done, len(files))
    return Survey(files, dict(sorted(counts.items())), failures)


def short_names(files: list[Path], folder: Path) -> list[str]:
    """For each file, the shortest end of its path that no other file shares."""
    top = folder.resolve().name
    choices = [_possible_names(file.relative_to(folder), top) for file in files]
    while True:
        taken = Counter(names[0] for names in choices)
        clashing = [names for names in choices if taken[names[0]] > 1 and len(names) > 1]
        if not clashing:
            return [printable(names[0]) for names in choices]
        for names in clashing:
            del names[0]


def _possible_names(path: Path, top: str) -> list[str]:
    parts = path.with_suffix("").parts
    if parts[-1] == "model":
        parts = parts[:-1] or (top or "model",)
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))] + [path.as_posix()]


def _model_files(folder: Path) -> tuple[list[Path], list[str]]:
    """A subfolder that cannot be read is one more failure, and does not end the search."""
    errors: list[OSError] = []
    files = [folder / name for name in walk(folder, errors.append) if is_model(name)]
    failures = [f"{error.filename}: {error.strerror}" for error in errors]
    if not files:
        raise OnnxdiffError(failures[0] if failures else f"{folder}: holds no .onnx file")
    return sorted(files), failures


def _count_all(files: list[Path]) -> Iterator[Counter[str] | str]:
    workers = min(len(files), os.cpu_count() or 1, _MOST_WORKERS)
    # Ctrl-C reaches the workers too. They ignore it, and are stopped from here.
    pool = ProcessPoolExecutor(workers, None, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        yield from pool.map(_count, files, chunksize=min(16, len(files) // (workers * 8) + 1))
    finally:
        pool.shutdown(cancel_futures=True)


def _count(path: Path) -> Counter[str] | str:
    """The histogram, or why the file has none."""
    try:
        proto, _ = parse(ModelFile(path))
    except LimitError as error:
        return f"{path}: {error}"
    except OnnxdiffError as error:
        return str(error)
    nodes = (node for graph in nested(proto.graph) for node in graph.node)
    return Counter(operator_key(node.domain, node.op_type) for node in nodes)
