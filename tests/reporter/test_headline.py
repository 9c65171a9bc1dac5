import pytest
from models import model, normal
from msgspec.structs import replace
from reporter import samples
from reporter.samples import directory, finding, quantized, report, run

import onnxdiff
from onnxdiff.differ.contract import Change
from onnxdiff.differ.records import WeightsDiff
from onnxdiff.reporter.comparison import figures, next_step, verdict
from onnxdiff.rules.engine import all_rules
from onnxdiff.rules.report import Scope, Waiver
from onnxdiff.rules.rule import CATALOGUE
from onnxdiff.runtime.records import Outcome, Overflow

SIZE = "90.4 MB -> 23.0 MB (-75%)"
OVERFLOW = Overflow(tensors=["t"], outputs=[])
SKIPPED = {"graph": None, "weights": WeightsDiff()}


def changed(*changes):
    return [replace(report().contract[0], changes=list(changes))]


@pytest.mark.parametrize(
    ("result", "title", "rest"),
    [
        (report(), "Ready to ship", "contract kept, lossless"),
        (quantized(), "Needs review", "contract kept, int8 outputs not measured"),
        (
            quantized(finding("portability.vendor-operator")),
            "Needs review",
            "contract kept, int8 outputs not measured, 1 more warning (portability)",
        ),
        (report(run=run()), "Ready to ship", "contract kept, outputs within tolerance"),
        (
            report(finding("outputs.wrong", "error"), run=run(Outcome.BROKEN)),
            "Do not ship",
            "contract kept, outputs wrong",
        ),
        (
            report(finding("outputs.crash", "error"), run=run(outputs=[], candidate_failure="x")),
            "Do not ship",
            "contract kept, candidate did not run",
        ),
        (
            report(finding("outputs.overflow"), run=run(float16_overflow=OVERFLOW)),
            "Needs review",
            "contract kept, outputs overflow in float16",
        ),
        (
            report(run=run(unmeasured=["z"])),
            "Ready to ship",
            "contract kept, 1 output not measured",
        ),
        (
            report(finding("contract.renamed", "error"), contract=changed(Change.RENAMED)),
            "Do not ship",
            "contract broken",
        ),
        (
            report(
                finding("contract.renamed", "error", waiver=Waiver("agreed")),
                contract=changed(Change.RENAMED),
            ),
            "Ready to ship",
            "contract changed",
        ),
        (report(finding("contract.axis-frozen", "error")), "Do not ship", "contract broken"),
        (report(contract=changed(Change.WIDENED)), "Ready to ship", "contract kept, lossless"),
        (
            report(finding("graph.a", "error"), finding("weights.b", "error"), finding("c.d")),
            "Do not ship",
            "contract kept, 2 errors (graph, weights)",
        ),
        (
            report(scope=Scope.QUICK, **SKIPPED),
            "No problem found",
            "contract kept, graph and weights not checked (quick check)",
        ),
        (
            report(scope=Scope.SNAPSHOT, **SKIPPED),
            "No problem found",
            "contract kept, graph and weights not checked (snapshot baseline)",
        ),
        (
            report(scope=Scope.SELECTED, selected=["contract"], **SKIPPED),
            "No problem found",
            "contract kept, only `contract` checked, "
            "as declared (a size frozen inside the graph is not seen)",
        ),
    ],
)
def test_headline(result, title, rest):
    assert verdict.headline(result) == f"{title}: {SIZE}, {rest}"


def test_lossy_weights_are_never_called_lossless_when_a_policy_silences_the_rule():
    assert "lossless" not in verdict.headline(report(weights=quantized().weights))
    assert "lossless" not in verdict.headline(report(graph=samples.rewrites(1)))


def test_a_directory_counts_its_models_and_states_their_scope():
    quick = report(scope=Scope.QUICK, **SKIPPED)
    result = directory(finding("directory.missing", "error"), a=quick, b=quantized())
    assert verdict.headline(result) == (
        "Do not ship: 2 models (1 warn, 1 pass), 180.8 MB -> 46.0 MB (-75%), 1 error (directory), "
        "graph and weights not checked (quick check)"
    )
    assert verdict.headline(directory()) == "No problem found: no models compared"


def test_narrower_indices_are_not_named_as_the_models_precision():
    ports = "(int64[n] x) => (float[n, 8] y)"
    bodies = "y = Gather(w, x)", "i = Cast<to=6>(x) y = Gather(w, i)"
    result = onnxdiff.compare(*(model(f"{ports} {{ {body} }}", w=normal(9, 8)) for body in bodies))
    assert "contract kept, outputs not measured" in onnxdiff.render(result, "text")


def test_next_command(monkeypatch):
    settled = finding("precision.lossy")
    rule = all_rules()[0]._replace(id=settled.rule, cleared_by_run=True)
    monkeypatch.setitem(CATALOGUE, rule.id, rule)
    spaced = replace(report().candidate, path="my model.onnx")
    in_git = [replace(spaced, path=f"{side}/model.onnx") for side in "ab"]
    drifted = run(Outcome.DRIFTED)
    expected = [
        (report(settled), "base.onnx new.onnx --run"),
        (report(settled, candidate=spaced), "base.onnx 'my model.onnx' --run"),
        (report(settled, policy="p.toml"), "base.onnx new.onnx --policy p.toml --run"),
        (report(settled, run=drifted), "base.onnx new.onnx --run --inputs inputs.npz"),
        (report(settled, selected=["a", "b"]), "base.onnx new.onnx --select a,b --run"),
        (report(settled, base=in_git[0], candidate=in_git[1]), "rules precision.lossy"),
        (report(scope=Scope.QUICK), "base.onnx new.onnx"),
        (report(finding("a.b", "error"), settled), "rules a.b"),
        (
            report(finding("a.b", "error", fix="Use `onnxdiff script`.")),
            "script base.onnx new.onnx -o repair.py",
        ),
        (directory(a=report(settled)), "old new --run"),
    ]
    for result, line in expected:
        assert next_step.command(result).line == f"onnxdiff {line}"
    assert next_step.command(report(replace(settled, waiver=Waiver("known")))) is None


def test_folders_named_a_and_b_are_not_taken_for_the_labels_of_git(fixtures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for side in "ab":
        (tmp_path / side).symlink_to(fixtures)
    result = onnxdiff.compare("a/base.onnx", "b/sound.onnx", quick=True)
    assert next_step.command(result).line == "onnxdiff a/base.onnx b/sound.onnx"


def test_no_command_names_a_model_that_has_no_path(fixtures):
    import onnx

    result = onnxdiff.compare(
        onnx.load(fixtures / "base.onnx"), fixtures / "sound.onnx", quick=True
    )
    assert next_step.command(result) is None


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        (100, 25, "-75%"),
        (1000, 1012, "+1.2%"),
        (10, 39, "x3.9"),
        (1000, 3, "-99.7%"),
        (0, 5, "new"),
    ],
)
def test_growth(before, after, text):
    assert figures.growth(before, after) == text


def test_a_share_is_never_rounded_up_to_everything_or_down_to_nothing():
    shares = [figures.share(fraction) for fraction in (1, 0.99999, 0.29, 1e-6, 0)]
    assert shares == ["100%", "99.9%", "29%", "<0.1%", "0%"]
