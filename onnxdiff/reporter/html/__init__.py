"""A comparison as one page that works offline, and reads and prints without its script."""

import re
from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Template
from markupsafe import Markup, escape

from onnxdiff import words
from onnxdiff.reporter import figures, grids
from onnxdiff.reporter.comparison import measured, next_step, tables, topics, variants, verdict
from onnxdiff.reporter.comparison.outline import support
from onnxdiff.reporter.document import clipped, log_safe, short_spans, visible
from onnxdiff.reporter.html import bars, plots, sketch, tradeoffs, treemap
from onnxdiff.reporter.html.page import Page
from onnxdiff.reporter.templating import environment
from onnxdiff.rules.report import Report, VariantsReport
from onnxdiff.version import VERSION

_PAGE_BYTES = 1_900_000
# The rows per table, the names per list, the models shown in full, and the models shown at all.
_BUDGETS = [
    (300, 5000, 8, 200),
    (300, 1000, 8, 200),
    (40, 200, 8, 200),
    (10, 40, 4, 100),
    (3, 3, 1, 20),
]
# A name wraps after a separator, but not in `layer.0`. A long step wraps after `_`, or anywhere.
_PIECE = re.compile(r".{1,22}?(?:/+|::| |\.(?!\d)|$)|.{1,22}_|.{22}")
_OPTION = re.compile(r"(?<![\w-])--[a-z-]{1,20}")
_SHORT_NAME = 24


def render(result: verdict.Result) -> str:
    """Shows less until the page is small enough to open at once."""
    models = list(verdict.pairs(result).items())
    for rows, names, in_full, at_all in _BUDGETS:
        pages = [
            Page(name, report, "" if isinstance(result, Report) else f"m{i}-", rows, i < in_full)
            for i, (name, report) in enumerate(models[:at_all])
        ]
        text = _template().render(
            result=result,
            is_single=isinstance(result, Report),
            pages=pages,
            rows=rows,
            most_names=names,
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
    templates.filters |= {"kind": lambda block: type(block).__name__, "whole": _whole}
    helpers = (words, figures, grids, measured, next_step, tables, topics, variants, verdict)
    pictures = (bars, plots, sketch, tradeoffs, treemap)
    templates.globals |= {m.__name__.rpartition(".")[2]: m for m in (*helpers, *pictures)}
    templates.globals |= {
        "has_variants": lambda result: isinstance(result, VariantsReport),
        "support": support,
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


def _whole(line: str) -> Markup:
    """A line to copy, which would not work if it were cut."""
    return _wrappable(visible(line))


def _prose(text: str, links: Mapping[str, str] = {}) -> Markup:
    """`links` has the id that a name, in its backticks, leads to."""
    pieces = []
    for piece, is_code in short_spans(text):
        if not is_code:
            pieces.append(escape(piece.replace(" -> ", " \u2192 ")))
            continue
        name = Markup("<code>%s</code>") % _wrappable(piece)
        target = links.get(words.code(piece))
        pieces.append(Markup('<a href="#%s">%s</a>') % (target, name) if target else name)
    return Markup().join(pieces)


def _wrappable(name: str) -> Markup:
    """A browser would also break an option, such as `--run`, after a hyphen."""
    pieces = _PIECE.findall(name) if len(name) > _SHORT_NAME else [name]
    escaped = "<wbr>".join(map(escape, pieces))
    return Markup(_OPTION.sub(r'<span class="option">\g<0></span>', escaped))
