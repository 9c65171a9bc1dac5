"""Compares many pairs of views on all cores."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from math import isqrt, prod
from operator import mul

import numpy as np

from onnxdiff.differ.weights.errors import Errors, measure
from onnxdiff.inspection.payloads import UnreadableError, files_kept_open
from onnxdiff.inspection.tensors import TILE, Box, Shape, extent, moved, tile_shape, tiles, whole
from onnxdiff.ir.views import layout
from onnxdiff.ir.views.basic import View
from onnxdiff.progress import Progress, silent

type Job = tuple[int, Box]  # which pair, and which part of it
type Outcome = Errors | UnreadableError

_SMALL = TILE // 2  # threads would spend longer on the interpreter lock than on such a tensor
_TILE = 4 * TILE  # smaller ones suit the cache, but numpy's overhead outweighs that
_BLOCK = 16 * _TILE  # one thread's job
_HELD_BYTES = 16 << 20  # of a block stored crosswise. Large, because each row is a separate read
_KEPT_BY_MALLOC = 24 << 20
_MOST_THREADS = 6  # beyond this the disk or the interpreter lock is the limit


def compare_all(pairs: Sequence[tuple[View, View]], progress: Progress = silent) -> list[Outcome]:
    outcomes: list[Outcome] = [Errors() for _ in pairs]
    jobs = [(index, block) for index, pair in enumerate(pairs) for block in blocks(*pair)]
    small = [job for job in jobs if pairs[job[0]][0].size < _SMALL]
    large = [job for job in jobs if pairs[job[0]][0].size >= _SMALL]
    total, done = sum(pair[0].size for pair in pairs), 0

    def run(job: Job) -> Outcome:
        return _compare(*pairs[job[0]], job[1])

    def run_on_a_worker(job: Job) -> Outcome:
        # Its own files, since a position cannot be shared between threads.
        with np.errstate(all="ignore"), files_kept_open():
            return run(job)

    def record(index: int, outcome: Outcome) -> None:
        if isinstance(outcome, UnreadableError):
            outcomes[index] = outcome
        elif isinstance(errors := outcomes[index], Errors):
            errors.add(outcome)

    with np.errstate(all="ignore"):
        for job in small:
            outcomes[job[0]] = run(job)
    with closing(_on_all_cores(run_on_a_worker, large)) as running:
        for (index, block), outcome in zip(large, running, strict=False):
            record(index, outcome)
            done += prod(extent(block))
            progress("Comparing weights", done, total)
    return outcomes


def _on_all_cores(run: Callable[[Job], Outcome], jobs: list[Job]) -> Generator[Outcome]:
    from concurrent.futures import ThreadPoolExecutor

    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise it gives
    # each tile's pages back to the system, and faulting them in again takes most of the time.
    np.empty(_KEPT_BY_MALLOC, np.uint8)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        yield from pool.map(run, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


def blocks(base: View, candidate: View) -> Iterator[Box]:
    """Contiguous in both views, or as square as can be if they are stored crosswise."""
    if base.size < _SMALL:
        return iter([whole(base.shape)] if base.size else [])
    shape, (wide, narrow) = base.shape, _by_width(base, candidate)
    if layout.is_in_order(narrow, wide.order):
        return tiles(shape, _even(shape, tile_shape(shape, wide.order, _BLOCK)))
    elements = _HELD_BYTES * 8 // layout.held_bits(narrow)
    side = 1 << isqrt(elements).bit_length() - 1
    runs = tile_shape(shape, wide.order, side), tile_shape(shape, narrow.order, elements // side)
    block = tuple(map(max, *runs, strict=True))
    counts = tuple(-(-size // length) for size, length in zip(shape, block, strict=True))
    more = tile_shape(counts, wide.order, elements // prod(block))
    return tiles(shape, tuple(map(mul, block, more, strict=True)))


def _by_width(base: View, candidate: View) -> list[View]:
    return sorted([base, candidate], key=layout.held_bits, reverse=True)


def _even(shape: Shape, tile: Shape) -> Shape:
    """Cut at powers of two, as blocks of scales are."""
    pairs = zip(shape, tile, strict=True)
    return tuple(n if n == size else 1 << n.bit_length() - 1 for size, n in pairs)


def _compare(base: View, candidate: View, block: Box) -> Outcome:
    """A tile at a time, in the order in which the view with more bytes is stored."""
    try:
        if base.size < _SMALL:
            return measure(base, candidate, block)
        perm = list(_by_width(base, candidate)[0].order)
        base, candidate = (layout.laid_out(view, perm, block) for view in (base, candidate))
        shape = tuple(extent(block)[axis] for axis in perm)
        corner, errors = [block[axis].start for axis in perm], Errors()
        for tile in tiles(shape, _even(shape, tile_shape(shape, range(len(shape)), _TILE))):
            errors.add(measure(base, candidate, moved(tile, corner)))
        return errors
    except UnreadableError as error:
        return error
