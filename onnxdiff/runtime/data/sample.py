"""One feed of the user's data, and what to call it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from onnxdiff.runtime.process.requests import Values

type FeedFunction = Callable[[], Iterable[Any]]  # yields feeds, or pairs of a name and a feed


class Sample(NamedTuple):
    name: str  # "cat.jpg", "line 7"
    make: Callable[[], Values]
    rows: tuple[str, ...] = ()  # of the batch, if known. Further rows are copies that fill it.
