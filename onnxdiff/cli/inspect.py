"""`onnxdiff inspect MODEL`"""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from onnxdiff.cli import output
from onnxdiff.errors import OnnxdiffError
from onnxdiff.pipeline import explore
from onnxdiff.reporter.formats import Format

if TYPE_CHECKING:
    from onnxdiff.inspection.model import Model


class ViewFormat(StrEnum):
    TEXT = Format.TEXT
    MARKDOWN = Format.MARKDOWN
    JSON = Format.JSON


class Order(StrEnum):
    FILE = "file"
    DATAFLOW = "dataflow"


def inspect(
    model: Annotated[str, Argument(metavar="MODEL", help="A file, or git's REV:path.")],
    format: Annotated[ViewFormat, Option(help="The format on standard output.")] = ViewFormat.TEXT,
    outputs: Annotated[
        list[Path] | None,
        Option("--output", "-o", help="Also write a file, in the format of its extension."),
    ] = None,
    nodes: Annotated[bool, Option("--nodes", help="List the nodes, with inferred shapes.")] = False,
    ops: Annotated[
        list[str] | None, Option("--op", metavar="OP", help="List only this operator or domain.")
    ] = None,
    order: Annotated[Order | None, Option(help="The order of the list. [default: file]")] = None,
    functions: Annotated[bool, Option("--functions", help="List function bodies too.")] = False,
    node: Annotated[str | None, Option(metavar="NAME", help="Show a node's neighbours.")] = None,
    uses: Annotated[
        str | None, Option(metavar="TENSOR", help="Show a tensor's producer and consumers.")
    ] = None,
    tensor: Annotated[str | None, Option(metavar="NAME", help="Show a stored tensor.")] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Cut no list or value short.")] = False,
) -> None:
    """Describe one model, its nodes or one of its tensors."""
    listing = bool(nodes or ops or order or functions)
    views = listing + sum(name is not None for name in (node, uses, tensor))
    if views > 1:
        raise OnnxdiffError("choose one of --nodes (with its options), --node, --uses and --tensor")
    formats = {path: output.format_of(path, [*map(Format, ViewFormat)]) for path in outputs or []}
    if views:
        from onnxdiff.inspection import queries

        def query(opened: "Model") -> queries.Answer:
            if node is not None:
                return queries.find_node(opened, node)
            if uses is not None:
                return queries.find_uses(opened, uses)
            if tensor is not None:
                return queries.find_tensor(opened, tensor)
            return queries.list_nodes(opened, ops or (), order is Order.DATAFLOW, functions)

        answer, custom, inputs = explore.query_view(model, query)
    else:
        for_people = {format, *formats.values()} != {Format.JSON}
        answer, custom, inputs = explore.profile_view(model, with_custom_nodes=for_people)
    from onnxdiff.reporter.answers import render

    files = {path: render(answer, kind, custom, verbose) for path, kind in formats.items()}
    output.write_files(files, inputs)
    output.write_stdout(render(answer, format, custom, verbose, output.wants_color()))
