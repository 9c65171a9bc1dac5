"""What the parent asks of the worker. Both import this, so it imports nothing heavy."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

type Values = dict[str, Any]  # arrays, lists of them for sequences, or None for an empty optional


class Step(NamedTuple):
    """One call of a model. What it feeds back stays in the worker, since a cache is large."""

    feed: Values
    keeps: Mapping[str, str] = {}  # for each input of the next step, the output that it will be
    resumes: bool = False  # what the steps before it kept completes the feed
    last: int | None = None  # only so many positions count, at the end of each output's axis 1
    targets: Any = None  # the token that follows each position of real text, or -1


class Tap(NamedTuple):
    """An inner tensor that a feed may alter. The node that made it then gives `computed`."""

    tensor: str
    element_type: int

    @property
    def computed(self) -> str:
        return f"onnxdiff/computed/{self.tensor}"

    @property
    def offset(self) -> str:
        return f"onnxdiff/offset/{self.tensor}"


class Edit(NamedTuple):
    """How to change a model in memory before it is loaded."""

    exposed: tuple[str, ...] = ()  # inner tensors, as further outputs
    forced: tuple[Tap, ...] = ()  # become inputs, and what is computed for them becomes outputs
    taps: tuple[Tap, ...] = ()  # the input `offset` is added to each, and is 0 by default
    rounded: bool = False  # makes each node store its result in its own type
    seeded: bool = False
    runs_often: bool = False  # its constants are then worth folding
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
    runs_often: bool = False  # then even an unoptimized model has its constants folded
    packs_weights: bool = True
    runs_alone: bool = True  # no other worker runs at the same time
    records_placement: bool = False
    provider_options: Mapping[str, str] = {}
    custom_ops: tuple[str, ...] = ()
    profile_prefix: str | None = None  # of the file that the profiler writes
