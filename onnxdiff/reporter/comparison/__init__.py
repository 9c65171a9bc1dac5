"""What a comparison's report says, in words that every format shares.

The modules for a run, variants, targets and costs are imported where needed, to spare start-up.
"""

from msgspec.structs import replace

from onnxdiff.reporter.comparison.outline import outline
from onnxdiff.reporter.document import Block, Document, Paragraph, Section
from onnxdiff.reporter.grids import ALL
from onnxdiff.rules.report import DirectoryReport, Report

# GitHub refuses a comment of over 65,536 characters. The rest is for whatever is posted with it.
MARKDOWN_BYTES = 60_000
SCREEN_LINES = 40


def as_text(result: Report | DirectoryReport, verbose: bool, color: bool) -> str:
    """Gives up tables, but never a finding, until it fits a screen."""
    from onnxdiff.reporter import terminal

    document = outline(result, ALL if verbose else 4, findings=ALL)
    text = terminal.render(document, verbose, color)
    if verbose or not isinstance(result, Report):
        return text
    notice = Paragraph("`--verbose` shows every table.")
    for label in ("Weights", "Operators", "Left", "Size", "Graph", "Samples", "Slower"):
        if text.count("\n") <= SCREEN_LINES:
            break
        document = [_in_short(block, label) for block in document]
        text = terminal.render([*document, notice], verbose, color)
    return text


def _in_short(block: Block, label: str) -> Block:
    if not isinstance(block, Section) or block.label != label:
        return block
    return replace(block, text=": ".join(filter(None, [block.text, block.gist])), blocks=())


def as_markdown(result: Report | DirectoryReport) -> str:
    """Gives up rows, then findings, then the last blocks, until it fits in a comment."""
    from bisect import bisect_right

    from onnxdiff.reporter import markdown

    def weight(blocks: Document) -> int:
        return len(markdown.render(blocks).encode())

    for rows, findings in ((20, 50), (5, 50), (2, 20), (1, 3)):
        document = outline(result, rows, findings)
        if len((text := markdown.render(document)).encode()) <= MARKDOWN_BYTES:
            return text
    notice = Paragraph("The rest does not fit in a comment. See the HTML or JSON report.")
    lengths = range(1, len(document))
    kept = bisect_right(lengths, MARKDOWN_BYTES, key=lambda n: weight([*document[:n], notice]))
    return markdown.render([*document[:kept], notice])
