"""`onnxdiff inspect MODEL`"""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from onnxdiff.cli import cost_flags, output
from onnxdiff.errors import OnnxdiffError
from onnxdiff.pipeline import explore
from onnxdiff.reporter.formats import Format
from onnxdiff.sources.names import is_snapshot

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
    model: Annotated[str, Argument(metavar="MODEL", help="A file, REV:path or hf:// address.")],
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
    cost: cost_flags.Cost = None,
    dims: cost_flags.Dims = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Cut no list or value short.")] = False,
) -> None:
    """Describe one model, its nodes or one of its tensors."""
    listing = bool(nodes or ops or order or functions)
    views = listing + sum(name is not None for name in (node, uses, tensor))
    if views > 1:
        raise OnnxdiffError("choose one of --nodes (with its options), --node, --uses and --tensor")
    if views and (cost or dims):
        raise OnnxdiffError("--cost and --dim are for the whole model, not for a node or a tensor")
    formats = {path: output.format_of(path, [*map(Format, ViewFormat)]) for path in outputs or []}
    if views:
        from onnxdiff.inspection import queries

        def query(opened: Model) -> queries.Answer:
            if node is not None:
                return queries.find_node(opened, node)
            if uses is not None:
                return queries.find_uses(opened, uses)
            if tensor is not None:
                return queries.find_tensor(opened, tensor)
            return queries.list_nodes(opened, ops or (), order is Order.DATAFLOW, functions)

        view = explore.query_view(model, query)
    else:
        for_people = {format, *formats.values()} != {Format.JSON}
        costs = cost_flags.wanted(cost, dims, for_people and not is_snapshot(model))
        view = explore.profile_view(model, for_people, costs)
    from onnxdiff.reporter.answers import render

    def text(kind: str, color: bool = False) -> str:
        is_plain_snapshot = kind == Format.JSON and not (cost or dims)
        answer = view.answer if is_plain_snapshot else view.costed or view.answer
        return render(answer, kind, view.custom_nodes, verbose, color)

    output.write_files({path: text(kind) for path, kind in formats.items()}, view.files_read)
    output.write_stdout(text(format, output.wants_color()))
