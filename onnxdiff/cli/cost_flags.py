"""The options that count a model's cost."""

from collections.abc import Mapping
from typing import Annotated

from typer import Option

from onnxdiff.cli.run_flags import sizes

Cost = Annotated[
    bool | None,
    Option(help="Count parameters, operations and memory. [default: if the format has room]"),
]
Dims = Annotated[
    list[str] | None,
    Option("--dim", metavar="NAME=SIZE", help="The size of a dynamic axis. Implies --cost."),
]


def wanted(cost: bool | None, dims: list[str] | None, by_default: bool) -> bool | Mapping[str, int]:
    """The API's `costs`."""
    if dims and cost is not False:
        return sizes(dims)
    return by_default if cost is None else cost
