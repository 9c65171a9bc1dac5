"""What the parent asks of the worker. Both import this, so it imports nothing heavy."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Values = dict[str, Any]  # arrays, lists of arrays for sequences, and None for an empty optional


class Step(NamedTuple):
    """One call of a model. What it feeds back stays in the worker, since a cache is large."""

    feed: Values
    keeps: Mapping[str, str] = {}  # for each input of the next step, the output that it will be
    resumes: bool = False  # what the steps before it kept completes the feed
    last: int | None = None  # only so many positions count, at the end of each output's axis 1
    targets: Any = None  # the token that follows each position of real text, or -1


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
    change: Callable[[Any], None] | None = None  # any other, to the proto. It must pickle.
    branch: tuple[str, bool] | None = None  # an input and its value: the If that reads it is opened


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
    provider_options: Mapping[str, str] = {}
    custom_ops: tuple[str, ...] = ()
    profile_prefix: str | None = None  # of the file that the profiler writes
