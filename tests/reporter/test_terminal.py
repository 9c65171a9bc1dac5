import re
import shlex
import subprocess
import sys

import pytest
from msgspec.structs import replace
from reporter import samples
from reporter.samples import everything, finding, quantized, report, run
from rich.cells import cell_len

from onnxdiff import OnnxdiffError, render
from onnxdiff.reporter.document import Grid, Paragraph
from onnxdiff.reporter.terminal import Screen


@pytest.fixture(autouse=True)
def wide(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")


def test_a_typical_report():
    assert render(quantized(run=run(performance=samples.performance(True)))).splitlines()[1:] == [
        "Verdict warn (1 warning) for base.onnx -> new.onnx",
        "",
        "warning   Something changed. (precision.lossy)",
        "          Fix: Mend it.",
        "",
        "Evidence  checked: contract, validity, graph, weights (100% of bytes); "
        "not checked: outputs",
        "Runtime   onnxruntime 1.12+ for both, going by IR 8, opset 17",
        "Contract  1 input; none changed",
        "",
        "Outputs   8 synthetic feeds on onnxruntime 1.32.0, CPU",
        "  Output  Result            Measure         Value  Tolerance  Cosine",
        "  y       within tolerance  relative error   0.02  up to 0.1  0.9998",
        "",
        "Latency   12 ms -> 6 ms (within noise)",
        "",
        "Size      90.4 MB -> 23.0 MB (-75%)",
        "  Bytes      Before     After    Change",
        "  float32   90.3 MB  200.0 kB  -90.1 MB",
        "  int8          0 B   22.7 MB  +22.7 MB",
        "  graph    100.0 kB  100.0 kB         0",
        "",
        "Operators 12 -> 9 nodes; 2 of 3 operator counts changed",
        "  Operator  Before  After  Change",
        "  Mul            1     10      +9",
        "  MatMul        12      0     -12",
        "",
        "Graph     9 nodes kept, 0 removed, 0 added",
        "",
        "Weights   2 rounded by the encoding, 1 identical",
        "  Weight  Encoding                     Difference                  SQNR",
        "  w2      float32 -> int8 per channel  rounded by the encoding   9.5 dB",
        "  w1      float32 -> int8 per channel  rounded by the encoding  41.0 dB",
        "",
        "Next      Read about the first finding",
        "          onnxdiff rules precision.lossy",
    ]


def test_tables_give_way_until_it_fits_a_screen():
    def text(count):
        found = [finding("a.b", "warning", f"Number {number}.") for number in range(count)]
        return render(replace(quantized(), findings=found, graph=samples.rewrites(9)))

    assert "  Operator  Before" in text(1) and "--verbose" not in text(1)
    short = text(11)
    assert len(short.splitlines()) <= 40 and "--verbose shows every table" in short
    assert "2 of 3 operator counts changed: Mul +9, MatMul -12\n" in short
    assert "1 identical: lowest SQNR 9.5 dB\n" in short
    assert text(50).count("Number ") == 50 and "[different]" in text(50)


def test_verbose_shows_what_the_default_folds_or_cuts():
    short, long = render(everything(rows=40)), render(everything(rows=40), verbose=True)
    assert "--verbose" in short and "layer 20 -> Fused" not in short and "Unchanged" not in short
    assert not re.search(r"and \d+ more", long)
    assert "layer 20 -> Fused" in long and "Unchanged" in long


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("kinds", [1, 6, 7, 90])
def test_rewrite_rows_add_up_to_the_nodes_removed_and_added(kinds, verbose):
    graph = samples.rewrites(kinds)
    text = render(report(graph=graph), verbose=verbose).replace(",", "")
    rows = re.findall(r"(different|equivalent) +(\d+) +(\d+)$", text, re.MULTILINE)
    assert rows[0][0] == "different"
    assert [sum(int(row[i]) for row in rows) for i in (1, 2)] == [graph.removed, graph.added]


@pytest.mark.parametrize("width", [24, 40, 60, 80])
@pytest.mark.parametrize("name", ["/encoder/layer.0/attention/self/query/MatMul" * 2, "重み" * 20])
def test_a_narrow_terminal_is_respected(monkeypatch, width, name):
    monkeypatch.setenv("COLUMNS", str(width))
    *lines, command = render(everything(name), verbose=True).splitlines()
    assert [line.strip() for line in lines if cell_len(line) > width] == [repr([name])]
    assert command.strip() == "onnxdiff inspect " + shlex.quote(name) + " --uses=t11"


def test_wrapping_loses_nothing_and_colour_stays_in_its_cell():
    grid = Grid(["Name", "Note"], [["`" + "n" * 50 + "`", "some words " * 4]])
    assert Screen(40).render([grid]).count("n" * 10) >= 2
    for line in Screen(40, color=True).render([grid]).splitlines():
        assert line.count("\x1b[36m") == line.count("\x1b[39m")
    text = "ab `cd ef` " * 9 + "g" * 50
    assert "".join(Screen(20).render([Paragraph(text)]).split()) == re.sub("[ `]", "", text)


def test_a_wide_table_splits_into_words_and_figures(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = [" ".join(line.split()) for line in render(samples.lineup()).splitlines()]
    assert "q4 warn outputs.drifted float32 1.12+" in lines
    assert "q4 20.0 MB (-78%) 0.29 3 ms (-75%) 100.0 MB" in lines


def test_a_very_long_name_is_shortened_unless_verbose():
    name = "head" + "x" * 500 + "tail"
    result = report(finding("a.b", message=f"At `{name}`."), weights=quantized().weights)
    result.weights.tensors[0].base = name
    short = "".join(render(result).split())
    assert short.count("xtail") == 2 and short.count("x") < 300
    assert name in "".join(render(result, verbose=True).split())


def test_colour_changes_nothing_else():
    plain, colored = render(everything()), render(everything(), color=True)
    assert "\x1b" not in plain
    assert colored.startswith("\x1b[1;31mDo not ship")
    assert re.sub(r"\x1b\[[\d;]+m", "", colored) == plain


def test_a_pipe_gets_whole_lines_and_no_colour(cli, fixtures, monkeypatch):
    monkeypatch.delenv("COLUMNS")
    text = cli(fixtures / "base.onnx", fixtures / "broken.onnx", "--quick").stdout
    assert re.search(r"^error +Type changed: .*\(contract.dtype-changed\)$", text, re.MULTILINE)
    assert "\x1b" not in text


def test_waived_findings_and_the_policy_stay_visible():
    text = render(everything())
    assert "This warning is waived until 2031-05-04: layer" in text
    assert "1 waived finding" in text and "under the policy" in text


def test_a_directory_shows_the_worst_model_first():
    result = samples.directory(fine=report(), bad=report(finding("a.b", "error", "It broke.")))
    text = render(result)
    assert re.findall(r"^  (\w+) +(fail|pass) ", text, re.M) == [("bad", "fail"), ("fine", "pass")]
    assert "It broke." in text


def test_an_unknown_format_is_refused():
    with pytest.raises(OnnxdiffError, match="there is no format 'pdf'"):
        render(report(), "pdf")
    with pytest.raises(OnnxdiffError, match="needs two models"):
        render(report().base, "junit")


def test_text_imports_no_template_engine_or_table_library(fixtures):
    program = (
        "import sys, onnxdiff; onnxdiff.render(onnxdiff.compare(*sys.argv[1:], quick=True));"
        "assert not {'jinja2', 'rich.console', 'squarify'} & set(sys.modules);"
        "assert 'onnxdiff.reporter.comparison.measured' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, *[fixtures / "base.onnx"] * 2], check=True)
