"""Shorthand for the tests of `--run`."""

import numpy as np
from models import model, normal

import onnxdiff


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
