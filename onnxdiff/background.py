"""Work on other cores, in forked processes where that is safe.

onnx's C++ code holds the interpreter lock, and between numpy's calls threads queue up for it.
"""

import os
import pickle
import signal
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import cast

_OWN_THREADS = Path("/proc/self/task")
_MOST_CORES = 6  # beyond this the disk or the memory is the limit


@contextmanager
def started[T](work: Callable[[], T], is_long: bool) -> Iterator[Callable[[], T]]:
    """Yields a function that waits for the result of `work`, which must have no other effect.

    If it `is_long`, it runs in a forked process where that is safe. If that process gives no
    result, the work is done again here, so that an error is raised as it would be without this.
    """
    if not (is_long and _can_fork()):
        done = work()
        yield lambda: done
        return
    if sys.stdout:
        sys.stdout.flush()  # else both processes could write what is waiting
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as answer:
        with os.fdopen(writing, "wb") as pipe:
            if (child := _forked()) == 0:
                try:
                    answer.close()  # else the write could wait for ever on a parent that is gone
                    pipe.write(pickle.dumps(work()))
                    pipe.flush()
                finally:
                    os._exit(0)

        def result() -> T:
            try:
                return cast(T, pickle.load(answer))
            except EOFError, pickle.UnpicklingError:
                return work()

        try:
            yield result
        finally:
            if child:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def on_all_cores[J, T](run: Callable[[J], T], jobs: Sequence[J]) -> Generator[tuple[J, T]]:
    """Each job with its result, in any order. Threads do the work where processes cannot."""
    cores = min(os.process_cpu_count() or 1, _MOST_CORES)
    return (_in_processes if _can_fork() else _in_threads)(run, jobs, cores)


def _in_processes[J, T](
    run: Callable[[J], T], jobs: Sequence[J], cores: int
) -> Generator[tuple[J, T]]:
    """Each takes the next job when it is free. They count by the position in one open file."""

    def share() -> Iterator[tuple[int, T]]:
        while (index := os.lseek(counter.fileno(), 1, os.SEEK_CUR) - 1) < len(jobs):
            yield index, run(jobs[index])

    with ExitStack() as stack:
        counter = stack.enter_context(Path(__file__).open("rb", buffering=0))  # any file will do
        others = [stack.enter_context(started(lambda: [*share()], True)) for _ in range(cores - 1)]
        left = dict(enumerate(jobs))
        for index, result in chain(share(), chain.from_iterable(wait() for wait in others)):
            if index in left:  # a sandbox may not count atomically
                yield left.pop(index), result
    yield from ((job, run(job)) for job in left.values())  # those of a process that failed


def _in_threads[J, T](
    run: Callable[[J], T], jobs: Sequence[J], cores: int
) -> Generator[tuple[J, T]]:
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(cores)
    try:
        yield from zip(jobs, pool.map(run, jobs), strict=True)
    finally:
        pool.shutdown(cancel_futures=True)


def _can_fork() -> bool:
    """On Linux, with a core to spare, and with no other thread that could be holding a lock."""
    is_alone = _OWN_THREADS.is_dir() and len(list(_OWN_THREADS.iterdir())) == 1
    is_reaped_by_us = is_alone and signal.getsignal(signal.SIGCHLD) is signal.SIG_DFL
    return is_reaped_by_us and len(os.sched_getaffinity(0)) > 1


def _forked() -> int | None:
    try:
        return os.fork()
    except OSError:  # at a limit on processes or memory
        return None
