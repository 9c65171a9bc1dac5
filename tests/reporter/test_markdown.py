import re
from html.parser import HTMLParser

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given
from hypothesis import strategies as st
from reporter import samples
from reporter.samples import directory, everything, finding, quantized, report

from onnxdiff import render
from onnxdiff.reporter import render_document
from onnxdiff.reporter.document import Details, Grid, Heading, Paragraph, Section, plain
from onnxdiff.rules.report import Table
from onnxdiff.words import code

LIMIT = 65_536


class Rendered(HTMLParser):
    """Markdown as GitHub shows it, with raw HTML let through so that any injection shows."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text, self.prose, self._in_code = [], "", "", False
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, _):
        self.tags.append(tag)
        self._in_code = tag == "code"

    def handle_endtag(self, _):
        self._in_code = False

    def handle_data(self, data):
        self.text += data.replace("\u200b", "")
        self.prose += " " if self._in_code else data


def test_it_opens_with_the_verdict_and_folds_the_detail():
    text = render(quantized(finding("metadata.added", "info")), "markdown")
    assert text.startswith(
        "### \u26a0\ufe0f Needs review: 90.4 MB -> 23.0 MB (-75%), contract kept"
    )
    unfolded = re.sub(r"<details>.*?</details>", "", text, flags=re.DOTALL)
    assert "precision.lossy" in unfolded and "| float32 | 90.3 MB | 200.0 kB |" in unfolded
    assert "metadata.added" not in unfolded and "`w2`" not in unfolded and "`Relu`" not in unfolded
    assert Rendered(text).tags.count("table") == text.count("\n|---|") == 5


@pytest.mark.parametrize(
    "name",
    [
        "a|b \\| \\\\|c",
        "<img src=x onerror=alert(1)></details></summary><!-- ",
        "@octocat @org/team #12 owner/repo#12 GH-7 !34 ~bug %v1 &5 :tada:",
        "[x](http://example.com) ![y](z) www.example.com https://example.com me@example.com",
        "*a* _b_ ~~c~~ $d$ &amp; \\",
        "x\n\n/close\n# title\r\n---\n",
        "/merge",
    ],
)
def test_a_name_changes_no_structure_and_reaches_nobody(name):
    text = render(everything(name), "markdown")
    shown = Rendered(text)
    assert shown.tags == Rendered(render(everything("tame"), "markdown")).tags
    assert plain(name) in shown.text
    assert not re.search(r"@\w|[#!~%&]\d|~bug|%v1|GH-\d|:\w+:|://|www\.", shown.prose)
    assert not re.search(r"^\s*/", text, re.MULTILINE)


@given(st.text("`|\\<>[]()!*_#-+=~&@:/.1a \n\t", min_size=1, max_size=12))
def test_any_text_reads_back_as_itself(name):
    for text in (name, code(name), f"{name}{code(name)}{name}"):
        grid = Grid(["a", "b"], [[text, text]])
        document = [Heading(f"{text}."), Paragraph(f"{text}."), Section("s", text), grid]
        shown = Rendered(render_document([Details(text, document)], "markdown"))
        assert " ".join(tag for tag in shown.tags if tag != "code") == (
            "details summary h3 p p strong table thead tr th th tbody tr td td"
        )
        bare = plain(text).replace(" ", "")
        assert "".join(shown.text.split()) == f"{bare}{bare}.{bare}.S:{bare}ab{bare}{bare}"


def test_rewrites_add_up_when_cut():
    graph = samples.rewrites(300)
    text = render(report(graph=graph), "markdown").replace(",", "")
    rows = re.findall(r"(?:different|equivalent) \| (\d+) \| (\d+) \|", text)
    assert len(rows) == 21
    assert [sum(map(int, column)) for column in zip(*rows, strict=True)] == [
        graph.removed,
        graph.added,
    ]


@pytest.mark.parametrize("name", ["n" * 30, "重" * 100_000], ids=["many", "long"])
def test_a_comment_fits_and_keeps_the_verdict_and_the_count(name):
    table = Table(["Tensor", "Why"], [[code(name), name]] * 500)
    errors = [finding("a.b", "error", code(name), table=table)] * 700
    text = render(report(*errors, graph=samples.rewrites(30)), "markdown")
    assert len(text.encode()) < LIMIT
    assert "Do not ship" in text.splitlines()[0] and "(700 errors)" in text
    assert "Not shown: " in text and "more kinds" in text


def test_a_directory_too_large_for_a_comment_says_so():
    models = {f"model{i}.onnx": everything(rows=3) for i in range(40)}
    text = render(directory(**models), "markdown")
    assert LIMIT * 0.8 < len(text.encode()) < LIMIT
    assert "40 models (40 fail)" in text and "(80 errors, 40 warnings" in text
    assert text.count("<details>") == text.count("</details>")
    assert text.endswith("See the HTML or JSON report.\n")
