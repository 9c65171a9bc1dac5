"""`onnxdiff comment REPORT.md`"""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from onnxdiff.cli import output
from onnxdiff.errors import OnnxdiffError


def comment(
    report: Annotated[Path, Argument(metavar="REPORT.md", help="A report in Markdown.")],
    key: Annotated[str, Option(help="Gives each of several jobs a comment of its own.")] = "report",
    request: Annotated[
        int | None, Option(min=1, help="The request's number, if the job's event has none.")
    ] = None,
    author: Annotated[
        str, Option(help="Who an app's token comments as. A user's token is asked instead.")
    ] = "github-actions[bot]",
    update_only: Annotated[
        bool, Option("--update-only", help="Do nothing unless there is a comment already.")
    ] = False,
) -> None:
    """Create or update the report's comment, from a GitHub Actions or GitLab CI job."""
    from onnxdiff.forge.comment import Comment, publish
    from onnxdiff.reporter.document import one_line

    outcome = publish(Comment(_read(report), key, author, update_only), os.environ, request)
    output.write_stdout(f"{one_line(outcome)}\n")


def _read(report: Path) -> str:
    try:
        text = report.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise OnnxdiffError(f"{report}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise OnnxdiffError(f"{report}: is not UTF-8 text. Write it with `-o report.md`.") from None
    if not text.strip():
        raise OnnxdiffError(f"{report}: is empty")
    return text
