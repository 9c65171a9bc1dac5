"""Rebuilds report.png and example-comment.md from the models in fixtures/.

Needs the `test` extra, and chromium on PATH.
"""

import contextlib
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import onnxdiff

DOCS = Path(__file__).resolve().parent
WIDTH = 1100


def report(candidate, format):
    with contextlib.chdir(DOCS.parent):
        result = onnxdiff.compare("fixtures/base.onnx", f"fixtures/{candidate}.onnx")
    return onnxdiff.render(result, format)


def comment():
    return report("broken", "markdown")


def screenshot():
    """The page from its top down to the bars of bytes."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 800})
        page.set_content(report("quantized", "html"))
        bars = page.locator("#size .beside").bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": bars["y"] + bars["height"] + 14}
        return page.screenshot(full_page=True, clip=clip)


if __name__ == "__main__":
    (DOCS / "example-comment.md").write_bytes(comment().encode())
    (DOCS / "report.png").write_bytes(screenshot())
