"""How long jobs say how far they are."""

from collections.abc import Callable

type Progress = Callable[[str, int, int], None]  # the task, the work done, and the work in all


def silent(task: str, done: int, total: int) -> None:
    """Reports nothing."""
