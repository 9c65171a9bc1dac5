"""A comparison as one page that works offline, and reads and prints without its script."""

from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Template
from markupsafe import Markup, escape

from onnxdiff import words
from onnxdiff.reporter.comparison import figures, next_step, tables, topics, verdict
from onnxdiff.reporter.document import clipped, log_safe, short_spans, visible
from onnxdiff.reporter.html import bars, plots, sketch, treemap
from onnxdiff.reporter.html.page import Page
from onnxdiff.reporter.templating import environment
from onnxdiff.rules.report import Report
from onnxdiff.version import VERSION

_PAGE_BYTES = 1_900_000
# The rows per table, the models shown in full, and the models shown at all.
_BUDGETS = [(300, 8, 200), (40, 8, 200), (10, 4, 100), (3, 1, 20)]


def render(result: verdict.Result) -> str:
    """Shows less until the page is small enough to open at once."""
    models = list(verdict.pairs(result).items())
    for rows, in_full, at_all in _BUDGETS:
        pages = [
            Page(name, report, "" if isinstance(result, Report) else f"m{i}-", rows, i < in_full)
            for i, (name, report) in enumerate(models[:at_all])
        ]
        text = _template().render(
            result=result, is_single=isinstance(result, Report), pages=pages, rows=rows
        )
        if len(text.encode()) <= _PAGE_BYTES:
            break
    return log_safe(text)


@cache
def _template() -> Template:
    folder = files("onnxdiff.templates") / "html"
    style, script = (folder.joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    templates = environment(autoescape=True)
    templates.finalize = _as_text
    templates.filters |= {"prose": _prose, "code": words.code, "size": words.size}
    helpers = (words, figures, next_step, tables, topics, verdict, bars, plots, sketch, treemap)
    templates.globals |= {module.__name__.rpartition(".")[2]: module for module in helpers}
    templates.globals |= {
        "version": VERSION,
        "style": Markup(style),
        "script": Markup(script),
        "script_hash": b64encode(sha256(script.encode()).digest()).decode(),
    }
    return templates.get_template("html/page.html.jinja")


def _as_text(value: object) -> object:
    """Every value on the page passes through here, and is then escaped."""
    if isinstance(value, float):
        return f"{value:.6g}"
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return clipped(visible(str(value)), 4000) if is_text else value


def _prose(text: str, links: Mapping[str, str] = {}, in_table: bool = False) -> Markup:
    """`links` has the id that a name, in its backticks, leads to."""
    pieces = []
    for piece, is_code in short_spans(text):
        if not is_code:
            pieces.append(escape(piece.replace(" -> ", " \u2192 ")))
            continue
        name = Markup("<code>%s</code>") % (_wrappable(piece) if in_table else piece)
        target = links.get(words.code(piece))
        pieces.append(Markup('<a href="#%s">%s</a>') % (target, name) if target else name)
    return Markup().join(pieces)


def _wrappable(name: str) -> Markup:
    return escape(name).replace("/", Markup("/<wbr>")) if len(name) > 30 else escape(name)
