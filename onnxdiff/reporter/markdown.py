"""A Document as Markdown for a pull request. Text from a model can only ever be text."""

import html
import re
from collections.abc import Callable
from functools import cache

from jinja2 import Template

from onnxdiff.reporter.document import Document, State, log_safe, short_spans, visible
from onnxdiff.reporter.templating import environment

_ICONS = {"fail": "\u274c", "warn": "\u26a0\ufe0f", "pass": "\u2705"}
_ICONS |= dict.fromkeys(["error", "broken"], _ICONS["fail"])
_ICONS |= dict.fromkeys(["warning", "drifted"], _ICONS["warn"])
_SYNTAX = re.compile(r"[\\`*_\[\]<&~$]")
_BLOCK_START = re.compile(r"^\s*(\d*)(?=[-/#>+=|.)])")  # GitLab runs a line such as `/close`
# Mentions, references, emoji and links. A backslash does not stop these; a zero-width space does.
_REFERENCE = re.compile(
    r"@|[#!%&~$^](?=[\w\"])|:(?=[\w+-]+:|//)|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE
)
_BREAK = "\u200b"


def render(document: Document) -> str:
    return log_safe(_template().render(document=document).strip() + "\n")


@cache
def _template() -> Template:
    templates = environment(autoescape=False)
    templates.filters |= {
        "kind": lambda block: type(block).__name__,
        "icon": _icon,
        "inline": _inline,
        "paragraph": lambda text: _BLOCK_START.sub(r"\1\\", _inline(text).lstrip()),
        "cell": _cell,
        "summary": _summary,
        "visible": visible,
    }
    return templates.get_template("document.md.jinja")


def _icon(tone: str | None) -> str:
    return f"{_ICONS[tone]} " if tone in _ICONS else ""


def _cell(text: str) -> str:
    icon = _icon(text.tone).replace(" ", "\u00a0") if isinstance(text, State) else ""
    return icon + _inline(text).replace("|", "\\|")


def _inline(text: str) -> str:
    return _joined(text, lambda piece: _SYNTAX.sub(r"\\\g<0>", piece), "`{}`".format)


def _summary(text: str) -> str:
    """Markdown is not read inside <summary>."""
    return _joined(text, html.escape, lambda piece: f"<code>{html.escape(piece)}</code>")


def _joined(text: str, prose: Callable[[str], str], code: Callable[[str], str]) -> str:
    joined = ""
    for piece, is_code in short_spans(text):
        if not is_code:
            joined += prose(_REFERENCE.sub(rf"\g<0>{_BREAK}", piece))
        else:  # backticks that touch would pair up differently
            joined += _BREAK * joined.endswith("`") + code(piece)
    return joined
