"""Work on a second core. onnx's C++ code holds the interpreter lock, so a thread would not do."""

import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

_OWN_THREADS = Path("/proc/self/task")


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
