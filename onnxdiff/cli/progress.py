"""A progress bar on stderr, for a terminal and a job that takes a while."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from onnxdiff.progress import Progress, silent

_PATIENCE = 0.5  # seconds


@contextmanager
def progress_bar() -> Iterator[Progress]:
    start = time.monotonic()
    with ExitStack() as stack:

        @cache
        def bar() -> Progress:
            from rich import console, progress

            display = progress.Progress(console=console.Console(stderr=True), transient=True)
            row = stack.enter_context(display).add_task("")
            return lambda task, done, total: display.update(
                row, description=task, completed=done, total=total
            )

        def show(task: str, done: int, total: int) -> None:
            if time.monotonic() - start > _PATIENCE:
                bar()(task, done, total)

        yield show if sys.stderr and sys.stderr.isatty() else silent
