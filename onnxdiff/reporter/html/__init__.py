"""A comparison as one page that works offline."""

from html import escape

from onnxdiff.reporter.comparison import as_text, verdict


def render(result: verdict.Result) -> str:
    text = escape(as_text(result, verbose=False, color=False))
    return f'<!DOCTYPE html>\n<meta charset="utf-8"><title>onnxdiff</title><pre>{text}</pre>\n'
