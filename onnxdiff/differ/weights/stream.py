"""Compares many pairs of views on all cores."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np

from onnxdiff.differ.weights.errors import Errors, measure, tile_for
from onnxdiff.inspection.payloads import UnreadableError, files_kept_open
from onnxdiff.inspection.tensors import TILE, Box, extent, tiles, whole
from onnxdiff.ir.views.basic import View
from onnxdiff.progress import Progress, silent

Outcome = Errors | UnreadableError

_TILES_PER_JOB = 32
_KEPT_BY_MALLOC = 24 << 20
_MOST_THREADS = 8  # beyond this the disk or the interpreter lock is the limit


def compare_all(pairs: Sequence[tuple[View, View]], progress: Progress = silent) -> list[Outcome]:
    outcomes: list[Outcome] = [Errors() for _ in pairs]
    jobs = [(index, boxes) for index, pair in enumerate(pairs) for boxes in _batches(*pair)]
    # Threads would spend longer on the lock than on a small tensor.
    small = [job for job in jobs if pairs[job[0]][0].size < TILE // 2]
    large = [job for job in jobs if pairs[job[0]][0].size >= TILE // 2]
    total, done = sum(pair[0].size for pair in pairs), 0

    def run(job: tuple[int, list[Box]]) -> Outcome:
        return _compare(*pairs[job[0]], job[1])

    def run_on_a_worker(job: tuple[int, list[Box]]) -> Outcome:
        with files_kept_open():  # its own: a file's position cannot be shared between threads
            return run(job)

    def record(index: int, outcome: Outcome) -> None:
        if isinstance(outcome, UnreadableError):
            outcomes[index] = outcome
        elif isinstance(errors := outcomes[index], Errors):
            errors.add(outcome)

    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise it gives
    # each tile's pages back to the system, and faulting them in again takes most of the time.
    np.empty(_KEPT_BY_MALLOC, np.uint8)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        for job in small:
            outcomes[job[0]] = run(job)
        running = pool.map(run_on_a_worker, large)
        for (index, boxes), outcome in zip(large, running, strict=True):
            record(index, outcome)
            done += int(np.prod(extent(boxes[0]))) * len(boxes)
            progress("Comparing weights", min(done, total), total)
    finally:
        pool.shutdown(cancel_futures=True)
    return outcomes


def _batches(base: View, candidate: View) -> Iterator[list[Box]]:
    if base.size < TILE // 2:
        yield [whole(base.shape)] if base.size else []
        return
    boxes = tiles(base.shape, tile_for(base, candidate))
    while batch := list(islice(boxes, _TILES_PER_JOB)):
        yield batch


def _compare(base: View, candidate: View, boxes: list[Box]) -> Outcome:
    try:
        with np.errstate(all="ignore"):
            first, *others = [measure(base, candidate, box) for box in boxes] or [Errors()]
    except UnreadableError as error:
        return error
    for errors in others:
        first.add(errors)
    return first
