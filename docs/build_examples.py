"""Rebuilds rules.md from the code, and the example reports from the models in fixtures/.

Needs the `test` extra, and chromium on PATH.
"""

import contextlib
import re
import shutil
from itertools import groupby
from pathlib import Path

from playwright.sync_api import sync_playwright

import onnxdiff
from onnxdiff.rules.engine import all_rules

DOCS = Path(__file__).resolve().parent
WIDTH = 1100


def report(candidate, format):
    with contextlib.chdir(DOCS.parent):
        result = onnxdiff.compare("fixtures/base.onnx", f"fixtures/{candidate}.onnx")
    return onnxdiff.render(result, format)


def comment():
    return report("broken", "markdown")


def readme():
    """With the current output under the command in its console block."""
    text = (DOCS.parent / "README.md").read_text("utf-8")
    block = re.compile(r"(```console\n\$ onnxdiff \S+ fixtures/(\w+)\.onnx\n).*?(?=```)", re.S)
    return block.sub(lambda found: found[1] + report(found[2], "text"), text)


def rules():
    lines = [
        "# Rules",
        "",
        "Generated from the code by `docs/build_examples.py`. `onnxdiff rules RULE` prints an entry,",
        "and a [policy](policy.md) changes a severity or waives a finding.",
    ]
    for group, members in groupby(all_rules(), lambda rule: rule.group):
        lines += ["", f"## {group}", "", "| Rule | Severity | Finds | Fix |", "|---|---|---|---|"]
        for rule in members:
            severity = rule.severity + ", cleared by a run" * rule.cleared_by_run
            lines.append(f"| `{rule.id}` | {severity} | {rule.explanation} | {rule.fix} |")
    return "\n".join(lines) + "\n"


TEXTS = {"example-comment.md": comment, "rules.md": rules, "../README.md": readme}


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
    for name, build in TEXTS.items():
        (DOCS / name).write_bytes(build().encode())
    (DOCS / "report.png").write_bytes(screenshot())
