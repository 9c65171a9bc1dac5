"""What each section says, in every format that people read."""

import html
import re

import pytest
from msgspec.structs import replace
from reporter import samples
from reporter.samples import finding, quantized, report, run

import onnxdiff
from onnxdiff.differ.contract import Change, PortDiff
from onnxdiff.differ.records import GraphDiff, Rewrite, Status
from onnxdiff.differ.tiles import Tile
from onnxdiff.evaluate.cost.records import Cost, LayerCost, Uncounted
from onnxdiff.inspection.external import ExternalFile
from onnxdiff.inspection.ports import Port
from onnxdiff.reporter import costs, render_document
from onnxdiff.rules.report import Costs, Table
from onnxdiff.runtime.records import (
    Language,
    Levels,
    Measure,
    OperatorTime,
    Outcome,
    OutputDiff,
    SampleScore,
)
from onnxdiff.targets import records as targets


def words(text):
    """Without markup, and with one space between cells."""
    text = re.sub(r"<(style|script)>.*?</\1>|</?(wbr|code)>|[`\\\u200b]", "", text, flags=re.S)
    text = html.unescape(re.sub(r"</?[a-z][^>]*>|[|\u2705\u274c\u26a0\ufe0f]", " ", text))
    return " ".join(text.replace("\u2192", "->").split())


@pytest.fixture(params=["text", "markdown", "html"])
def read(request, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    return lambda result: words(onnxdiff.render(result, request.param, verbose=True))


def test_a_language_model_is_told_by_its_own_measures(read):
    language = Language(
        perplexity=(10.8, 13.7),
        greedy_tokens=24,
        first_parting_token=3,
        prompt="Once upon",
        continuations=("a time\nthere", "a hill"),
    )
    timed = samples.performance(shapes={"input_ids": [1, 48]})
    timed.base.decode_tokens_per_second, timed.candidate.decode_tokens_per_second = 40, 20
    text = read(report(run=samples.language_run(language=language, performance=timed)))
    assert "prefill 2.0x faster at [1, 48], decoding 2.0x slower" in text
    assert "logits drifted KL divergence 0.29 0.26 to 0.32 up to 0.02 384" in text
    assert "present.* (2) within tolerance effect on other outputs" in text
    assert "text that the base wrote" in text and "synthetic" not in text
    assert "perplexity 10.8 -> 13.7 (+27%); greedy text parts at token 3 of 24" in text
    assert re.search("a time.?nthere a hill", text)
    assert "decoded tokens a second 40 20 -50%" in text


def test_a_classifier_names_its_worst_samples_and_never_rounds_up_to_everything(read):
    judged = {"measure": Measure.TOP1_AGREEMENT, "value": 0.9, "interval": (0.7, 0.99999)}
    judged |= {
        "count": 20,
        "levels": Levels(0.98, 0.5),
        "worst_samples": [SampleScore("cat.jpg", 0)],
    }
    output = OutputDiff(name="y", outcome=Outcome.DRIFTED, **judged)
    text = read(report(run=run(outputs=[output])))
    assert "top-1 agreement 90% 70% to 99.9% from 98% 20" in text
    assert "cat.jpg y top-1 agreement 0%" in text


def test_what_was_not_measured_is_never_a_zero(read):
    outputs = [*run().outputs, OutputDiff(name="other", outcome=Outcome.BROKEN)]
    assert "other broken y within tolerance relative error 0.02" in read(
        report(run=run(outputs=outputs))
    )


def test_slowness_names_its_operator_and_a_busy_machine_is_said(read):
    slow = [OperatorTime(op="ConvInteger", count=38, base_ms=0, candidate_ms=51)]
    timed = samples.performance(median_ms=67, slow_operators=slow, unfused_pairs=4)
    text = read(report(run=run(performance=timed)))
    assert "ConvInteger takes 51 ms in 38 nodes; onnxruntime could not fuse 4 quantize" in text
    busy = read(report(run=run(performance=samples.performance(is_unreliable=True))))
    assert "12 ms -> 6 ms (unreliable: the machine was busy)" in busy and "faster" not in busy


def test_a_slight_loss_of_speed_is_not_explained(read):
    slow = [OperatorTime(op="MatMulNBits", count=210, base_ms=0, candidate_ms=9)]
    text = read(report(run=run(performance=samples.performance(False, 12.7, slow_operators=slow))))
    assert "12 ms -> 12.7 ms (+5.8%)" in text and "MatMulNBits" not in text


def test_a_figure_is_plain_and_never_rounded_up_to_the_level_that_it_misses(read):
    assert "relative error 266" in read(report(run=run(Outcome.BROKEN, 266.37)))
    near = {"measure": Measure.COSINE, "value": 0.98997, "levels": Levels(0.99, 0.5)}
    output = OutputDiff(name="y", outcome=Outcome.DRIFTED, **near)
    assert "drifted (cosine 0.9899)" in read(report(run=run(outputs=[output])))


def test_a_port_that_is_only_declared_differently_is_no_change(read):
    old, new = Port("y", "FLOAT", (None, 3)), Port("y", "FLOAT", ("batch", 3))
    text = read(report(contract=[PortDiff("output", old, new, [Change.RELABELLED], [0])]))
    assert "contract kept" in text and "1 output; none changed, 1 declared in a way" in text


def test_what_was_left_names_the_tensors_that_hold_most_bytes(read):
    layout = [
        Tile("model", "embed", "embed.weight", "FLOAT", 113_000_000),
        Tile("model", "mlp", "w_q4", "UINT8", 53_000_000),
        Tile(None, "", None, "FLOAT", 14_000_000, 271),
    ]
    candidate = samples.profile("new.onnx", 9, FLOAT=127_000_000, UINT8=53_000_000)
    text = read(quantized(candidate=candidate, layout=layout))
    assert "127.0 MB (70.6% of the weights) is in float32" in text
    assert "embed.weight model.embed float32 113.0 MB 62.8% 271 smaller tensors 14.0 MB" in text
    for result in (quantized(layout=layout), report(candidate=candidate, layout=layout)):
        assert "of the weights) is in" not in read(result)


def test_missing_data_is_no_saving_and_no_negative_size(read):
    file = ExternalFile("new.data", referenced_bytes=22_900_000, problem="is missing")
    sizes = {"total_size_bytes": 100_000, "other_bytes": -22_900_000, "external_files": [file]}
    candidate = replace(report().candidate, **sizes)
    text = read(report(candidate=candidate))
    assert "90.4 MB -> 100.0 kB (22.9 MB of data missing)" in text
    assert "-22.9" not in text + onnxdiff.render(candidate) and "-99" not in text


def test_only_the_rewrites_that_a_finding_counts_carry_its_status(read):
    fused = Rewrite("Nodes -> Attention", Status.UNVERIFIED, 6, 114, 6)
    loose = Rewrite("60 shape nodes folded", Status.UNVERIFIED, 1, 60, is_summary=True)
    text = read(report(graph=GraphDiff(rewrites=[loose, fused])))
    assert re.search("supporting 60 shape nodes folded|60 shape nodes folded supporting", text)


@pytest.mark.parametrize(("format", "rest"), [("markdown", 480), ("html", 200), ("junit", 480)])
def test_a_findings_table_that_is_cut_says_how_much_is_left(format, rest):
    table = Table(["Weight", "SQNR"], [[f"`w{i}`", "9 dB"] for i in range(500)])
    assert f"and {rest} more" in onnxdiff.render(report(finding("a.b", table=table)), format)


def test_the_only_variant_that_passes_wins_no_contest(read):
    text = read(
        samples.variants(a=report(run=run(performance=samples.performance())), b=quantized())
    )
    assert "a at 23.0 MB (-75%), 2.0x faster than the base, 1 to review" in text
    assert "smallest" not in text.partition("Runtime")[0] and "fastest" not in text


def test_variants_lead_with_one_table(read):
    text = read(samples.lineup())
    assert "2 of 4 variants ready to ship" in text
    assert "smallest q8 at 30.0 MB (-67%), fastest half (3.0x faster than the base)" in text
    rows = [
        "Model Verdict Why Precision Runtime Size KL divergence Latency Memory",
        "base.onnx base float32 1.12+ 90.4 MB 12 ms 200.0 MB",
        "half pass fastest float32 1.12+ 45.0 MB (-50%) 1e-05 4 ms (-67%) 100.0 MB",
        "q4 warn outputs.drifted float32 1.12+ 20.0 MB (-78%) 0.29 3 ms (-75%) 100.0 MB",
        "cut not compared variants.not-compared",
        "it is cut short",
        "q4: Needs review" if "Written by" not in text else "q4 Needs review",
    ]
    places = [text.index(row) for row in rows]
    assert places == sorted(places)


def test_targets(read):
    def fit(outcome, *obstacles, **fields):
        return targets.Fit(outcome, list(obstacles), **fields)

    lack = targets.Obstacle(targets.Lack.OPERATOR, "Foo", "it has no `Foo`", ["n1", "n2"])
    runs, refused = fit(targets.Loading.RUNS), targets.Loading.REFUSED
    split = fit(targets.Loading.FALLS_BACK, lack, cpu_nodes=2, cpu_pieces=1)
    diffs = [
        targets.TargetDiff("one", "its registry", runs, fit(refused, lack)),
        targets.TargetDiff("two", "its manual", None, split),
        targets.TargetDiff("three", "", runs, fit(refused, replace(lack, is_confirmed=False))),
    ]
    text = read(report(targets=diffs))
    assert "one runs does not load it has no Foo (2 nodes, such as n1)" in text
    assert "two not known runs, 2 nodes on the CPU in 1 piece: it has no Foo" in text
    assert "three runs may not load" in text and "two its manual" in text


COST = Cost(
    sizes={"batch": 1},
    parameters=25_500_000,
    macs=4_090_000_000,
    macs_by_precision={"float32": 4_090_000_000},
    costliest=[LayerCost(node="conv1", op="Conv", macs=118_000_000, precision="float32")],
)


def test_a_comparison_shows_its_costs_and_its_witness(read):
    narrow = replace(COST, macs_by_precision={"int8": 4_090_000_000})
    text = read(report(costs=Costs(COST, narrow), saved_witness="fault.npz"))
    assert "4.09 G multiply-accumulates at batch=1" in text and "saved in fault.npz" in text
    assert "of them in float32 4.09 G 0 -100% of them in int8 0 4.09 G new" in text
    assert "conv1 Conv float32" in read(report(costs=Costs(None, COST)))


def test_what_a_cost_leaves_out_is_said_and_is_never_a_zero():
    gap = Uncounted(reason="their sizes depend on the data", ops={"Loop": 2})
    text = words(render_document([costs.of_one(replace(COST, uncounted=[gap]), 5)]))
    assert "at least 4.09 G multiply-accumulates at batch=1" in text and "memory" not in text
    assert "Not counted: 2 Loop, because their sizes depend on the data." in text
    assert "conv1 Conv float32 118 M 2.9%" in text
    nothing = Cost(parameters=25_500_000, uncounted=[Uncounted(reason="it is malformed")])
    text = words(render_document([costs.of_both(COST, nothing)]))
    assert "multiply-accumulates 4.09 G unknown" in text and "of them" not in text
