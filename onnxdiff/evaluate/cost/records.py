"""The cost of one run of one model, at stated input sizes."""

import msgspec


class LayerCost(msgspec.Struct, kw_only=True):
    node: str
    op: str  # as the model spells it
    macs: int
    precision: str


class Uncounted(msgspec.Struct, kw_only=True):
    """Work that the figures leave out, which makes them lower bounds."""

    reason: str  # follows "because", as in "their sizes depend on the data"
    ops: dict[str, int] = {}  # how many nodes of each operator; empty if it is the whole model


class Cost(msgspec.Struct, kw_only=True):
    """A precision is that of both factors, "int8", or of each in turn, "float32 x int4"."""

    sizes: dict[str, int] = {}  # of the dynamic input axes, named as `--dim` names them
    parameters: int = 0
    macs: int = 0  # multiply-accumulates
    macs_by_precision: dict[str, int] = {}  # the largest first
    peak_activation_bytes: int | None = None
    cache_bytes_per_token: int | None = None  # of a decoder, for one sequence
    costliest: list[LayerCost] = []
    uncounted: list[Uncounted] = []
