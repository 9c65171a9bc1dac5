"""`onnxdiff rules [RULE]`"""

from typing import Annotated

from typer import Argument

from onnxdiff.cli import output
from onnxdiff.reporter import render_document


def rules(
    rule: Annotated[str | None, Argument(metavar="[RULE]", help="A rule id or a group.")] = None,
) -> None:
    """List the rules, or explain one and its fix."""
    from onnxdiff.reporter import catalogue
    from onnxdiff.rules.engine import all_rules, rules_named

    document = (
        catalogue.explanations(rules_named(rule)) if rule else catalogue.overview(all_rules())
    )
    output.write_stdout(render_document(document, color=output.wants_color()))
