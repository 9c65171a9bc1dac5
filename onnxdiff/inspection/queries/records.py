"""The answers, as they appear in JSON."""

from typing import Any

import msgspec

from onnxdiff.inspection.ports import Dim

SCHEMA_VERSION = 1

type Value = bool | int | float | str  # JSON has no NaN or infinity, so those are text


class Operand(msgspec.Struct):
    """`name` is empty for one that is left out. What inference cannot tell is None."""

    name: str
    dtype: str | None
    shape: tuple[Dim, ...] | None
    is_stored: bool


class Attribute(msgspec.Struct):
    """`type` is an AttributeProto type such as "INTS", or "REFERENCE" in a function's body."""

    name: str
    type: str
    value: Any


class TensorExcerpt(msgspec.Struct):
    """`first_values` is None if the data cannot be read."""

    dtype: str
    shape: tuple[int, ...]
    first_values: list[Value] | None


class GraphExcerpt(msgspec.Struct):
    name: str
    num_nodes: int
    inputs: list[str]
    outputs: list[str]


class NodeInfo(msgspec.Struct):
    """`scope` has one entry for each enclosing subgraph or function, outermost first."""

    name: str
    op_type: str
    domain: str
    scope: tuple[str, ...]
    inputs: list[Operand]
    outputs: list[Operand]
    attributes: list[Attribute]


class Link(msgspec.Struct):
    """A node that produces or reads `tensor`. `node` is its name, or else its first output's."""

    tensor: str
    node: str
    op: str
    scope: tuple[str, ...]


class Neighbourhood(NodeInfo):
    producers: list[Link]
    consumers: list[Link]


class Uses(Operand):
    """`roles` holds any of "input", "initializer" and "output", within `scope`."""

    scope: tuple[str, ...]
    roles: list[str]
    producer: Link | None
    consumers: list[Link]


class Statistics(msgspec.Struct):
    """The first four are those of the finite values, and None if there are none."""

    min: Value | None
    max: Value | None
    mean: Value | None
    std: Value | None
    zeros: int
    nans: int
    infinities: int


class Place(msgspec.Struct):
    """`file` is None for the model file. A small tensor in it has no `offset` of its own."""

    kind: str  # "initializer", "sparse initializer", "Constant node" or "attribute"
    size_bytes: int
    file: str | None
    offset: int | None


class TensorInfo(msgspec.Struct):
    """Strings and complex numbers have no statistics. `problem` says why data cannot be read."""

    name: str
    scope: tuple[str, ...]
    dtype: str
    shape: tuple[int, ...]
    num_elements: int
    storage: Place
    statistics: Statistics | None = None
    first_values: list[Value] | None = None
    problem: str | None = None


class Answer(msgspec.Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    path: str


class NodeList(Answer):
    nodes: list[NodeInfo]


class NodeAnswer(Answer):
    """Each list of answers has more than one entry only where a name is used more than once."""

    nodes: list[Neighbourhood]


class UsesAnswer(Answer):
    tensors: list[Uses]


class TensorAnswer(Answer):
    tensors: list[TensorInfo]
