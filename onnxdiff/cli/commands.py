"""The list of commands. Each has a module, which imports what it needs only when it runs."""

from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from onnxdiff.cli import comment, diff, git_diff, inspect, ops, output, rules, schema, script
from onnxdiff.cli.conversion import convert_plainly
from onnxdiff.version import VERSION


def _print_and_exit(text: str) -> NoReturn:
    output.write_stdout(f"{text}\n")
    raise typer.Exit


class _Shared:
    def parse_args(self: Any, ctx: Any, args: list[str]) -> Any:
        for parameter in self.get_params(ctx):
            convert_plainly(parameter)
        return super().parse_args(ctx, args)  # type: ignore[misc]

    def get_help_option(self, ctx: Any) -> Any:
        """Writes `--help` like any other output. Typer's own exits 1 when the pipe is closed."""
        option = super().get_help_option(ctx)  # type: ignore[misc]
        option.callback = lambda context, _, wanted: wanted and _print_and_exit(context.get_help())
        return option


class _Command(_Shared, TyperCommand):
    pass


class _Root(_Shared, TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        if args and args[0] not in (*self.commands, "--help", "-h", "--version"):
            args = ["diff", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, EOFError) as error:  # typer would exit 1, as if the model failed
            raise RuntimeError(error) from error


app = typer.Typer(
    cls=_Root,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    diff.diff,
    inspect.inspect,
    ops.ops,
    script.script,
    comment.comment,
    git_diff.git_diff,
    rules.rules,
    schema.schema,
):
    app.command(cls=_Command)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        _print_and_exit(f"onnxdiff {VERSION}")


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Tells whether a quantized, simplified or converted ONNX model can ship.

    `onnxdiff BASE CANDIDATE` is short for `onnxdiff diff BASE CANDIDATE`.
    """
