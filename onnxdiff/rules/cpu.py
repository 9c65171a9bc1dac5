"""Rules for what the candidate computes on another CPU than this one."""

from onnxdiff.rules.report import Severity
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.words import names


@rule(
    "portability.int8-saturation",
    Severity.WARNING,
    why="x86 CPUs without VNNI, which many servers and CI runners are, add pairs of uint8 x int8 "
    "products in 16 bits and clip the sum. On the inputs of the run, that alone takes an output "
    "out of its tolerance. The estimate is the same on whichever CPU it is made.",
    fix="Quantize again with `reduce_range=True`, which keeps the weights to 7 bits, or with "
    "uint8 weights. Waive this if the model runs only on ARM, on a GPU, or on CPUs with VNNI.",
)
def int8_saturation(facts: Facts) -> Hits:
    if facts.run and (found := facts.run.saturation) and found.leaves_tolerance:
        yield Hit(
            found.nodes,
            f"On an x86 CPU without VNNI, the int8 sums of {names(found.nodes)} saturate, "
            f"for an estimated relative error of {found.relative_error:.3g}.",
        )
