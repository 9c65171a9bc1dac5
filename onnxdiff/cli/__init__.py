"""The command line. Each command has a module, which imports what it needs only when it runs."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from onnxdiff.cli import comment, diff, git_diff, inspect, ops, rules, schema, script
from onnxdiff.errors import OnnxdiffError
from onnxdiff.version import VERSION

CANNOT_COMPARE = 2
TERMINATED = 128 + signal.SIGTERM


class _DiffByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, "--help", "-h", "--version"):
            args = ["diff", *args]
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_DiffByDefault,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(diff.diff)
app.command()(inspect.inspect)
app.command()(ops.ops)
app.command()(script.script)
app.command()(comment.comment)
app.command()(git_diff.git_diff)
app.command()(rules.rules)
app.command()(schema.schema)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"onnxdiff {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Tells whether a quantized, simplified or converted ONNX model can ship.

    `onnxdiff BASE CANDIDATE` is short for `onnxdiff diff BASE CANDIDATE`.
    """


def main() -> None:
    # Weights are streamed on one thread per core, so BLAS threads would only add start-up time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.setswitchinterval(0.0005)  # lets the hashing threads keep up beside pure Python
    gc.disable()  # a large graph is millions of objects, and none of them is garbage
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))  # so that clean-up runs
    try:
        app(prog_name="onnxdiff")
    except SystemExit:
        gc.freeze()  # or the interpreter would collect all of it on the way out
        raise
    except OnnxdiffError as error:
        _give_up(str(error))
    except Exception as error:  # a crash must not exit 1, which means that the model failed
        if os.environ.get("ONNXDIFF_DEBUG"):
            raise
        _give_up(f"internal error: {error!r}. Set ONNXDIFF_DEBUG=1 for details, and report it.")


def _give_up(message: str) -> NoReturn:
    from onnxdiff.reporter.document import one_line

    with suppress(OSError):
        os.write(2, f"onnxdiff: {one_line(message)}\n".encode(errors="backslashreplace"))
    sys.exit(CANNOT_COMPARE)
