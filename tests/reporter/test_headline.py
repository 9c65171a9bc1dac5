import pytest
from models import model, normal
from msgspec.structs import replace
from reporter import samples
from reporter.samples import directory, finding, quantized, report, run

import onnxdiff
from onnxdiff.differ.contract import Change
from onnxdiff.differ.records import WeightsDiff
from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import verdict
from onnxdiff.rules.report import Scope, Waiver
from onnxdiff.runtime.records import Outcome, OutputDiff, Overflow, Symptom, Trial

SIZE = "90.4 MB -> 23.0 MB (-75%)"
OVERFLOW = Overflow(tensors=["t"], outputs=[])
UNCALIBRATED = OutputDiff(name="y", outcome=Outcome.INCONCLUSIVE, symptom=Symptom.UNCALIBRATED)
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
            report(finding("outputs.drifted"), run=samples.language_run()),
            "Needs review",
            "contract kept, outputs drifted (KL divergence 0.29)",
        ),
        (
            report(finding("outputs.padding"), run=run(trials=[Trial(condition="left padding")])),
            "Needs review",
            "contract kept, outputs differ with left padding",
        ),
        (
            report(finding("outputs.needs-data"), run=run(outputs=[UNCALIBRATED])),
            "Needs review",
            "contract kept, outputs need real data",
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
    assert "int" not in verdict.headline(result)


@pytest.mark.parametrize(
    ("fields", "clause"),
    [
        ({"median_ms": 67.0}, ", 5.6x slower at [1, 3, 48, 320]"),
        ({"median_ms": 6.0}, ", 2.0x faster at [1, 3, 48, 320]"),
        ({"median_ms": 12.4}, ""),
        ({"median_ms": 67.0, "within_noise": True}, ""),
        ({"median_ms": 67.0, "is_unreliable": True}, ""),
    ],
)
def test_only_a_clear_change_of_speed_is_in_the_headline(fields, clause):
    timed = samples.performance(shapes={"x": [1, 3, 48, 320]}, **fields)
    headline = verdict.headline(report(run=run(performance=timed)))
    assert headline.endswith(f"outputs within tolerance{clause}")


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
