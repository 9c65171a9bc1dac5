"""What a report tells its reader to do."""

import ast
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import model, normal
from msgspec.structs import replace
from reporter import samples
from reporter.samples import directory, finding, report, run

import onnxdiff
from onnxdiff import render
from onnxdiff.differ.records import Fault, WeightsDiff
from onnxdiff.reporter.comparison import next_step
from onnxdiff.rules.report import Scope, Waiver
from onnxdiff.runtime.records import InputKind, Outcome

LOSSY = finding("precision.lossy", cleared_by_run=True)
DRIFTED = finding("outputs.drifted")
REPAIRABLE = finding("contract.renamed", "error", is_repairable=True)
RAISED = finding("portability.runtime-raised")
STALE = WeightsDiff(1.0, [samples.tensor("w", 0.0, fault=Fault.UNRELATED)])
NOISE = run(Outcome.DRIFTED)
NODES = [f"/layer.{i}/output/MatMul" for i in range(40)] + ["a'\"```\\\n##[x] ::y é\u2028"]


def at(path):
    return replace(report().candidate, path=path)


@pytest.mark.parametrize(
    ("result", "line"),
    [
        (report(LOSSY), "base.onnx new.onnx --run"),
        (report(LOSSY, candidate=at("my model.onnx")), "base.onnx 'my model.onnx' --run"),
        (report(LOSSY, policy="p.toml"), "base.onnx new.onnx --policy p.toml --run"),
        (report(LOSSY, selected=["a", "b"]), "base.onnx new.onnx --select a,b --run"),
        (report(LOSSY, base=at("a/m"), candidate=at("b/m")), "a/m b/m --run"),
        (report(LOSSY, has_paths=False), "rules precision.lossy"),
        (report(replace(LOSSY, cleared_by_run=False)), "rules precision.lossy"),
        (report(finding("graph.different")), "base.onnx new.onnx --run"),
        (
            report(finding("weights.changed", subjects=["w"]), weights=STALE),
            "base.onnx new.onnx --run",
        ),
        (report(finding("weights.wasted"), weights=STALE), "rules weights.wasted"),
        (report(finding("loading.needs-gpu"), LOSSY), "rules loading.needs-gpu"),
        (report(DRIFTED, run=NOISE), "base.onnx new.onnx --run --inputs DATA"),
        (report(DRIFTED, run=replace(NOISE, input_kind=InputKind.DATA)), "rules outputs.drifted"),
        (report(DRIFTED, run=samples.language_run()), "rules outputs.drifted"),
        (report(replace(DRIFTED, nodes=["n"]), run=samples.language_run()), None),
        (
            report(DRIFTED, run=replace(NOISE, provider="CUDAExecutionProvider")),
            "base.onnx new.onnx --provider CUDAExecutionProvider --run --inputs DATA",
        ),
        (
            report(DRIFTED, run=NOISE, options={"--dim": ["n=2"], "--provider": ["cuda"]}),
            "base.onnx new.onnx --provider cuda --run --inputs DATA",
        ),
        (samples.quantized(), "base.onnx new.onnx --run"),
        (
            report(DRIFTED, RAISED, run=samples.language_run(), options={"--run": []}),
            "base.onnx new.onnx --run",
        ),
        (
            report(
                finding("contract.axis-frozen", "error", subjects=["t0"]), graph=samples.rewrites(1)
            ),
            "inspect base.onnx --uses=t0",
        ),
        (report(RAISED), "base.onnx new.onnx --target onnxruntime"),
        (report(RAISED, run=run()), "rules portability.runtime-raised"),
        (report(scope=Scope.QUICK), "base.onnx new.onnx"),
        (report(finding("a.b", "error"), LOSSY), "rules a.b"),
        (report(finding("a.b", "error", fix="Use `onnxdiff script`.")), "rules a.b"),
        (
            report(finding("graph.wrong", "error", subjects=["t0"]), graph=samples.rewrites(1)),
            "inspect base.onnx --uses=t0",
        ),
        (directory(a=report(LOSSY)), "old new --run"),
        (samples.variants(a=report(LOSSY), b=None), "base.onnx new --run"),
        (samples.lineup(), None),
        (report(REPAIRABLE), "script base.onnx new.onnx -o repair.py"),
        (report(REPAIRABLE, candidate=at("hf://o/r/m.onnx")), "rules contract.renamed"),
        (report(replace(LOSSY, waiver=Waiver("known"))), None),
    ],
)
def test_next_command(result, line):
    command = next_step.command(result)
    assert (command and command.line) == (line and f"onnxdiff {line}")


def test_no_command_names_a_model_that_has_no_path(fixtures):
    base = onnx.load(fixtures / "base.onnx")
    assert next_step.command(onnxdiff.compare(base, fixtures / "sound.onnx", quick=True)) is None


@pytest.mark.parametrize(("dtype", "to", "helps"), [("float16", 10, True), ("int32", 6, False)])
def test_a_script_is_offered_only_if_it_repairs_something(tmp_path, dtype, to, helps):
    paths = tmp_path / "base.onnx", tmp_path / "new.onnx"
    onnx.save(model("(float[n] x) => (float[n] y) { y = Relu(x) }"), paths[0])
    onnx.save(
        model(f"(float[n] x) => ({dtype}[n] y) {{ r = Relu(x) y = Cast<to={to}>(r) }}"), paths[1]
    )
    result = onnxdiff.compare(*paths)
    assert result.findings[0].rule == "contract.dtype-changed"
    assert next_step.command(result).line.startswith("onnxdiff script") == helps


def test_a_script_is_offered_for_an_unused_import_and_a_target_for_a_vendor_operator(cli, tmp_path):
    def step_for(body, domain, version, **options):
        candidate = model(f"{ports} {{ {body} }}")
        candidate.opset_import.add(domain=domain, version=version)
        onnx.save(candidate, tmp_path / "new.onnx")
        result = onnxdiff.compare(tmp_path / "base.onnx", tmp_path / "new.onnx", **options)
        return shlex.split(next_step.command(result).line)[1:]

    ports, body = "(float[n] x) => (float[n] y)", "s = Sigmoid(x) y = Mul(x, s)"
    onnx.save(model(f"{ports} {{ {body} }}"), tmp_path / "base.onnx")
    assert step_for(body, "ai.onnx.ml", 5, target=["onnxruntime 1.17"])[0] == "script"
    arguments = step_for("y = com.microsoft.QuickGelu<alpha=1.0>(x)", "com.microsoft", 1)
    assert cli(*arguments).stdout.startswith("Ready to ship")


def test_following_next_keeps_the_question(cli, tmp_path):
    def following(*arguments):
        return shlex.split(re.search(r"^ +onnxdiff (.*)", cli(*arguments).stdout, re.M)[1])

    ports = "(float[n, m] x) => (float[n, m] y)"
    fused = "h = Cast<to=10>(x) f = Cast<to=1>(h) y = com.microsoft.QuickGelu<alpha=1.0>(f)"
    onnx.save(model(f"{ports} {{ s = Sigmoid(x) y = Mul(x, s) }}"), tmp_path / "a.onnx")
    onnx.save(model(f"{ports} {{ {fused} }}", imports={"com.microsoft": 1}), tmp_path / "b.onnx")
    np.savez(tmp_path / "my data.npz", x=normal(8, 8))
    (tmp_path / "onnxdiff.toml").write_text("not a policy")
    pair, sizes = ["a.onnx", "b.onnx", "--no-policy"], ["--dim", "n=3", "--dim", "m=5"]
    assert following(*pair, *sizes) == [*pair, *sizes, "--run"]
    measured = [*pair, "--run", "--inputs", "my data.npz", "--provider", "cpu", "--no-timing"]
    last = following(*measured)
    assert last == [*measured, "--target", "onnxruntime"]
    assert cli(*last).stdout.startswith("Ready to ship")


def test_the_command_for_a_wrong_rewrite_shows_its_node(cli, tmp_path):
    paths = tmp_path / "base.onnx", tmp_path / "new.onnx"
    for path, op in zip(paths, ["Tanh", "Sigmoid"], strict=True):
        text = f"(float[n, 8] x) => (float[n, 8] y) {{ t = {op}(x) y = MatMul(t, w) }}"
        onnx.save(model(text, w=normal(8, 8)), path)
    _, *arguments = shlex.split(next_step.command(onnxdiff.compare(*paths)).line)
    assert "Tanh" in cli(*arguments).stdout


def test_the_waiver_that_a_rule_explains_works_as_printed(cli, fixtures, tmp_path):
    text = cli("rules", "precision.lossy").stdout
    (policy := tmp_path / "onnxdiff.toml").write_text(text[text.index("[[") :])
    result = onnxdiff.compare(fixtures / "base.onnx", fixtures / "quantized.onnx", policy=policy)
    assert [found.rule for found in result.findings if found.waiver] == ["precision.lossy"]


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_the_nodes_to_exclude_are_a_python_list(format, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    text = render(report(replace(DRIFTED, nodes=NODES)), format, verbose=True)
    (line,) = re.findall(r"^ *(\['.*)$", text, re.MULTILINE)
    assert ast.literal_eval(line) == NODES and "`" not in line
    assert format == "text" or f"```python\n{line}\n```" in text


def test_text_prints_a_short_list_and_points_to_a_long_one():
    assert "['a', 'b']" in render(report(replace(DRIFTED, nodes=["a", "b"])))
    text = render(report(replace(DRIFTED, nodes=NODES)))
    assert "--verbose prints the 41 nodes" in text and "layer.7" not in text


def test_calibrated_activations_ask_for_data_at_once():
    fixtures = Path(__file__).parents[2] / "fixtures"
    found = onnxdiff.compare(fixtures / "base.onnx", fixtures / "quantized.onnx")
    assert "quantized.onnx --run --inputs DATA" in render(found, "markdown")
