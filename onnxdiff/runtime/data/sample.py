"""One feed of the user's data, and what to call it."""

from collections.abc import Callable
from typing import NamedTuple

from onnxdiff.runtime.process.requests import Values


class Sample(NamedTuple):
    name: str  # "cat.jpg", "line 7"
    make: Callable[[], Values]
    rows: tuple[str, ...] = ()  # of the batch, if known. Further rows are copies that fill it.
