"""Shorthand for the tests of `--run`."""

from types import SimpleNamespace

import numpy as np
from models import model, normal

import onnxdiff
from onnxdiff.inspection.ports import Port
from onnxdiff.runtime.accuracy import samples
from onnxdiff.runtime.accuracy.decisions import Decisions
from onnxdiff.runtime.accuracy.judge import Judge
from onnxdiff.runtime.accuracy.tally import Names, Tally
from onnxdiff.runtime.records import InputKind

UNPADDED = SimpleNamespace(tokens=lambda *_: None)


def run(base, candidate, **options):
    return onnxdiff.compare(
        base, candidate, run=onnxdiff.RunOptions(**{"timing": False, **options})
    )


def run_rules(report):
    found = (f.rule for f in report.findings if f.severity != "info")
    return {rule for rule in found if rule.startswith("outputs.")}


def unary(body, shape="n, 8", **weights):
    return model(f"(float[{shape}] x) => (float[{shape}] y) {{ {body} }}", **weights)


def scaled(factor):
    return unary("y = MatMul(x, w)", w=normal(8, 8) * np.float32(factor))


def tallied(pairs, name="y", **output):
    tally, output = Tally(), samples.Output(Port(name, "FLOAT", None), **output)
    for number, (old, new) in enumerate(pairs):
        tally.add(samples.compare(old, new, output, UNPADDED), Names(f"{number}.jpg"))
    return tally


def judged(tolerance, feeds, name="y", own=None, inputs=InputKind.NOISE, **output):
    judge = Judge(tolerance, Decisions({name}, set(), set()), inputs=inputs)
    return judge.output(name, tallied(feeds, name, **output), own and tallied(own))
