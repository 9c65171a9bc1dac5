"""What the user can choose about a run."""

from pathlib import Path

import msgspec


class RunOptions(msgspec.Struct, frozen=True, kw_only=True):
    dims: dict[str, int] = {}  # sizes for dynamic axes, by symbol
    inputs: Path | None = None
    save_inputs: Path | None = None
    provider: str = "CPUExecutionProvider"
    threads: int | None = None
    timing: bool = True
    timeout: float = 300.0  # seconds, for each model
