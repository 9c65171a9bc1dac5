"""How a model fares on a target."""

from enum import StrEnum

import msgspec


class Loading(StrEnum):
    RUNS = "runs"
    FALLS_BACK = "falls_back"  # runs, with some nodes on the CPU
    REFUSED = "does_not_load"


class Lack(StrEnum):
    """What stands between a model and a target."""

    VERSION = "version"  # the IR version, or an opset
    OPERATOR = "operator"
    TYPE = "type"
    ATTRIBUTE = "attribute"  # or an operand that is too many, or must be zero
    PATTERN = "pattern"  # of nodes that it runs one by one
    LIBRARY = "library"  # a custom operator, which the application may register
    RECORD = "record"  # the release is older than its table
    SIZE = "size"
    VALIDITY = "validity"


class Obstacle(msgspec.Struct):
    """In `reason`, names stand between backticks. It can follow "does not load: "."""

    lack: Lack
    subject: str  # an operator, a domain, "ir_version" or "model"
    reason: str
    nodes: list[str] = []
    is_confirmed: bool = True  # tests see the real runtime refuse such a model


class Fit(msgspec.Struct):
    """`obstacles` are why it does not load, or else why nodes fall back."""

    outcome: Loading
    obstacles: list[Obstacle] = []
    cpu_nodes: int = 0
    cpu_pieces: int = 0  # connected groups of those nodes: each costs a copy there and back


class TargetDiff(msgspec.Struct):
    target: str  # with its release, such as "onnxruntime 1.20"
    source: str  # what its table was made from
    base: Fit | None  # None if the base is a snapshot
    candidate: Fit
    is_onnxruntime: bool = False  # one of its builds
