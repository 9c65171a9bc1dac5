"""Reports in which a test chooses every fact."""

from datetime import date
from functools import cache
from pathlib import Path

from msgspec.structs import asdict, replace

import onnxdiff
from onnxdiff.differ.contract import Change, PortDiff
from onnxdiff.differ.counts import Delta
from onnxdiff.differ.records import (
    Agreement,
    Fault,
    GraphDiff,
    PrecisionChange,
    Rewrite,
    SketchNode,
    Status,
    TensorDiff,
    TensorNote,
    WeightsDiff,
)
from onnxdiff.differ.tiles import Tile
from onnxdiff.inspection.ports import Port
from onnxdiff.ir.encodings import Grade
from onnxdiff.rules import variants as choice
from onnxdiff.rules.report import (
    Checked,
    DirectoryReport,
    Evidence,
    Finding,
    Report,
    Scope,
    Severity,
    Table,
    Variant,
    VariantsReport,
    Verdict,
    Waiver,
)
from onnxdiff.runtime.records import (
    InputKind,
    LayerError,
    Levels,
    Measure,
    Outcome,
    OutputDiff,
    Performance,
    Precision,
    RunResult,
    Timing,
)
from onnxdiff.words import code


@cache
def _profile():
    return onnxdiff.inspect(Path(__file__).parents[2] / "fixtures" / "base.onnx")


def profile(path, nodes, **sizes):
    """With a graph of 100 kB."""
    total = sum(sizes.values()) + 100_000
    fields = {"total_size_bytes": total, "graph_bytes": 100_000, "other_bytes": 0}
    return replace(
        _profile(), path=path, num_nodes=nodes, initializer_bytes_by_dtype=sizes, **fields
    )


def finding(rule, severity="warning", message="Something changed.", subjects=("x",), **fields):
    fields = {"fix": "Mend it.", "subject": ", ".join(subjects[:3]), **fields}
    return Finding(
        rule=rule, severity=Severity(severity), message=message, subjects=list(subjects), **fields
    )


def tensor(name, sqnr_db=None, **fields):
    agreement = Agreement.IDENTICAL if sqnr_db is None else Agreement.EXPLAINED
    encoding = "float32" if sqnr_db is None else "int8 per channel"
    diff = TensorDiff(
        name, f"{name}_q", f"/{name}/MatMul", "MatMul", (8, 8), "float32", encoding, 256, 64
    )
    grade = Grade.FULL if sqnr_db is None else Grade.COARSE
    diff = replace(diff, candidate_grade=grade, candidate_element=encoding.split()[0])
    return replace(diff, **{"agreement": agreement, "sqnr_db": sqnr_db, **fields})


def report(*findings, **fields):
    """A model of 90.4 MB that became 23.0 MB. The verdict follows from `findings`."""
    severities = {found.severity for found in findings if not found.waiver}
    verdict = "fail" if "error" in severities else "warn" if "warning" in severities else "pass"
    port = Port("x", "FLOAT", ("batch", 3))
    defaults = {
        "verdict": Verdict(verdict),
        "scope": Scope.FULL,
        "evidence": Evidence(*[Checked.YES] * 4, Checked.NO),
        "findings": list(findings),
        "base": profile("base.onnx", 12, FLOAT=90_300_000),
        "candidate": profile("new.onnx", 9, INT8=22_700_000, FLOAT=200_000),
        "contract": [PortDiff("input", port, port)],
        "operators": [Delta("Mul", 1, 10, 9), Delta("MatMul", 12, 0, -12), Delta("Relu", 2, 2, 0)],
        "dtypes": [
            Delta("FLOAT", 90_300_000, 200_000, -90_100_000),
            Delta("INT8", 0, 22_700_000, 22_700_000),
        ],
        "graph": GraphDiff(kept=9),
        "weights": WeightsDiff(1.0, [tensor("bias")]),
        "run": None,
    }
    return Report(**defaults | fields)


def quantized(*findings, **fields):
    weights = WeightsDiff(1.0, [tensor("w1", 41.0), tensor("bias"), tensor("w2", 9.5)])
    lossy = finding("precision.lossy", subjects=["w2"])
    return report(*findings, lossy, **{"weights": weights, **fields})


def run(outcome=Outcome.WITHIN, error=0.02, **fields):
    judged = {"value": error, "relative_error": error, "levels": Levels(0.1, 0.45)}
    output = OutputDiff(name="y", outcome=outcome, cosine=0.9998, **judged)
    defaults = {"onnxruntime": "1.32.0", "provider": "CPUExecutionProvider", "feeds": 8}
    defaults |= {"synthetic_inputs": True, "precision": Precision.INTEGER, "tolerance": 0.1}
    return RunResult(**defaults | {"outputs": [output], **fields})


def language_run(kl=0.29, outcome=Outcome.DRIFTED, **fields):
    """Of a causal model on its own text, whose caches have the larger relative error."""
    judged = {"measure": Measure.KL_DIVERGENCE, "value": kl, "kl_divergence": kl, "count": 384}
    judged |= {"interval": (0.9 * kl, 1.1 * kl), "levels": Levels(0.02, 0.6)}
    logits = OutputDiff(name="logits", outcome=outcome, relative_error=0.34, **judged)
    caches = {"measure": Measure.EFFECT, "members": ["present.0.key", "present.0.value"]}
    cache = OutputDiff(name="present.*", outcome=Outcome.WITHIN, relative_error=0.5, **caches)
    return run(**{"outputs": [cache, logits], "input_kind": InputKind.OWN_TEXT, **fields})


def performance(within_noise=False, median_ms=6.0, **fields):
    base = Timing(load_ms=1200, median_ms=12.0, p95_ms=14, peak_bytes=200_000_000)
    candidate = Timing(load_ms=80, median_ms=median_ms, p95_ms=7, peak_bytes=100_000_000)
    return Performance(base=base, candidate=candidate, within_noise=within_noise, **fields)


def rewrites(kinds, label="Op"):
    """Kind `i` removes `i + 2` nodes and adds `i + 1`. The last is different."""
    before = [SketchNode(label, []), SketchNode("Sqrt", [0]), SketchNode("Div", [0, 1])]
    found = [
        Rewrite(
            f"{label} {i} -> Fused", Status.EQUIVALENT, 1, i + 2, i + 1, [f"t{i}"], before=before
        )
        for i in range(kinds)
    ]
    found[-1] = replace(found[-1], status=Status.DIFFERENT, count=3, after=[SketchNode(label, [])])
    removed, added = sum(r.removed for r in found), sum(r.added for r in found)
    return GraphDiff(kept=9, changed=2, removed=removed, added=added, rewrites=found)


def everything(name="layer", rows=12):
    """A failing report with every section, and `name` wherever a model or a user can put text."""
    names = [f"{name}{i}" for i in range(rows)]
    old, new = Port(name, "FLOAT", (name, 3)), Port(name, "FLOAT16", (1, 3))
    tensors = [tensor(each, 20.0 + i % 25) for i, each in enumerate(names)]
    fault = {"agreement": Agreement.UNEXPLAINED, "fault": Fault.NOT_FINITE, "cause": name}
    tensors.append(tensor(name, float("nan"), **fault))
    graph = rewrites(rows, name)
    graph.rewrites[-1].detail = name
    graph.precision = [PrecisionChange("float32", "int8", 7, [name], name)]
    table = Table(["Tensor", "Why"], [[code(each), each] for each in names])
    layers = [
        LayerError(tensor=each, node=each, op=name, relative_error=i / 50, added_error=i % 7 / 99)
        for i, each in enumerate(names)
    ]
    output = OutputDiff(name=name, outcome=Outcome.DRIFTED, relative_error=0.2, detail=name)
    measured = {"layers": layers, "first_divergence": name, "nodes_to_exclude": [name]}
    return report(
        finding("contract.dtype-changed", "error", f"{name} is {code(name)}.", [name]),
        finding("graph.different", "error", code(name), [f"t{rows - 1}"], table=table),
        finding("weights.changed", "warning", name, [f"{name}3_q"], nodes=[name]),
        finding("metadata.added", "info", name, [name]),
        finding("metadata.lost", "warning", name, [name], waiver=Waiver(name, date(2031, 5, 4))),
        policy=name,
        base=profile(name, 12, FLOAT=90_300_000),
        candidate=profile(name, 9, INT8=22_700_000, FLOAT=200_000),
        contract=[PortDiff("input", old, new, [Change.DTYPE, Change.FROZEN], [0])],
        operators=[Delta(each, rows, i, i - rows) for i, each in enumerate(names)]
        + [Delta(name, 2, 2, 0)],
        layout=[
            Tile(name, name, name, "INT8", 22_700_000),
            Tile(None, "", None, "FLOAT", 200_000, 9),
        ],
        graph=graph,
        weights=WeightsDiff(0.9996, tensors, not_compared=[TensorNote(name, 36_000, name)]),
        run=run(outputs=[output], performance=performance(), **measured),
    )


def directory(*findings, **models):
    verdicts = [report(*findings).verdict, *(model.verdict for model in models.values())]
    verdict = max(verdicts, key=list(Verdict).index)
    return DirectoryReport(
        verdict=verdict, base="old", candidate="new", findings=list(findings), models=models
    )


def variants(**models):
    """A model that is None could not be compared."""
    unread = finding("variants.not-compared", "error", "Not compared: it is cut short.")
    rows = [
        choice.row(name, model) if model else Variant(name=name, verdict=None, cause=unread)
        for name, model in models.items()
    ]
    compared = {name: model for name, model in models.items() if model}
    whole = directory(*[unread] * (len(models) - len(compared)), **compared)
    return VariantsReport(
        **asdict(whole) | {"base": "base.onnx"},
        baseline=choice.baseline("base.onnx", list(compared.values())),
        variants=rows,
        smallest=choice.smallest(rows),
        fastest=choice.fastest(rows),
        arguments=["new"],
    )


def lineup():
    """Variants of a language model, one of each kind."""

    def model(megabytes, kl, median_ms, *findings):
        outcome = Outcome.DRIFTED if findings else Outcome.WITHIN
        timed = performance(median_ms=median_ms, shapes={"input_ids": [1, 48]})
        candidate = profile("new.onnx", 9, INT8=megabytes * 10**6 - 100_000)
        run = language_run(kl, outcome, performance=timed)
        return report(*findings, candidate=candidate, run=run)

    return variants(
        half=model(45, 1e-5, 4.0),
        q8=model(30, 0.0015, 24.0),
        q4=model(20, 0.29, 3.0, finding("outputs.drifted")),
        cut=None,
    )
