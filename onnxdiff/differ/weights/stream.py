"""Compares many pairs of views on all cores."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from math import isqrt, prod
from operator import mul

import numpy as np

from onnxdiff import background
from onnxdiff.differ.weights.errors import Errors, measure
from onnxdiff.inspection.payloads import UnreadableError, files_kept_open
from onnxdiff.inspection.tensors import TILE, Box, Shape, extent, moved, tile_shape, tiles, whole
from onnxdiff.ir.views import layout
from onnxdiff.ir.views.basic import View
from onnxdiff.progress import Progress, silent

type Job = tuple[int, Box]  # which pair, and which part of it
type Outcome = Errors | UnreadableError

_SMALL = TILE // 2  # threads would spend longer on the interpreter lock than on such a tensor
_TILE = 2 * TILE  # smaller ones suit the cache, but numpy's overhead outweighs that
_BLOCK = 8 * _TILE  # one job
_HELD_BYTES = 16 << 20  # of a block stored crosswise. Large, because each row is a separate read
_KEPT_BY_MALLOC = 24 << 20
_WORTH_SHARING = 4 << 20  # elements, which take longer than a fork


def compare_all(pairs: Sequence[tuple[View, View]], progress: Progress = silent) -> list[Outcome]:
    jobs = [(index, block) for index, pair in enumerate(pairs) for block in blocks(*pair)]
    sizes = {job: prod(extent(job[1])) for job in jobs}
    total, done = sum(sizes.values()), 0
    shared = {job: n for job, n in sizes.items() if n >= _SMALL} if total > _WORTH_SHARING else {}

    def run(job: Job) -> Outcome:
        with np.errstate(all="ignore"):
            return _compare(*pairs[job[0]], job[1])

    def run_on_a_worker(job: Job) -> Outcome:
        with files_kept_open():  # its own, since a position cannot be shared
            return run(job)

    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise it gives
    # each tile's pages back to the system, and faulting them in again takes most of the time.
    np.empty(_KEPT_BY_MALLOC, np.uint8)
    found = {job: run(job) for job in jobs if job not in shared}
    with closing(background.on_all_cores(run_on_a_worker, [*shared])) as running:
        for job, outcome in running if shared else ():
            found[job], done = outcome, done + shared[job]
            progress("Comparing weights", done, total)
    outcomes: list[Outcome] = [Errors() for _ in pairs]
    for job in jobs:  # in their own order, so that no sum depends on the number of cores
        if isinstance(outcome := found[job], UnreadableError):
            outcomes[job[0]] = outcome
        elif isinstance(errors := outcomes[job[0]], Errors):
            errors.add(outcome)
    return outcomes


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
