"""What both models are given to do."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from onnxdiff.runtime.process.requests import Step, Values
from onnxdiff.runtime.records import InputKind


class Script(NamedTuple):
    """Calls of a model that belong together: one feed, or several between which state is carried.

    No step depends on what a model answered, so both models take the same ones.
    """

    steps: Callable[[], list[Step]]  # made again when needed, and never all held at once
    name: str | None = None  # of the user's sample
    rows: tuple[str, ...] = ()  # of its batch, if known. Further rows are copies that fill it.


class Aimed(NamedTuple):
    """A script that probes one weakness, and the same without it."""

    script: Script
    control: Script


class Workload(Protocol):
    """The scripts of one run. Each is one that the base accepts, unless it is the user's."""

    kind: InputKind
    overstates: float  # how many times too large a sound model's divergence may be on them

    def scripts(self) -> Iterable[Script]: ...

    def brief(self, worst: list[Script]) -> list[Script]:
        """Scripts that are small enough to keep every inner tensor of."""

    def left_padded(self) -> Aimed | None: ...

    def beyond(self, length: int) -> Aimed | None: ...

    def timed(self) -> Script: ...


def single(make: Callable[[], Values], name: str | None = None) -> Script:
    return Script(lambda: [Step(make())], name)
