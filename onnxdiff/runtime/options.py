"""What the user can choose about a run."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec

CPU = "CPUExecutionProvider"

type Feeds = Callable[[], Iterable[Any]]  # yields feeds, or pairs of a name and a feed
type Metric = Callable[..., float]  # of both models' outputs on one feed: from 0, ruined, to 1

_Level = Annotated[float, msgspec.Meta(ge=0, le=1e18)]


class RunOptions(msgspec.Struct, frozen=True, kw_only=True):
    dims: dict[str, int] = {}  # sizes for dynamic axes, by symbol or as INPUT:AXIS
    inputs: Path | str | Feeds | None = None  # a file, a folder, FILE.py:FUNCTION or the function
    processor: Path | None = None  # a folder of Hugging Face files that preprocess `inputs`
    metric: str | Metric | None = None  # FILE.py:FUNCTION, or the function
    save_inputs: Path | None = None
    provider: str = CPU  # or its short name, such as "cuda"
    provider_options: dict[str, str] = {}
    provider_library: str | None = None  # a plugin provider: its library, or its Python module
    custom_ops: list[Path] = []  # libraries of custom operators
    threads: int | None = None
    timing: bool = True
    timeout: float = 120.0  # seconds, for each load and each run


def located(source: Path | str | Callable[..., Any]) -> Path | Callable[..., Any]:
    """`inputs` or `metric`, as the readers take it."""
    return source if callable(source) else Path(source)


class OwnLevels(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Without `fails`, the default holds, unless `passes` lies beyond it."""

    passes: _Level
    fails: _Level | None = None


class Tolerances(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    """A team's levels for a lossy change, in place of the default ones."""

    relative_error: OwnLevels | None = None
    kl_divergence: OwnLevels | None = None
    top1_agreement: OwnLevels | None = None
    cosine: OwnLevels | None = None
    metric: OwnLevels | None = None

    def __post_init__(self) -> None:
        for field in msgspec.structs.fields(self):
            if (own := getattr(self, field.name)) is None:
                continue
            fails = own.passes if own.fails is None else own.fails
            if field.name not in ("top1_agreement", "cosine", "metric"):
                if fails < own.passes:
                    raise ValueError(f"{field.encode_name}: `fails` cannot be below `passes`")
            elif not fails <= own.passes <= 1:
                raise ValueError(f"{field.encode_name}: needs `fails` <= `passes` <= 1")
