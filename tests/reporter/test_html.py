"""The page, in a real browser."""

import ast
import os
import shutil
from itertools import combinations

import pytest
from axe_playwright_python.sync_playwright import Axe
from hypothesis import example, given
from hypothesis import strategies as st
from models import model
from msgspec.structs import replace
from playwright.sync_api import sync_playwright
from reporter import samples
from reporter.samples import directory, everything, finding, report, tensor

import onnxdiff
from onnxdiff.differ.records import (
    GraphDiff,
    PrecisionChange,
    Rewrite,
    SketchNode,
    Status,
    WeightsDiff,
)
from onnxdiff.differ.tiles import Tile
from onnxdiff.reporter.comparison import next_step
from onnxdiff.reporter.html import plots, sketch, tradeoffs, treemap
from onnxdiff.rules.report import Table


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("needs chromium on PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and afterwards makes sure that it logged nothing and fetched nothing."""
    noise, pages, path = [], [], tmp_path / "report.html"

    def open_page(result, width=1280, **options):
        path.write_text(onnxdiff.render(result, "html"), "utf-8")
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        page.set_default_timeout(300_000)  # only a hang may fail a test, and not a busy machine
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: noise.append(str(what)))
        page.on("request", lambda sent: sent.url == path.as_uri() or noise.append(sent.url))
        page.goto(path.as_uri())
        pages.append(page)
        if options.get("java_script_enabled", True):
            settle(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert noise == []


def settle(page):
    """The page applies its filters from a timer, which would undo a search that came first."""
    page.evaluate("new Promise(done => setTimeout(done))")


def first_cells(page, section):
    return page.locator(f"{section} tbody tr:visible td:first-child").all_inner_texts()


@pytest.mark.parametrize(
    ("result", "width", "scheme"),
    [
        (everything(rows=4), 1280, "light"),
        (everything("/a/long/name" * 9, rows=4), 390, "dark"),
        (directory(a=samples.quantized(), b=report()), 390, "light"),
        (samples.lineup(), 390, "dark"),
    ],
)
def test_it_is_accessible_and_never_scrolls_sideways(show, result, width, scheme):
    page = show(result, width, color_scheme=scheme)
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    found = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
    assert found.violations_count == 0, found.generate_report()


def test_the_first_screen_has_the_verdict_reasons_evidence_and_figures(show):
    page = show(everything())
    for text in ("Do not ship", "contract.dtype-changed", "99.9% of bytes", "12 ms → 6 ms"):
        assert page.get_by_text(text).first.bounding_box()["y"] < 780


def test_a_real_pair_reads_without_the_script(show, fixtures):
    result = onnxdiff.compare(fixtures / "base.onnx", fixtures / "broken.onnx")
    page = show(result, java_script_enabled=False)
    marks = page.locator("#contract-0 mark").all_inner_texts()
    assert marks == ["FLOAT", "batch", "FLOAT16", "1"]
    assert "float16 9.2 kB" in page.locator(".treemap:visible").text_content()
    assert page.locator("input:visible, select:visible, button:visible").count() == 0


def test_sorting_goes_by_value_and_works_by_keyboard(show):
    weights = [tensor(name, sqnr) for name, sqnr in {"w10": 9.0, "w2": 100.0, "w1": 20.0}.items()]
    page = show(report(weights=WeightsDiff(1.0, weights)))
    assert first_cells(page, "#weights") == ["w10", "w1", "w2"]
    page.get_by_role("button", name="Weight").press("Enter")
    assert first_cells(page, "#weights") == ["w1", "w2", "w10"]
    for expected in (["w10", "w1", "w2"], ["w2", "w1", "w10"]):
        page.get_by_role("button", name="SQNR").click()
        assert first_cells(page, "#weights") == expected
    assert page.locator("[aria-sort=descending]").inner_text() == "SQNR"


def test_search_reaches_into_folds_and_closes_them_again(show):
    page = show(report())
    page.keyboard.press("/")
    page.keyboard.type("RELU")
    assert first_cells(page, "main") == ["Relu"]
    assert page.locator("#matches").inner_text() == "1 match"
    page.get_by_role("searchbox").fill("")
    assert first_cells(page, "#operators") == ["Mul", "MatMul"]


def test_filters_and_links(show):
    page = show(everything())
    assert page.locator(".finding a").evaluate_all("links => links.map(a => a.hash)") == [
        *("#contract-0", "#graph-0", "#weights-4")
    ]
    assert page.locator("#weights-4 td").first.inner_text() == "layer3"
    page.get_by_label("Severity").select_option("error")
    assert page.locator(".finding:visible").count() == 2
    page.get_by_label("Status").select_option("equivalent")
    assert page.locator(".rewrites figure:visible").count() == 11
    page.get_by_role("link", name="3 x layer 11").click()
    assert "different" in page.locator(":target:visible").inner_text()


def speech_model():
    """Names as real exporters spell them, most of which the page only counts."""
    places = [f"/encoder/layer.{i}/attention/self/Reshape_output_0" for i in range(6)]
    tensors = [tensor(f"w{i}", 20.0 + i / 100) for i in range(400)]
    tensors[-1].layer = "/decoder/decode.1/conv1/Conv"
    tensors.append(tensor("kept", layer="/bert/pooler/Gemm"))
    layout = [
        Tile("encoder", "", "w0_q", "INT8", 15_000_000),
        Tile("decoder.generator", "ups.0", "ups.weight", "FLOAT", 8_000_000),
    ]
    return report(
        finding("a.b", subjects=["x", "only.a.subject"]),
        candidate=samples.profile("new.onnx", 9, INT8=15_000_000, FLOAT=8_000_000),
        graph=GraphDiff(rewrites=[Rewrite("A -> B", Status.EQUIVALENT, 6, tensors=places)]),
        weights=WeightsDiff(1.0, tensors),
        layout=layout,
    )


def is_on_screen(locator):
    """Its middle is what a click there would hit, so nothing covers it and no box clips it."""
    return locator.evaluate(
        """element => {
            const box = element.getBoundingClientRect();
            const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
            return box.right <= innerWidth && element.contains(document.elementFromPoint(x, y));
        }"""
    )


@pytest.mark.parametrize("width", [1280, 390])
def test_search_brings_any_name_on_screen_in_either_spelling(show, width):
    page = show(speech_model(), width)
    for query, name in {
        "generator/ups.0": "ups.weight",
        "decode.1.conv1": "/decoder/decode.1/conv1/Conv",
        "layer.3/attention/self": "layer.3/attention/self/Reshape",
        "layer.3.attention.self": "layer.3/attention/self/Reshape",
        "bert.pooler": "/bert/pooler/Gemm",
        "w250_q": "w250",
        "only.a.subject": "only.a.subject",
    }.items():
        page.get_by_role("searchbox").fill(query)
        assert name in page.locator(".match").text_content()
        assert is_on_screen(page.locator(".match")), query


def test_search_finds_every_node_that_the_operators_count(show):
    ports = "(float[n] x) => (float[n] y)"
    old = model(f'{ports} {{ ["/a.0/Relu"] r = Relu(x) ["/a.1/gone"] y = Identity(r) }}')
    new = model(f'{ports} {{ ["/a.0/Relu"] r = Relu(x) ["/a.2/new"] y = Dropout(r) }}')
    page = show(onnxdiff.compare(old, new))
    for name in ("/a.0/Relu", "/a.1/gone", "/a.2/new"):
        page.get_by_role("searchbox").fill(name.replace("/", "."))
        assert page.locator(".match").text_content() == name
        assert is_on_screen(page.locator(".match"))


def test_enter_steps_through_the_matches_and_slash_does_not_scroll(show):
    page = show(speech_model())
    for top in (0, 900):
        page.evaluate(f"document.activeElement.blur(); scrollTo(0, {top})")
        page.keyboard.press("/")
        assert page.evaluate("scrollY") == top and is_on_screen(page.get_by_role("searchbox"))
    page.keyboard.type("attention.self")
    seen = []
    for key in ["Enter", "Enter", "Shift+Enter"]:
        page.keyboard.press(key)
        assert is_on_screen(page.locator(".match"))
        seen.append(page.locator("#matches").inner_text())
    assert seen == ["2 of 7", "3 of 7", "2 of 7"]


def test_a_folder_has_badges_and_a_search_for_a_model_keeps_its_findings(show):
    models = {
        "encoder.onnx": report(finding("a.b")),
        "decoder.onnx": report(finding("c.d", "error")),
    }
    page = show(directory(**models))
    assert page.get_by_label("Models").locator(".badge").all_inner_texts() == ["fail", "warn"]
    page.get_by_role("searchbox").fill("encoder.onnx")
    assert page.locator(".finding:visible .rule").all_inner_texts() == ["a.b"]


def test_the_copied_list_parses(show):
    nodes = [f"/layer.{i}/output/dense/MatMul" for i in range(300)] + ["a'\"`\\<b>\n##[x]  é"]
    result = report(finding("outputs.drifted", nodes=nodes))
    page = show(result, permissions=["clipboard-read"])
    page.get_by_role("button", name="Copy the list").click()
    assert ast.literal_eval(page.evaluate("navigator.clipboard.readText()")) == nodes


def test_a_phone_shows_the_figures_beside_names_that_break_at_their_separators(show):
    name = "/decoder/generator/noise_res.0/convs2.2/Mul_17_output_0"
    page = show(replace(speech_model(), weights=WeightsDiff(1.0, [tensor(name, 14.8)])), 390)
    for label, figure in {"Weights that differ": "14.8 dB", "What was left": "8.0 MB"}.items():
        row = page.get_by_label(label).locator("tbody tr").first
        row.scroll_into_view_if_needed()
        assert all(map(is_on_screen, row.locator("td:visible").all()))
        cells = row.locator("td").first, row.get_by_text(figure)
        assert cells[0].bounding_box()["y"] == cells[1].bounding_box()["y"]
    code = page.locator("#weights-0 code").first
    lines = "node => { const all = new Range(); all.selectNode(node); return all.getClientRects() }"
    pieces = code.evaluate(f"code => [...code.childNodes].filter(n => n.data).map({lines})")
    assert len(pieces) > 4 and code.evaluate("code => code.getClientRects().length") > 1
    assert all(len(rectangles) == 1 for rectangles in pieces)


def test_a_findings_table_sorts_by_number_with_blanks_last(show):
    figures = ["9.5 dB", "", "-3.0 dB", "9.25 dB", "-12.0 dB"]
    sizes = ["1.2 MB", "900.0 kB", "2.0 GB", "15 B", "1,100.0 GB"]
    errors = ["0.5", "1e-05", "0.045", "2e+06", "3"]
    rows = list(map(list, zip("abcde", figures, sizes, errors, strict=True)))
    page = show(report(finding("a.b", table=Table(["Name", "Level", "Bytes", "Error"], rows))))
    page.get_by_text("By name").click()
    for column, order in [
        ("Level", "ecdab"),
        ("Level", "adceb"),
        ("Bytes", "dbace"),
        ("Error", "bcaed"),
    ]:
        page.locator(".finding").get_by_role("button", name=column).click()
        assert "".join(first_cells(page, ".finding")) == order


def test_filters_apply_after_back_and_printing_shows_everything(show):
    page = show(everything())
    page.get_by_label("Severity").select_option("error")
    page.goto("about:blank")
    page.go_back()
    settle(page)
    assert page.locator(".finding.warning").is_hidden()
    assert page.get_by_label("Severity").input_value() == "error"
    page.get_by_role("searchbox").fill("nothing has this name")
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    everything_else = page.locator("tbody tr, .item")
    assert everything_else.locator("visible=true").count() == everything_else.count() > 50


def test_a_link_goes_to_the_section_that_explains_the_finding(show):
    graph = GraphDiff(precision=[PrecisionChange("float32", "float16", 4, ["t"])])
    rules = ["precision.lossy", "portability.runtime-raised", "weights.wasted"]
    page = show(report(*map(finding, rules), graph=graph))
    targets = page.locator(".finding a").evaluate_all("links => links.map(a => a.hash)")
    assert targets == ["#activations", "#runtime", "#size"]
    assert "float32 → float16" in page.locator("#activations").inner_text()
    assert "opset 17" in page.locator("#runtime").inner_text()


def test_layers_with_no_error_are_neither_drawn_nor_numbered_and_a_cut_axis_says_so():
    errors = [(0, 0), (1e-12, 1e-12), (0.3, 0.3), (0.3, 0), (float("inf"), float("inf"))]
    layers = [
        samples.LayerError(tensor="t", node=f"n{i}", op="Add", relative_error=e, added_error=added)
        for i, (e, added) in enumerate(errors)
    ]
    plot = plots.activation_errors(samples.run(layers=layers))
    assert [point.sample.name for point in plot.points] == ["`n1`", "`n2`", "`n3`", "`n4`"]
    assert [point.sample.name for point, _ in plot.markers] == ["`n4`", "`n2`"]
    assert plot.notes == [
        "Not drawn: 1 layer with no error.",
        "The axis is cut: its bottom line holds 1 smaller error.",
        "The top line holds 1 layer with values that are not finite.",
    ]


def test_a_layer_whose_harm_is_a_trifle_beside_the_worst_is_not_numbered():
    errors = {"tensor": "t", "op": "Add", "relative_error": 0.5, "added_error": 0.1}
    layers = [
        samples.LayerError(node=node, output_error=harm, **errors)
        for node, harm in {"a": 0.003, "b": 29.0, "c": 2.0}.items()
    ]
    plot = plots.activation_errors(samples.run(layers=layers))
    assert [point.sample.name for point, _ in plot.markers] == ["`b`", "`c`"]


def test_a_command_wraps_between_its_options_and_is_copied_whole(show):
    options = {"--no-policy": [], "--provider-option": ["a=1", "b=2"], "--no-timing": []}
    result = report(finding("precision.lossy", cleared_by_run=True), options=options)
    page = show(result, 390, permissions=["clipboard-read"])
    lines = "all => all.map(option => option.getClientRects().length)"
    assert page.locator("pre .option").evaluate_all(lines) == [1] * 5
    page.get_by_role("button", name="Copy the command").click()
    assert page.evaluate("navigator.clipboard.readText()") == next_step.command(result).line


def test_variants_are_plotted_by_quality_against_size_and_latency():
    by_size, by_latency = tradeoffs.scatters(samples.lineup())
    assert by_size.title == "KL divergence against size" and by_size.left_out == 1
    for scatter, order in ((by_size, "q4 q8 half base"), (by_latency, "q4 half base q8")):
        labels = [dot.label.partition(":")[0] for dot in sorted(scatter.dots)]
        assert labels == order.split()
    q4, q8, half, base = sorted(by_size.dots)
    assert 0 < q4.y < q8.y < half.y == base.y == tradeoffs.HEIGHT
    assert by_size.y_ticks[-1] == (tradeoffs.HEIGHT, "≤0.0001")
    assert tradeoffs.scatters(samples.variants(a=report(), b=report())) == []


def test_markup_in_a_name_stays_text(show):
    name = "</title></svg></script><img src=x onerror=alert(1)>\"'><script>alert(2)</script>{{7}}"
    page = show(everything(name))
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 1
    assert name in page.title()
    assert page.locator("#contract-0 code").first.inner_text() == name


@pytest.mark.parametrize(
    "result",
    [
        lambda: everything(rows=25_000),
        lambda: everything("重" * 3000, rows=400),
        lambda: directory(**dict.fromkeys(map(str, range(500)), everything(rows=40))),
    ],
    ids=["many rows", "long names", "many models"],
)
def test_a_huge_report_stays_small_and_says_what_it_leaves_out(result):
    text = onnxdiff.render(result(), "html")
    assert len(text.encode()) < 2_000_000
    assert "The table has the worst" in text and "more kinds" in text


def test_the_worst_weights_are_labelled_and_survive_thinning():
    tensors = [tensor(f"w{i}", 40.0 + i % 3) for i in range(5000)]
    tensors[1234].sqnr_db, tensors[1235].sqnr_db = 8.0, 12.0
    plot = plots.weight_errors(WeightsDiff(1.0, tensors))
    (worst, x), (second, next_x) = plot.markers[:2]
    assert (worst.sample.value, second.sample.value) == ("8.0 dB", "12.0 dB")
    assert worst.x == 24.69 and worst.y < second.y and next_x - x >= 7
    assert plot.notes == ["Of neighbouring layers, only the worst is drawn."]
    assert len(plot.points) <= 305 and {worst, second} <= set(plot.points)
    assert [text for _, text in plot.ticks] == [f"{level} dB" for level in range(50, -1, -10)]


@given(st.lists(st.floats(min_value=0) | st.just(float("nan")), min_size=1, max_size=8))
@example([1.7e308])
def test_any_error_lands_on_the_plot(errors):
    layer = {"tensor": "t", "node": "n", "op": "Add"}
    layers = [samples.LayerError(**layer, relative_error=e, added_error=e) for e in errors]
    plot = plots.activation_errors(samples.run(layers=layers))
    points = plot.points if plot else []
    assert len(points) == sum(error != 0 for error in errors)
    assert all(0 <= point.y <= plots.HEIGHT for point in points)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 10**12)), min_size=1, max_size=30))
def test_treemap_tiles_stay_inside_and_apart(parts):
    layout = [
        Tile(module, "", "t", "INT8", size) for module, size in sorted(parts, key=lambda p: -p[1])
    ]
    boxes = [patch.box for patch in treemap.patches(layout, 1000, 400)]
    assert sum(box.width * box.height for box in boxes) > 0.97 * 1000 * 400
    assert all(box.x + box.width <= 1000 and box.y + box.height <= 400 for box in boxes)
    for a, b in combinations(boxes, 2):
        across = min(a.x + a.width, b.x + b.width) - max(a.x, b.x)
        assert min(across, min(a.y + a.height, b.y + b.height) - max(a.y, b.y)) < 1e-3


def test_a_sketch_runs_downwards_and_routes_a_skip_round_the_node_between():
    ops = [("Sub", []), ("Pow", [0]), ("Shape", []), ("com.microsoft::Fused", [0, 1, 2])]
    drawing = sketch.draw([SketchNode(*node) for node in ops])
    sub, power, shape, fused = drawing.nodes
    assert sub.y < power.y == shape.y < fused.y and fused.label == "Fused"
    assert abs(power.x - shape.x) > (power.width + shape.width) / 2
    assert len(drawing.edges) == 5
