"""What the parent asks of the worker. Both import this, so it imports nothing heavy."""

from typing import Any, NamedTuple

Values = dict[str, Any]  # arrays, lists of arrays for sequences, and None for an empty optional

SAMPLE = 1 << 16  # the most elements of an inner tensor that are sent back


class Edit(NamedTuple):
    """How to change a model in memory before it is loaded."""

    exposed: tuple[str, ...] = ()  # inner tensors, as further outputs
    rounded: bool = False  # makes each node store its result in its own type
    seeded: bool = False


class Load(NamedTuple):
    path: str
    provider: str
    threads: int | None
    optimized: bool = True
    edit: Edit = Edit()
    has_linked_data: bool = False


def sampling_step(size: int) -> int:
    """A prime, so that the sample does not fall on the same few channels."""
    step = max(1, -(-size // SAMPLE))
    while step > 1 and (step < 7 or any(step % n == 0 for n in range(2, int(step**0.5) + 1))):
        step += 1
    return step
