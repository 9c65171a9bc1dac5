"""The page, in a real browser."""

import os
import shutil
from itertools import combinations

import pytest
from axe_playwright_python.sync_playwright import Axe
from hypothesis import example, given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from reporter import samples
from reporter.samples import directory, everything, report, tensor

import onnxdiff
from onnxdiff.differ.records import SketchNode, WeightsDiff
from onnxdiff.differ.tiles import Tile
from onnxdiff.reporter.html import plots, sketch, treemap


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
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: noise.append(str(what)))
        page.on("request", lambda sent: sent.url == path.as_uri() or noise.append(sent.url))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert noise == []


def first_cells(page, section):
    return page.locator(f"{section} tbody tr:visible td:first-child").all_inner_texts()


@pytest.mark.parametrize(
    ("result", "width", "scheme"),
    [
        (everything(rows=4), 1280, "light"),
        (everything("/a/long/name" * 9, rows=4), 390, "dark"),
        (directory(a=samples.quantized(), b=report()), 390, "light"),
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
    assert page.locator("input:visible, select:visible, button").count() == 0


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
    assert plot.is_thinned and len(plot.points) <= 305 and {worst, second} <= set(plot.points)
    assert [text for _, text in plot.ticks] == [f"{level} dB" for level in range(50, -1, -10)]


@given(st.lists(st.floats(min_value=0) | st.just(float("nan")), min_size=1, max_size=8))
@example([1.7e308])
def test_any_error_lands_on_the_plot(errors):
    layer = {"tensor": "t", "node": "n", "op": "Add"}
    layers = [samples.LayerError(**layer, relative_error=e, added_error=e) for e in errors]
    plot = plots.activation_errors(samples.run(layers=layers))
    assert all(0 <= point.y <= plots.HEIGHT for point in plot.points)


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
