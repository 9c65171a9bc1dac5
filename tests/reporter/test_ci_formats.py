import json
import re
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from reporter import samples
from reporter.samples import directory, everything, finding, report

from onnxdiff import render
from onnxdiff.reporter.formats import Format

COMMANDS = [
    "::set-output name=a::b",
    "  ::stop-commands::x",
    "a\n::error::b\r::error::c\u2028::error::d",
    "##[error]x ##vso[task.complete]",
    "`##`[group]",
    "word " * 17 + "::warning::wrapped " * 9,
    "\x1b[2J\x00\uffff",
]


@pytest.mark.parametrize("format", Format)
def test_no_format_gives_a_runner_a_command(format, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    for name in COMMANDS:
        text = render(everything(name, rows=3), format, verbose=True)
        commands = [line for line in text.split("\n") if line.lstrip().startswith("::")]
        assert len(commands) == (6 if format is Format.GITHUB else 0)
        assert not re.search(r"##(vso)?\[|[\x00\x1b\r]", text)


def test_json_still_holds_the_exact_name():
    name = "\\##[error] ##ing"
    assert json.loads(render(everything(name), "json"))["policy"] == name


@pytest.mark.parametrize("format", sorted(set(Format) - {Format.JSON}))
def test_a_path_that_is_not_utf8_can_be_written(format):
    assert "udcff" in render(everything("caf\udcff", rows=3), format).encode().decode()


@pytest.mark.parametrize("format", sorted(set(Format) - {Format.JSON}))
def test_every_format_accounts_for_every_rewritten_node(format):
    text = render(report(graph=samples.rewrites(200)), format)
    assert "20,300 removed, 20,100 added" in text
    assert re.search(r"and 1\d\d more kinds", text)


@pytest.mark.parametrize("format", Format)
def test_every_format_renders_a_directory(format):
    missing = finding("directory.missing", "error", "It is gone.")
    for models in ({}, {"encoder.onnx": report(finding("a.b", message="Look here."))}):
        text = render(directory(missing, **models), format)
        assert "It is gone." in text
        assert ("Look here." in text) == ("encoder.onnx" in text) == bool(models)


def test_junit():
    root = ElementTree.fromstring(render(everything("<a>&\x01"), "junit"))
    (suite,) = root
    for element in (root, suite):
        assert [element.get(key) for key in ("tests", "failures", "skipped")] == ["10", "2", "3"]
    cases = {case.get("name").split(": <")[0]: case for case in suite.iter("testcase")}
    failure = cases["contract.dtype-changed"].find("failure")
    assert failure.get("message") == "error: <a>&\\x01 is <a>&\\x01."
    assert failure.text == "<a>&\\x01 is <a>&\\x01.\nFix: Mend it.\n"
    assert "waived until 2031-05-04" in cases["metadata.lost"].find("skipped").text
    assert len(cases["evidence: graph"]) == 0
    assert cases["evidence: outputs"].find("skipped").text == "not checked"
    assert suite.find("system-out").text.startswith("Do not ship")


def test_junit_names_are_distinct_and_a_waived_error_is_no_failure():
    error = finding("a.b", "error")
    result = report(error, error, replace(error, waiver=samples.Waiver("known")))
    root = ElementTree.fromstring(render(result, "junit"))
    names = [case.get("name") for case in root.iter("testcase")]
    assert names[:3] == ["a.b: x", "a.b: x (2)", "a.b: x (3)"]
    assert root.get("failures") == "2"


@pytest.mark.parametrize(
    ("candidate", "fail_on"),
    [("quantized", "error"), ("quantized", "warning"), ("broken", "never")],
)
def test_junit_has_a_failure_exactly_if_the_command_fails(cli, fixtures, candidate, fail_on):
    models = fixtures / "base.onnx", fixtures / f"{candidate}.onnx"
    result = cli(*models, "--format", "junit", "--fail-on", fail_on)
    assert (ElementTree.fromstring(result.stdout).get("failures") != "0") == bool(result.returncode)


def test_junit_has_a_test_even_if_no_model_changed():
    root = ElementTree.fromstring(render(directory(), "junit"))
    assert [root.get(key) for key in ("tests", "failures", "skipped")] == ["1", "0", "0"]


def test_annotations_escape_their_properties_and_message():
    candidate = replace(report().candidate, path="a,b:c%.onnx")
    result = report(finding("a.b", "error", "50% of `x`"), candidate=candidate)
    summary, error = render(result, "github").splitlines()
    assert summary.startswith("::notice title=onnxdiff%3A Do not ship::Do not ship: 90.4 MB")
    assert error == "::error file=a%2Cb%3Ac%25.onnx,title=a.b::50%25 of x%0AFix: Mend it."


def test_annotations_stay_within_what_github_shows():
    findings = [finding("a.b", level, "m" * 9000) for level in ["error"] * 25 + ["info"] * 25]
    lines = render(report(*findings), "github").splitlines()
    assert [line.split()[0] for line in lines].count("::error") == 10
    assert len(lines) == 20
    assert lines[10] == "::error title=onnxdiff::Not shown: 16 errors (a.b)."
    assert max(len(line.split("::", 2)[2]) for line in lines) <= 4096
