"""What the parent asks of the worker. Both import this, so it imports nothing heavy."""

from collections.abc import Callable
from typing import Any, NamedTuple

Values = dict[str, Any]  # arrays, lists of arrays for sequences, and None for an empty optional


class Tap(NamedTuple):
    """Lets a feed alter an inner tensor, which becomes `computed * keep + offset`."""

    tensor: str
    element_type: int

    @property
    def computed(self) -> str:
        return f"onnxdiff/computed/{self.tensor}"

    @property
    def keep(self) -> str:
        return f"onnxdiff/keep/{self.tensor}"

    @property
    def offset(self) -> str:
        return f"onnxdiff/offset/{self.tensor}"


class Edit(NamedTuple):
    """How to change a model in memory before it is loaded."""

    exposed: tuple[str, ...] = ()  # inner tensors, as further outputs
    taps: tuple[Tap, ...] = ()
    rounded: bool = False  # makes each node store its result in its own type
    seeded: bool = False


class Skeleton(NamedTuple):
    content: bytes
    folder: str  # where the locations of its weights start


class Load(NamedTuple):
    """The worker opens a path, a skeleton, or the skeleton that a function makes there."""

    model: str | Skeleton | Callable[[], Skeleton]
    provider: str
    threads: int | None
    optimized: bool
    runs_often: bool = False
    records_placement: bool = False
