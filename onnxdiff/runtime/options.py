"""What the user can choose about a run."""

from pathlib import Path

import msgspec

CPU = "CPUExecutionProvider"


class RunOptions(msgspec.Struct, frozen=True, kw_only=True):
    dims: dict[str, int] = {}  # sizes for dynamic axes, by symbol or as INPUT:AXIS
    inputs: Path | None = None
    save_inputs: Path | None = None
    provider: str = CPU  # or its short name, such as "cuda"
    threads: int | None = None
    timing: bool = True
    timeout: float = 120.0  # seconds, for each load and each run
