"""The edits that a script makes, and those that it cannot."""

from typing import NamedTuple

import msgspec

from onnxdiff.inspection.ports import Port


class Cast(NamedTuple):
    side: str
    name: str
    outer_dtype: str
    inner_name: str
    inner_dtype: str


class Unrepaired(NamedTuple):
    """`reason` holds no text from a model."""

    subject: str
    before: Port | int | None
    after: Port | int | None
    reason: str


class Repair(msgspec.Struct):
    """`inputs` and `outputs` are the ports once it is done. An opset of None is to be removed."""

    inputs: list[Port] = []
    outputs: list[Port] = []
    renames: dict[str, str] = {}
    casts: list[Cast] = []
    unused_inputs: list[Port] = []
    added_outputs: list[str] = []
    reordered: bool = False
    lost_metadata: dict[str, str] = {}
    changed_metadata: dict[str, str] = {}
    doc_string: str = ""
    opsets: dict[str, int | None] = {}
    unrepaired: list[Unrepaired] = []
